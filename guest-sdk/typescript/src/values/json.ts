// Arguments and results, which travel as JSON.

import { jsonDepth } from "dormouse:class/text@0.1.1";
import { running } from "../runtime/jobs";
import { decode, encode, kindOf, uncloneable } from "./cbor";
import { asBytes } from "./utf8";

const { parse } = JSON;
const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };

/** For callers and classes outside the app. It gives what the schemas of build/schema.js describe. */
export function toJson(value: unknown): string {
  return isPlain(value, 0) ? JSON.stringify(value) : (JSON.stringify(value, replace) ?? "null");
}

/** An integer that a double would change becomes a `bigint`. */
export function fromJson(json: string): unknown {
  const value = parse(checkDepth(json, 128));
  return json.length >= 16 && hasWideNumber(value) ? parse(json, keepDigits) : value;
}

export function checkDepth(json: string, deepest: number): string {
  if (json.length <= deepest || !running.hasHost || jsonDepth(json.toWellFormed()) <= deepest) return json;
  throw new SyntaxError(`the limit for the nesting of JSON is ${deepest} levels`);
}

function hasWideNumber(value: unknown): boolean {
  if (typeof value === "number") return Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return typeof value === "object" && value !== null && Object.values(value).some(hasWideNumber);
}

function keepDigits(_: string, value: unknown, { source = "" } = {}): unknown {
  return typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;
}

/** For the app's own classes, which get a value with its types. */
export function pack(value: unknown): string {
  return JSON.stringify(isPlain(value, 0) && (value as { $cbor?: unknown })?.$cbor === undefined ? value : { $cbor: encode(value).toHex() });
}

export function unpack(json: string): unknown {
  const value = parse(json);
  return typeof value?.$cbor === "string" ? decode(Uint8Array.fromHex(value.$cbor)) : value;
}

/** Whether JSON keeps it as it is. */
function isPlain(value: unknown, depth: number): boolean {
  if (typeof value === "number") return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== "object") return typeof value === "string" || typeof value === "boolean";
  if (value === null) return true;
  const isArray = Array.isArray(value);
  if (depth > 64 || (!isArray && Object.getPrototypeOf(value) !== Object.prototype)) return false;
  const items: unknown[] = isArray ? value : Object.values(value);
  for (let index = 0; index < items.length; index++) if (!isPlain(items[index], depth + 1)) return false;
  return true;
}

function replace(_: string, value: unknown): unknown {
  if (typeof value === "bigint") return rawJSON(value.toString());
  if (typeof value === "function" || typeof value === "symbol") throw uncloneable(`a ${typeof value}`);
  if (typeof value !== "object" || value === null || Array.isArray(value) || kindOf(value) === "Object") return value;
  if (value instanceof Map) {
    if (value.keys().some((key) => typeof key === "object")) throw new TypeError("a Map with objects as keys cannot be sent as JSON");
    return Object.fromEntries(value);
  }
  if (value instanceof Error) return { name: value.name, message: value.message };
  const items = value instanceof Set || (ArrayBuffer.isView(value) && !(value instanceof DataView)) ? value : asBytes(value);
  if (items) return Array.from(items as Iterable<unknown>);
  throw uncloneable(`a ${kindOf(value)}`);
}
