import type * as http from "dormouse:class/http@0.1.1";
import { decodeUtf8, encodeUtf8 } from "../values/utf8";

export const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
// eslint-disable-next-line no-control-regex
const CONTROL = /[\0-\x08\n-\x1f\x7f]/;

export class Headers {
  /** A value from the host stays as bytes until it is read. */
  #entries: Array<[string, string | Uint8Array]> = [];

  constructor(init?: HeadersInit | Headers) {
    if (init instanceof Headers) this.#entries = [...init.#entries];
    else if (init) for (const [name, value] of Symbol.iterator in init ? init : Object.entries(init)) this.append(name, value);
  }

  static fromHost(given: http.Headers): Headers {
    const headers = new Headers();
    headers.#entries = given;
    return headers;
  }

  static forHost(headers: Headers): http.Headers {
    return headers.#entries.map(([name, value]) => [name, typeof value === "string" ? encodeUtf8(value) : value]);
  }

  append(name: string, value: string): void {
    this.#entries.push(checked(name, value));
  }

  set(name: string, value: string): void {
    const entry = checked(name, value);
    this.delete(name);
    this.#entries.push(entry);
  }

  delete(name: string): void {
    const lower = String(name).toLowerCase();
    this.#entries = this.#entries.filter((entry) => entry[0] !== lower);
  }

  get(name: string): string | null {
    const values = this.#all(name);
    return values.length ? values.join(", ") : null;
  }

  getSetCookie(): string[] {
    return this.#all("set-cookie");
  }

  has(name: string): boolean {
    return this.#all(name).length > 0;
  }

  forEach(visit: (value: string, name: string, headers: Headers) => void, self?: unknown): void {
    for (const [name, value] of this) visit.call(self, value, name, this);
  }

  entries(): IteratorObject<[string, string]> {
    const names = [...new Set(this.#entries.map(([name]) => name))].sort();
    const values = (name: string) => (name === "set-cookie" ? this.#all(name) : [this.#all(name).join(", ")]);
    return names.flatMap((name) => values(name).map((value): [string, string] => [name, value])).values();
  }

  keys(): IteratorObject<string> {
    return this.entries().map(([name]) => name);
  }

  values(): IteratorObject<string> {
    return this.entries().map(([, value]) => value);
  }

  [Symbol.iterator](): IteratorObject<[string, string]> {
    return this.entries();
  }

  get [Symbol.toStringTag](): string {
    return "Headers";
  }

  #all(name: string): string[] {
    const lower = String(name).toLowerCase();
    return this.#entries.filter((entry) => entry[0] === lower).map(([, value]) => (typeof value === "string" ? value : decodeUtf8(value)));
  }
}

function checked(name: string, value: string): [string, string] {
  const text = String(value).trim();
  if (!TOKEN.test(name)) throw new TypeError(`${JSON.stringify(name)} is not the name of a header`);
  if (CONTROL.test(text)) throw new TypeError(`the value of the header ${name} has a control character`);
  return [String(name).toLowerCase(), text];
}
