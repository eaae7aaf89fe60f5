// Reads the JSON of a call from outside the app into a method's parameters, by their declared types.

import { fromJson } from "../values/json";

/** The part of JSON Schema that build/schema.js writes. */
export interface Schema {
  $ref?: string;
  $defs?: Record<string, Schema>;
  anyOf?: Schema[];
  type?: string;
  const?: unknown;
  properties?: Record<string, Schema>;
  required?: string[];
  additionalProperties?: Schema;
  items?: Schema;
  prefixItems?: Schema[];
  minItems?: number;
  maxItems?: number;
  "x-typescript"?: string;
  "x-keys"?: Schema;
}

export interface Parameter {
  name: string;
  type: string;
  schema: Schema;
  isRest: boolean;
}

/** Not an `Error`, since trying each member of a union would pay for its stack. */
export class Misfit {
  constructor(
    public why: string,
    public path = "",
  ) {}
}

const ISO_DATE = /^(\d{4}-\d\d-\d\d)(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?$/;

export function readArguments(json: string, parameters: Parameter[]): unknown[] | Misfit {
  const given = byPosition(json, parameters);
  if (given instanceof Misfit) return given;
  let values: unknown[] = [];
  for (let index = 0; index < parameters.length; index++) {
    const { name, type, schema, isRest } = parameters[index];
    const value = given[index] === undefined && Object.keys(schema).length === 0 ? undefined : read(given[index] ?? null, schema, schema);
    if (value instanceof Misfit) {
      const problem = given[index] === undefined ? "missing" : `wrong${value.path && ` at ${value.path}`}: ${value.why}`;
      return new Misfit(`argument \`${name}\` (${type}) is ${problem}`);
    }
    if (isRest) values = values.concat(value ?? []);
    else values.push(value);
  }
  return values;
}

function byPosition(json: string, parameters: Parameter[]): unknown[] | Misfit {
  let given;
  try {
    // A byte order mark counts as space.
    json = json.trim();
    given = json ? fromJson(json) : [];
  } catch (error) {
    return new Misfit(`the arguments are not valid JSON: ${(error as Error).message}`);
  }
  if (Array.isArray(given)) return given.length > parameters.length ? mismatch(`too many arguments (${given.length})`, parameters) : given;
  if (typeof given !== "object" || !given) return new Misfit("expected a JSON array of arguments, or an object of named ones");
  const named = new Map(Object.entries(given));
  const unknown = named.keys().find((key) => !parameters.some(({ name }) => name === key));
  return unknown === undefined ? parameters.map(({ name }) => named.get(name)) : mismatch(`argument ${JSON.stringify(unknown)} is unknown`, parameters);
}

function mismatch(problem: string, parameters: Parameter[]): Misfit {
  return new Misfit(`${problem}; the method takes ${parameters.map(({ name }) => `\`${name}\``).join(", ") || "none"}`);
}

/** Leaves `value` as it is, since another member of a union may be tried on it. */
function read(value: unknown, schema: Schema, root: Schema): unknown {
  if (schema.$ref) return read(value, resolved(schema, root), root);
  if (schema.anyOf) return readUnion(value, schema.anyOf, root);
  if (!schema.type) return schema["x-typescript"] ? new Misfit(`JSON has no ${schema["x-typescript"]}`) : value;
  if ("const" in schema) return value === schema.const ? value : new Misfit(`expected ${JSON.stringify(schema.const)}`);
  const kind = value === null ? "null" : Array.isArray(value) ? "array" : typeof value;
  if (kind === "bigint" && schema.type === "number") return Number(value);
  if (schema.type === "integer" ? kind !== "bigint" && !Number.isSafeInteger(value) : kind !== schema.type) {
    return new Misfit(`expected ${schema.type}, and found ${kind === "bigint" ? "number" : kind}`);
  }
  if (kind === "array") value = readArray(value as unknown[], schema, root);
  if (kind === "object") value = readObject(value as Record<string, unknown>, schema, root);
  return schema["x-typescript"] && !(value instanceof Misfit) ? revive(value as never, schema, root) : value;
}

function revive(value: never, { "x-typescript": kind, "x-keys": keys = {} }: Schema, root: Schema): unknown {
  switch (kind) {
    case "undefined":
      return undefined;
    case "bigint":
      return BigInt(value);
    case "Set":
      return new Set(value);
    case "URL":
      return URL.parse(value) ?? new Misfit("expected a URL");
    case "Date": {
      // The engine would take 31 February for a day in March.
      const day = ISO_DATE.exec(value)?.[1];
      const isReal = day && new Date(day).toJSON()?.startsWith(day) && !Number.isNaN(Date.parse(value));
      return isReal ? new Date(value) : new Misfit("expected a date as ISO 8601 writes it");
    }
    case "Map": {
      const entries = Object.entries(value).map(([key, item]) => [readKey(key, keys, root), item] as const);
      return entries.find(([key]) => key instanceof Misfit)?.[0] ?? new Map(entries);
    }
    default: {
      const items: unknown[] = value;
      const view = kind === "ArrayBuffer" ? Uint8Array.from(value) : Reflect.get(globalThis, kind ?? "").from(value);
      const misfit = kind?.startsWith("Float") ? undefined : items.find((item, index) => item !== view[index]);
      return misfit !== undefined ? new Misfit(`${misfit} does not fit in a ${kind}`) : kind === "ArrayBuffer" ? view.buffer : view;
    }
  }
}

/** JSON writes every key as text. */
function readKey(key: string, schema: Schema, root: Schema): unknown {
  const asText = read(key, schema, root);
  const result = asText instanceof Misfit && /^(-?(0|[1-9]\d*)(\.\d+)?|true|false)$/.test(key) ? read(fromJson(key), schema, root) : asText;
  return result instanceof Misfit ? new Misfit(`the key ${JSON.stringify(key)} is wrong: ${result.why}`) : result;
}

function resolved(schema: Schema, root: Schema): Schema {
  return schema.$ref ? resolved(root.$defs?.[decodeURIComponent(schema.$ref.slice("#/$defs/".length))] ?? {}, root) : schema;
}

function readUnion(value: unknown, members: Schema[], root: Schema): unknown {
  const misfits = [];
  if (typeof value === "object" && value && !Array.isArray(value)) {
    // An object may have more than its type declares, so it may fit several.
    const declared = (member: Schema) => Object.keys(resolved(member, root).properties ?? {}).filter((key) => key in value).length;
    members = members.toSorted((a, b) => declared(b) - declared(a));
  }
  for (const member of members) {
    const result = read(value, member, root);
    if (!(result instanceof Misfit)) return result;
    misfits.push(result);
  }
  const { path } = misfits.reduce((deepest, other) => (other.path.length > deepest.path.length ? other : deepest));
  return new Misfit([...new Set(misfits.filter((misfit) => misfit.path === path).map(({ why }) => why))].join(", or "), path);
}

function readArray(items: unknown[], { prefixItems, items: rest, minItems = 0, maxItems }: Schema, root: Schema): unknown {
  if (items.length < minItems || items.length > (maxItems ?? Infinity)) return new Misfit(`it cannot have ${items.length} items`);
  const result = [];
  for (let index = 0; index < items.length; index++) {
    const item = read(items[index], prefixItems?.[index] ?? rest ?? {}, root);
    if (item instanceof Misfit) return new Misfit(item.why, `[${index}]${item.path}`);
    result.push(item);
  }
  return result;
}

function readObject(object: Record<string, unknown>, schema: Schema, root: Schema): unknown {
  const { properties = {}, required = [], additionalProperties = {} } = schema;
  const missing = required.find((key) => !Object.hasOwn(object, key));
  if (missing !== undefined) return new Misfit(`\`${missing}\` is missing`);
  const entries = [];
  for (const key of Object.keys(object)) {
    const isDeclared = Object.hasOwn(properties, key);
    const item = read(object[key], isDeclared ? properties[key] : additionalProperties, root);
    if (!(item instanceof Misfit)) entries.push([key, item]);
    // Other languages write null for what is left out.
    else if (!isDeclared || object[key] !== null || required.includes(key)) return new Misfit(item.why, `.${key}${item.path}`);
  }
  return Object.fromEntries(entries);
}
