// Reads each class's methods, docs and types from its source.

import { dirname } from "node:path";
import ts from "@typescript/typescript6";
import { BuildError } from "./bundle.js";
import { typeOf } from "./schema.js";

const HANDLERS = ["alarm", "fetch", "webSocketMessage", "webSocketClose", "webSocketError"];

const THROWN = {
  type: "Error",
  schema: { title: "Error", type: "object", properties: { name: { type: "string" }, message: { type: "string" } }, required: ["name", "message"] },
};

/**
 * @param {string} main
 * @param {Array<{ name: string, stateless: boolean }>} classes
 */
export function describe(main, classes) {
  const program = compile(main);
  const checker = program.getTypeChecker();
  const source = program.getSourceFile(main);
  const module = source && checker.getSymbolAtLocation(source);
  const exported = new Map((module ? checker.getExportsOfModule(module) : []).map((symbol) => [symbol.name, symbol]));
  const describeOne = (/** @type {(typeof classes)[0]} */ { name, stateless }) => {
    const symbol = exported.get(name);
    if (!symbol && stateless && exported.has("default")) {
      return { exported: "default", description: { class: name, docs: "", handlers: ["fetch"], methods: [] } };
    }
    const target = symbol && symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
    const [constructor] = target ? checker.getTypeOfSymbol(target).getConstructSignatures() : [];
    if (!target || !constructor) {
      const others = [...exported.keys()].join(", ") || "nothing";
      throw new BuildError(`dormouse.toml lists the class \`${name}\`, and ${main} exports no such class; it exports ${others}`);
    }
    return { exported: name, description: { class: name, docs: docsOf(checker, target), ...membersOf(checker, constructor.getReturnType()) } };
  };
  const sources = program.getSourceFiles().filter((file) => !program.isSourceFileDefaultLibrary(file));
  return { classes: classes.map(describeOne), sources: sources.map(({ fileName }) => fileName) };
}

/** Types are read and not checked, as `tsc` is there for that. @param {string} main */
function compile(main) {
  const path = ts.findConfigFile(".", ts.sys.fileExists);
  const config = path && ts.parseJsonConfigFileContent(ts.readConfigFile(path, ts.sys.readFile).config, ts.sys, dirname(ts.sys.resolvePath(path)));
  const declarations = config ? config.fileNames.filter((file) => file.endsWith(".d.ts")) : [];
  const defaults = { target: ts.ScriptTarget.ESNext, module: ts.ModuleKind.Preserve };
  // Without this, a type would not say whether it allows null.
  return ts.createProgram([main, ...declarations], { ...defaults, ...(config ? config.options : {}), strictNullChecks: true, allowJs: true });
}

/** @param {ts.TypeChecker} checker @param {ts.Type} instance */
function membersOf(checker, instance) {
  // The base class declares each handler as optional.
  const members = instance.getProperties().filter(({ flags }) => !(flags & ts.SymbolFlags.Optional));
  const has = (/** @type {string} */ name) => members.some((member) => member.name === name);
  const isCallable = (/** @type {ts.Symbol} */ { name, flags, valueDeclaration }) =>
    flags & ts.SymbolFlags.Method &&
    !HANDLERS.includes(name) &&
    !/^(#|__@)/.test(name) &&
    !(valueDeclaration && ts.getCombinedModifierFlags(valueDeclaration) & ts.ModifierFlags.NonPublicAccessibilityModifier);
  return {
    handlers: HANDLERS.filter(has),
    methods: members.filter(isCallable).map((member) => methodOf(checker, member)),
  };
}

/** @param {ts.TypeChecker} checker @param {ts.Symbol} method */
function methodOf(checker, method) {
  // With overloads, only the implementation's signature covers them all.
  const implementation = method.declarations?.find((each) => ts.isMethodDeclaration(each) && each.body);
  const signature =
    (implementation && ts.isMethodDeclaration(implementation) && method.declarations?.length !== 1 && checker.getSignatureFromDeclaration(implementation)) ||
    checker.getTypeOfSymbol(method).getCallSignatures()[0];
  const parameters = signature.getParameters().map((parameter, index) => {
    const declared = /** @type {ts.ParameterDeclaration} */ (parameter.valueDeclaration);
    const isRest = Boolean(declared.dotDotDotToken);
    const name = ts.isIdentifier(declared.name) ? parameter.name : `argument${index + 1}`;
    return { name, isRest, ...typeOf(checker, checker.getTypeOfSymbol(parameter), isRest || checker.isOptionalParameter(declared)) };
  });
  const result = checker.getAwaitedType(signature.getReturnType()) ?? checker.getUnknownType();
  return { name: method.name, docs: docsOf(checker, method), parameters, result: typeOf(checker, result), error: THROWN };
}

/** @param {ts.TypeChecker} checker @param {ts.Symbol} symbol */
function docsOf(checker, symbol) {
  const hasOwn = symbol.declarations?.some((declaration) => ts.getJSDocCommentsAndTags(declaration).length);
  return hasOwn ? ts.displayPartsToString(symbol.getDocumentationComment(checker)) : "";
}
