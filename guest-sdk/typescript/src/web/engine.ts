// Parts of the engine that would hang, or quietly do something else, fail by name instead.

import { notOffered, stackOf } from "../runtime/errors";
import { checkDepth } from "../values/json";

// Their promises are the engine's own, which never settle.
Reflect.deleteProperty(globalThis, "AsyncDisposableStack");
Array.fromAsync = async (source: Iterable<unknown>, map: (item: unknown, index: number) => unknown = (item) => item) => {
  const items: unknown[] = [];
  for await (const item of source) items.push(await map(item, items.length));
  return items;
};

// Code that is made at run time has not been through the build. Durable Objects refuse it too.
globalThis.eval = () => notOffered("eval()");
globalThis.Function = new Proxy(Function, { apply: () => notOffered("Function()"), construct: () => notOffered("new Function()") });

// Running out of stack would reset the object, so any client could.
const { parse } = JSON;
JSON.parse = (json, reviver) => parse(checkDepth(String(json), 1000), reviver);

Object.assign(Error, { prepareStackTrace: stackOf });

const grouped = (digits: string) => digits.replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
const unpadded = (date: string) => date.replace(/(^|[/ ])0(?=\d)/g, "$1");

// The engine ignores a locale and its options. Without them, these give what `en-US` does.
for (const [{ prototype }, names, ownArguments, adjust] of [
  [String, ["localeCompare"], 1],
  [String, ["toLocaleLowerCase", "toLocaleUpperCase"], 0],
  [Number, ["toLocaleString"], 0, (number: string) => grouped(String(Number(Number(number).toFixed(3))))],
  [BigInt, ["toLocaleString"], 0, grouped],
  [Date, ["toLocaleString", "toLocaleDateString", "toLocaleTimeString"], 0, unpadded],
] as const) {
  for (const name of names) {
    const plain = Reflect.get(prototype, name);
    Object.defineProperty(prototype, name, {
      writable: true,
      configurable: true,
      value(...values: unknown[]) {
        if (values.slice(ownArguments).some((value) => value !== undefined)) notOffered(`${name}() with a locale or options`);
        return adjust ? adjust(plain.apply(this, values)) : plain.apply(this, values);
      },
    });
  }
}
