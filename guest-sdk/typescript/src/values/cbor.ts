// Stored values. This is a stored format: docs/typescript.md has its table.

import { append, collect, extend, output } from "./output";
import { asBytes, decodeUtf8, encodeUtf8, type Bytes } from "./utf8";

const [UNSIGNED, NEGATIVE, BYTES, TEXT, ARRAY, MAP, TAG, SIMPLE] = [0, 1, 2, 3, 4, 5, 6, 7];
const [DATE, BIGINT, NEGATIVE_BIGINT, CONSTRUCTED, SET, ANY_MAP] = [0, 2, 3, 27, 258, 259];
const [FALSE, TRUE, NULL, UNDEFINED, FLOAT] = [20, 21, 22, 23, 27];
const [NO_LENGTH, BREAK] = [31, 0xff];
const DEEPEST = 200;

const ERRORS = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];
const VIEWS = [
  ...[Int8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array, BigInt64Array, BigUint64Array],
  ...[Float16Array, Float32Array, Float64Array, DataView],
] as Array<new (buffer: ArrayBuffer) => ArrayBufferView>;

const scratch = new Uint8Array(8);
const scratchView = new DataView(scratch.buffer);

export function encode(value: unknown): Bytes {
  return collect(write, value);
}

export function decode(bytes: Uint8Array): unknown {
  const reader = new Reader(bytes);
  const value = reader.value();
  if (reader.position !== bytes.length) throw unreadable();
  return value;
}

export function uncloneable(what: string): Error {
  return new DOMException(`${what} cannot be stored, cloned or passed in a call`, "DataCloneError");
}

export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice("[object ".length, -1);
}

export function makeError(name: string, message: string, properties?: object): Error {
  const error = new (ERRORS.find((kind) => kind.name === name) ?? Error)(message);
  if (error.name !== name) Object.defineProperty(error, "name", { value: name, writable: true, configurable: true });
  return Object.defineProperties(error, Object.getOwnPropertyDescriptors(properties ?? {}));
}

function head(major: number, count: number): void {
  const size = count < 24 ? 0 : count < 0x100 ? 1 : count < 0x10000 ? 2 : count < 2 ** 32 ? 4 : 8;
  const start = extend(1 + size);
  const { bytes } = output;
  bytes[start] = (major << 5) | (size === 0 ? count : 55 - Math.clz32(size));
  for (let index = size; index > 0; index--, count = (count - (count % 256)) / 256) bytes[start + index] = count % 256;
}

function write(value: unknown, depth: number): void {
  switch (typeof value) {
    case "number": {
      if (Number.isSafeInteger(value) && (value !== 0 || 1 / value > 0)) return value < 0 ? head(NEGATIVE, -1 - value) : head(UNSIGNED, value);
      const start = extend(9);
      output.bytes[start] = (SIMPLE << 5) | FLOAT;
      return output.view.setFloat64(start + 1, value);
    }
    case "string":
      // JSON can write half of a surrogate pair, and UTF-8 cannot.
      return value.isWellFormed() ? writeBytes(TEXT, encodeUtf8(value)) : writeTagged(CONSTRUCTED, ["String", JSON.stringify(value)], depth);
    case "boolean":
      return head(SIMPLE, value ? TRUE : FALSE);
    case "undefined":
      return head(SIMPLE, UNDEFINED);
    case "bigint": {
      const digits = (value < 0n ? -1n - value : value).toString(16);
      return writeTagged(value < 0n ? NEGATIVE_BIGINT : BIGINT, Uint8Array.fromHex("0".repeat(digits.length % 2) + digits), depth);
    }
    case "object":
      if (depth > DEEPEST) throw uncloneable(`a value that contains itself, or is more than ${DEEPEST} levels deep,`);
      return value === null ? head(SIMPLE, NULL) : writeObject(value, depth + 1);
    default:
      throw uncloneable(`a ${typeof value}`);
  }
}

function writeBytes(major: number, bytes: Uint8Array): void {
  head(major, bytes.length);
  append(bytes);
}

function writeTagged(tag: number, content: unknown, depth: number): void {
  head(TAG, tag);
  write(content, depth);
}

function writeEntries(entries: Array<[unknown, unknown]>, depth: number): void {
  head(MAP, entries.length);
  for (let index = 0; index < entries.length; index++) {
    write(entries[index][0], depth);
    write(entries[index][1], depth);
  }
}

function writeObject(value: object, depth: number): void {
  if (Array.isArray(value)) {
    const { length } = value;
    head(ARRAY, length);
    for (let index = 0; index < length; index++) write(value[index], depth);
    return;
  }
  if (Object.getPrototypeOf(value) === Object.prototype || kindOf(value) === "Object") return writeEntries(Object.entries(value), depth);
  if (value instanceof Uint8Array) return writeBytes(BYTES, value);
  if (value instanceof Date) return writeTagged(DATE, value.toJSON() ?? "", depth);
  if (value instanceof Set) return writeTagged(SET, [...value], depth);
  if (value instanceof RegExp) return writeTagged(CONSTRUCTED, ["RegExp", value.source, value.flags], depth);
  if (value instanceof Error) return writeTagged(CONSTRUCTED, ["Error", String(value.name), String(value.message), "cause" in value ? { ...value, cause: value.cause } : { ...value }], depth);
  if (asBytes(value)) return writeTagged(CONSTRUCTED, [kindOf(value), asBytes(value)], depth);
  if (!(value instanceof Map)) throw uncloneable(`a ${kindOf(value)}`);
  head(TAG, ANY_MAP);
  writeEntries([...value], depth);
}

function construct(kind: string, ...parts: never[]): unknown {
  if (kind === "String") return JSON.parse(parts[0]);
  if (kind === "RegExp") return new RegExp(parts[0], parts[1]);
  if (kind === "Error") return makeError(parts[0], parts[1], parts[2]);
  const [{ buffer }, View] = [parts[0] as Bytes, VIEWS.find(({ name }) => name === kind)];
  if (!View && kind !== "ArrayBuffer") throw unreadable();
  return View ? new View(buffer) : buffer;
}

function unreadable(): Error {
  return new TypeError("the stored value is not CBOR that this SDK can read");
}

class Reader {
  position = 0;

  constructor(private readonly bytes: Uint8Array) {}

  value(isMap = false): unknown {
    const first = this.bytes[this.#skip(1)];
    if (first >= 0xe0) return this.#simple(first & 31);
    const count = this.#count(first & 31);
    switch (first >> 5) {
      case UNSIGNED:
        return count;
      case NEGATIVE:
        return typeof count === "bigint" ? -1n - count : -1 - count;
      case BYTES:
        return this.bytes.slice(this.#skip(Number(count)), this.position);
      case TEXT:
        return decodeUtf8(this.bytes.subarray(this.#skip(Number(count)), this.position));
      case ARRAY: {
        const items = [];
        while (this.#hasMore(items.length, count)) items.push(this.value());
        return items;
      }
      case MAP: {
        const entries: Array<[unknown, unknown]> = [];
        while (this.#hasMore(entries.length, count)) {
          const key = this.value();
          isMap ||= typeof key !== "string";
          entries.push([key, this.value()]);
        }
        return isMap ? new Map(entries) : Object.fromEntries(entries);
      }
      default:
        return this.#tagged(count, this.value(count === ANY_MAP) as never);
    }
  }

  #tagged(tag: number | bigint, content: never): unknown {
    switch (tag) {
      case DATE:
        return new Date(content);
      case BIGINT:
      case NEGATIVE_BIGINT: {
        const size = BigInt(`0x0${(content as Uint8Array).toHex()}`);
        return tag === BIGINT ? size : -1n - size;
      }
      case SET:
        return new Set(content);
      case CONSTRUCTED:
        return construct(...(content as [string]));
      default:
        return content;
    }
  }

  #simple(kind: number): unknown {
    if (kind >= FALSE && kind <= UNDEFINED) return [false, true, null, undefined][kind - FALSE];
    if (kind === 25) return this.#view(2).getFloat16(0);
    if (kind === 26) return this.#view(4).getFloat32(0);
    if (kind === FLOAT) return this.#view(8).getFloat64(0);
    throw unreadable();
  }

  #count(short: number): number | bigint {
    if (short < 24) return short;
    if (short === NO_LENGTH) return Infinity;
    let count = 0;
    for (let index = this.#skip(1 << (short - 24)); index < this.position; index++) count = count * 256 + this.bytes[index];
    if (Number.isSafeInteger(count)) return count;
    this.position -= 8;
    return this.#view(8).getBigUint64(0);
  }

  #hasMore(read: number, count: number | bigint): boolean {
    if (count !== Infinity || this.bytes[this.position] !== BREAK) return read < count;
    this.position++;
    return false;
  }

  #view(length: number): DataView {
    scratch.set(this.bytes.subarray(this.#skip(length), this.position));
    return scratchView;
  }

  /** Returns where it was. */
  #skip(length: number): number {
    if ((this.position += length) > this.bytes.length) throw unreadable();
    return this.position - length;
  }
}
