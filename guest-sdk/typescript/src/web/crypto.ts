import { getRandomBytes } from "wasi:random/random@0.2.0";
import { needHost } from "../runtime/errors";
import { running } from "../runtime/jobs";
import { asBytes } from "../values/utf8";
import { subtle } from "./subtle";

const MOST_BYTES = 65_536;

export const crypto = {
  getRandomValues<T extends ArrayBufferView>(array: T): T {
    needHost("crypto.getRandomValues()");
    if (array.byteLength > MOST_BYTES) throw new DOMException(`getRandomValues() fills at most ${MOST_BYTES} bytes`, "QuotaExceededError");
    const bytes = asBytes(array);
    if (!bytes) throw new TypeError("getRandomValues() takes a typed array");
    bytes.set(getRandomBytes(BigInt(bytes.length)));
    return array;
  },

  randomUUID(): string {
    const bytes = crypto.getRandomValues(new Uint8Array(16));
    [bytes[6], bytes[8]] = [(bytes[6] & 0x0f) | 0x40, (bytes[8] & 0x3f) | 0x80];
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  },

  subtle,
};

const seededInTheBuild = Math.random;
let [words, used] = [new Uint32Array(), 0];

/** The engine's own would give every object the same numbers. */
export function random(): number {
  if (!running.hasHost) return seededInTheBuild();
  if (used === words.length) [words, used] = [crypto.getRandomValues(new Uint32Array(128)), 0];
  return ((words[used++] >>> 11) * 2 ** 32 + words[used++]) / 2 ** 53;
}
