import { log, type Level } from "dormouse:class/object@0.1.1";
import { lack, withStack } from "../runtime/errors";
import { running } from "../runtime/jobs";
import { kindOf } from "../values/cbor";

const [DEEPEST, MOST_ITEMS] = [4, 100];

/** A value on one line, apart from an error's stack. */
export function inspect(value: unknown, depth = 0): string {
  if (typeof value === "string") return depth ? JSON.stringify(value) : value;
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[function ${value.name}]`;
  if (typeof value !== "object" || value === null) return String(value);
  if (value instanceof Error) return withStack(value);
  if (value instanceof Date || value instanceof URL) return String(value.toJSON());
  if (value instanceof RegExp) return String(value);
  const kind = kindOf(value);
  if (depth > DEEPEST) return `[${kind}]`;
  const list = (items: Iterable<unknown>, show = (item: never) => inspect(item, depth + 1)) => {
    const shown = Iterator.from(items as Iterable<never>).take(MOST_ITEMS + 1).map(show).toArray();
    return shown.fill("…", MOST_ITEMS).join(", ");
  };
  if (Array.isArray(value)) return `[${list(value)}]`;
  if (Symbol.iterator in value && !("next" in value)) return `${kind} [${list(value as Iterable<unknown>)}]`;
  const properties = list(Object.entries(value), ([key, item]: [string, unknown]) => `${key}: ${inspect(item, depth + 1)}`);
  return `${kind === "Object" ? "" : `${kind} `}{${properties}}`;
}

function format([first, ...rest]: unknown[]): string {
  const fill = (code: string) => (code === "%%" ? "%" : rest.length ? inspect(rest.shift()) : code);
  return [typeof first === "string" && rest.length ? first.replace(/%[sdifoO%]/g, fill) : first, ...rest].map((value) => inspect(value)).join(" ");
}

/** The top level of a module has no object whose log it could write to. */
function at(level: Level) {
  return (...values: unknown[]): void => {
    if (running.hasHost) log(level, format(values).toWellFormed());
  };
}

export const console = {
  error: at("error"),
  warn: at("warn"),
  info: at("info"),
  log: at("info"),
  debug: at("debug"),
  trace: at("trace"),
  assert: (holds: unknown, ...values: unknown[]): void => (holds ? undefined : at("error")("Assertion failed", ...values)),
};

lack(console, "console", "clear count countReset dir dirxml group groupCollapsed groupEnd table time timeEnd timeLog");
