import { TransformStream } from "web-streams-polyfill";
import { notOffered } from "../runtime/errors";
import { asBytes, decodeUtf8, encodeUtf8, joinBytes } from "../values/utf8";

export class TextEncoder {
  readonly encoding = "utf-8";

  encode(text = ""): Uint8Array {
    return encodeUtf8(String(text));
  }

  encodeInto(text: string, into: Uint8Array): { read: number; written: number } {
    const bytes = encodeUtf8(text.slice(0, into.length + 1));
    let written = Math.min(bytes.length, into.length);
    while ((bytes[written] & 0xc0) === 0x80) written--;
    into.set(bytes.subarray(0, written));
    return { read: decodeUtf8(bytes.subarray(0, written)).length, written };
  }
}

export class TextDecoder {
  readonly encoding = "utf-8";
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
  /** The first bytes of a character whose others are in the next chunk. */
  #unfinished: Uint8Array | undefined;
  #hasBegun = false;

  constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    if (!/^\s*utf-?8\s*$/i.test(label)) notOffered(`a TextDecoder for ${label}`);
    [this.fatal, this.ignoreBOM] = [fatal, ignoreBOM];
  }

  decode(input: unknown = new Uint8Array(), { stream = false } = {}): string {
    let bytes = asBytes(input);
    if (!bytes) throw new TypeError("decode() takes an ArrayBuffer or a view of one");
    if (this.#unfinished?.length) bytes = joinBytes([this.#unfinished, bytes]);
    const end = stream ? lastBoundary(bytes) : bytes.length;
    this.#unfinished = stream ? bytes.slice(end) : undefined;
    const text = decodeUtf8(bytes.subarray(0, end), Boolean(this.fatal));
    if (text === null) throw new TypeError("the bytes are not UTF-8");
    const hasMark = !this.#hasBegun && !this.ignoreBOM && text.startsWith("\ufeff");
    this.#hasBegun = stream && (this.#hasBegun || text !== "");
    return hasMark ? text.slice(1) : text;
  }
}

export class TextEncoderStream extends TransformStream<string, Uint8Array> {
  constructor() {
    let half = "";
    super({
      transform(chunk, out) {
        const text = half + chunk;
        half = (text.charCodeAt(text.length - 1) & 0xfc00) === 0xd800 ? text.slice(-1) : "";
        if (text !== half) out.enqueue(encodeUtf8(text.slice(0, text.length - half.length)));
      },
      flush: (out) => void (half && out.enqueue(encodeUtf8(half))),
    });
  }
}

export class TextDecoderStream extends TransformStream<Uint8Array, string> {
  constructor(...options: ConstructorParameters<typeof TextDecoder>) {
    const decoder = new TextDecoder(...options);
    const pass = (text: string, out: { enqueue(text: string): void }) => void (text && out.enqueue(text));
    super({
      transform: (chunk, out) => pass(decoder.decode(chunk, { stream: true }), out),
      flush: (out) => pass(decoder.decode(), out),
    });
  }
}

/** The end of the bytes, or the start of a character that they cut short. */
function lastBoundary(bytes: Uint8Array): number {
  const start = bytes.findLastIndex((byte, index) => (byte & 0xc0) !== 0x80 || index < bytes.length - 3);
  const length = Math.clz32(~(bytes[start] << 24));
  return start + length > bytes.length ? start : bytes.length;
}
