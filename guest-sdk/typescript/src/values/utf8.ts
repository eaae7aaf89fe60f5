// The engine has no UTF-8 functions, and a loop over bytes is slow in it, so the host converts.

import { decode, encode } from "dormouse:class/text@0.1.1";
import { running } from "../runtime/jobs";

export type Bytes = Uint8Array<ArrayBuffer>;

export function encodeUtf8(text: string): Bytes {
  if (running.hasHost) return encode(text.toWellFormed());
  return Uint8Array.fromBase64(btoa(unescape(encodeURIComponent(text.toWellFormed()))));
}

/** What is not UTF-8 becomes U+FFFD, or with `isStrict` gives null. In the build it throws. */
export function decodeUtf8(bytes: Uint8Array): string;
export function decodeUtf8(bytes: Uint8Array, isStrict: boolean): string | null;
export function decodeUtf8(bytes: Uint8Array, isStrict = false): string | null {
  return running.hasHost ? decode(bytes, isStrict) : decodeURIComponent(escape(atob(bytes.toBase64())));
}

/** A view of any binary data, and nothing for other values. */
export function asBytes(value: unknown): Uint8Array | undefined {
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  return value instanceof ArrayBuffer ? new Uint8Array(value) : undefined;
}

export function ownBuffer(bytes: Uint8Array): ArrayBuffer {
  return (bytes.length === bytes.buffer.byteLength ? bytes : bytes.slice()).buffer as ArrayBuffer;
}

export function joinBytes(chunks: Uint8Array[]): Bytes {
  const bytes = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
  chunks.reduce((offset, chunk) => (bytes.set(chunk, offset), offset + chunk.length), 0);
  return bytes;
}
