// A TypeScript type as the JSON Schema of what src/values/json.ts writes for it. `x-typescript`
// tells src/runtime/arguments.ts what to turn the JSON back into.

import ts from "@typescript/typescript6";

/** @typedef {Record<string, unknown>} Schema */

/** A generic type can go on making new types of itself. */
const DEEPEST = 24;

const UNDEFINED = { type: "null", "x-typescript": "undefined" };
const BIGINT = { type: "integer", format: "int128", "x-typescript": "bigint" };
const ABSENT = ts.TypeFlags.Undefined | ts.TypeFlags.Void;

/**
 * @param {ts.TypeChecker} checker
 * @param {ts.Type} type
 */
export function typeOf(checker, type, isOptional = false) {
  const converter = new Converter(checker);
  const members = type.isUnion() ? type.types : [type];
  const mayBeLeftOut = isOptional || members.some(({ flags }) => flags & ts.TypeFlags.Undefined);
  const addsUndefined = isOptional && !members.some(({ flags }) => flags & (ABSENT | ts.TypeFlags.Any | ts.TypeFlags.Unknown));
  const own = converter.convert(type);
  const schema = addsUndefined ? { anyOf: [UNDEFINED, own] } : own;
  const name = checker.typeToString(type, undefined, ts.TypeFormatFlags.NoTruncation);
  return {
    type: mayBeLeftOut && !name.endsWith("undefined") ? `${name} | undefined` : name,
    schema: converter.definitions.size ? { ...schema, $defs: Object.fromEntries(converter.definitions) } : schema,
  };
}

class Converter {
  /** @type {Map<string, Schema>} */
  definitions = new Map();
  /** @type {Map<ts.Type, string>} */
  #names = new Map();
  #depth = 0;

  /** @param {ts.TypeChecker} checker */
  constructor(checker) {
    this.checker = checker;
  }

  /** @param {ts.Type} type @returns {Schema} */
  convert(type) {
    const { flags } = type;
    if (flags & ts.TypeFlags.TypeParameter) return this.convert(this.checker.getBaseConstraintOfType(type) ?? this.checker.getUnknownType());
    if (flags & ABSENT) return UNDEFINED;
    if (flags & ts.TypeFlags.Null) return { type: "null" };
    if (flags & ts.TypeFlags.Boolean) return { type: "boolean" };
    if (flags & ts.TypeFlags.BooleanLiteral) return { type: "boolean", const: this.checker.typeToString(type) === "true" };
    if (type.isStringLiteral() || type.isNumberLiteral()) return { type: typeof type.value, const: type.value };
    if (flags & ts.TypeFlags.StringLike) return { type: "string" };
    if (flags & ts.TypeFlags.NumberLike && !type.isUnion()) return { type: "number" };
    if (flags & ts.TypeFlags.BigIntLike) return BIGINT;
    if (flags & ts.TypeFlags.NonPrimitive) return { anyOf: [{ type: "object" }, { type: "array" }] };
    if (!(flags & ts.TypeFlags.StructuredType) || this.#depth > DEEPEST) return {};
    const branded = type.isIntersection() && type.types.find((part) => !(part.flags & ts.TypeFlags.Object));
    if (branded) return this.convert(branded);

    const declared = type.aliasSymbol ?? (type.isClassOrInterface() || this.#isGeneric(type) ? type.symbol : undefined);
    const isBuiltIn = declared?.declarations?.some((each) => /\/lib\.[\w.]+\.d\.ts$/.test(each.getSourceFile().fileName));
    if (!declared || isBuiltIn) return this.#structure(type, isBuiltIn && !type.aliasSymbol ? declared?.name : undefined);
    let name = this.#names.get(type);
    if (name === undefined) {
      name = this.definitions.has(declared.name) ? declared.name + this.definitions.size : declared.name;
      this.#names.set(type, name);
      this.definitions.set(name, {}).set(name, this.#withDocs(this.#structure(type), declared));
    }
    return { $ref: `#/$defs/${encodeURIComponent(name)}` };
  }

  /** @param {ts.Type} type @param {string} [builtIn] @returns {Schema} */
  #structure(type, builtIn) {
    this.#depth++;
    try {
      if (type.isUnion()) return this.#union(type.types);
      if (this.checker.isTupleType(type)) return this.#tuple(/** @type {ts.TupleTypeReference} */ (type));
      if (this.checker.isArrayType(type)) return { type: "array", items: this.convert(this.#typeArguments(type)[0]) };
      return builtIn ? this.#builtIn(builtIn.replace(/^Readonly/, ""), this.#typeArguments(type)) : this.#object(type);
    } finally {
      this.#depth--;
    }
  }

  /** @param {readonly ts.Type[]} members @returns {Schema} */
  #union(members) {
    const booleans = members.filter(({ flags }) => flags & ts.TypeFlags.BooleanLiteral);
    // Null is read as null, wherever the type allows it.
    const sorted = members.toSorted((a, b) => (a.flags & ABSENT) - (b.flags & ABSENT));
    const schemas = booleans.length === 2 ? [{ type: "boolean" }] : [];
    const anyOf = [...schemas, ...sorted.filter((member) => !schemas.length || !booleans.includes(member)).map((member) => this.convert(member))];
    return anyOf.length === 1 ? anyOf[0] : { anyOf };
  }

  /** @param {ts.TupleTypeReference} type @returns {Schema} */
  #tuple(type) {
    const { fixedLength, minLength } = type.target;
    const items = this.#typeArguments(type).map((item) => this.convert(item));
    const rest = items.length > fixedLength ? { items: { anyOf: items.slice(fixedLength) } } : { maxItems: fixedLength };
    return { type: "array", prefixItems: items.slice(0, fixedLength), minItems: minLength, ...rest };
  }

  /** @param {string} name @param {readonly ts.Type[]} typeArguments @returns {Schema} */
  #builtIn(name, typeArguments) {
    const [first, second] = ["Set", "Map"].includes(name) ? typeArguments.map((each) => this.convert(each)) : [];
    if (/^(?:(?:Big)?(?:Ui|I)nt|Float)\d+(?:Clamped)?Array$|^ArrayBuffer$/.test(name)) {
      const items = name.startsWith("Big") ? BIGINT : { type: name.startsWith("Float") ? "number" : "integer" };
      return { type: "array", items, "x-typescript": name };
    }
    const known = {
      Date: { type: "string", format: "date-time" },
      URL: { type: "string", format: "uri" },
      Set: { type: "array", items: first },
      Map: { type: "object", additionalProperties: second, "x-keys": first },
    };
    return name === "Object" ? {} : { ...Reflect.get(known, name), "x-typescript": name };
  }

  /** @param {ts.Type} type @returns {Schema} */
  #object(type) {
    if (type.getCallSignatures().length) return {};
    const isData = (/** @type {ts.Symbol} */ { flags, name }) => flags & ts.SymbolFlags.Property && !/^(#|__@)/.test(name);
    const fields = type.getProperties().filter(isData).map((field) => {
      const declared = this.checker.getTypeOfSymbol(field);
      const present = declared.isUnion() ? declared.types.filter(({ flags }) => !(flags & ABSENT)) : [];
      const mayBeAbsent = declared.isUnion() && present.length < declared.types.length;
      const isRequired = !mayBeAbsent && !(field.flags & ts.SymbolFlags.Optional) && !(declared.flags & (ABSENT | ts.TypeFlags.Any | ts.TypeFlags.Unknown));
      return { name: field.name, isRequired, schema: this.#withDocs(mayBeAbsent ? this.#union(present) : this.convert(declared), field) };
    });
    const others = type.getStringIndexType() ?? type.getNumberIndexType();
    if (!fields.length && !others) return {};
    return {
      type: "object",
      properties: Object.fromEntries(fields.map(({ name, schema }) => [name, schema])),
      required: fields.filter(({ isRequired }) => isRequired).map(({ name }) => name),
      ...(others && { additionalProperties: this.convert(others) }),
    };
  }

  /** @param {Schema} schema @param {ts.Symbol} symbol @returns {Schema} */
  #withDocs(schema, symbol) {
    const description = ts.displayPartsToString(symbol.getDocumentationComment(this.checker));
    return description ? { ...schema, description } : schema;
  }

  /** @param {ts.Type} type */
  #isGeneric(type) {
    return this.#typeArguments(type).length > 0;
  }

  /** @param {ts.Type} type */
  #typeArguments(type) {
    const isReference = type.flags & ts.TypeFlags.Object && /** @type {ts.ObjectType} */ (type).objectFlags & ts.ObjectFlags.Reference;
    return isReference ? this.checker.getTypeArguments(/** @type {ts.TypeReference} */ (type)) : [];
  }
}
