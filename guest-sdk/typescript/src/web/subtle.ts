// The hashes and HMAC of Web Crypto.

import { hmac } from "@noble/hashes/hmac.js";
import { sha1 } from "@noble/hashes/legacy.js";
import { sha256, sha384, sha512 } from "@noble/hashes/sha2.js";
import { lack, notOffered } from "../runtime/errors";
import { asBytes, ownBuffer } from "../values/utf8";

type Named = string | { name: string; hash?: Named };

const HASHES = new Map<string, Parameters<typeof hmac>[0]>(Object.entries({ "SHA-1": sha1, "SHA-256": sha256, "SHA-384": sha384, "SHA-512": sha512 }));

export class CryptoKey {
  readonly type = "secret";
  readonly #bytes: Uint8Array;

  constructor(
    bytes: Uint8Array,
    readonly algorithm: { name: "HMAC"; hash: { name: string } },
    readonly extractable: boolean,
    readonly usages: string[],
  ) {
    this.#bytes = bytes.slice();
  }

  static sign(key: CryptoKey, algorithm: Named, usage: string, data: unknown): Uint8Array {
    if (nameOf(algorithm) !== "HMAC") notOffered(`crypto.subtle.${usage} with ${nameOf(algorithm)}`);
    if (!key.usages.includes(usage)) throw new DOMException(`the key may not be used to ${usage}`, "InvalidAccessError");
    return hmac(hashOf(key.algorithm.hash), key.#bytes, bytesOf(data));
  }
}

export const subtle = {
  digest: async (algorithm: Named, data: unknown) => ownBuffer(hashOf(algorithm)(bytesOf(data))),

  async importKey(format: string, bytes: unknown, algorithm: Named, extractable: boolean, usages: string[]): Promise<CryptoKey> {
    const hash = typeof algorithm === "object" && nameOf(algorithm) === "HMAC" && algorithm.hash;
    if (format !== "raw" || !hash) return notOffered(`crypto.subtle.importKey of a ${format} ${nameOf(algorithm)} key`);
    if (!bytesOf(bytes).length) throw new DOMException("the key is empty", "DataError");
    return new CryptoKey(bytesOf(bytes), { name: "HMAC", hash: { name: nameOf(hash) } }, extractable, [...usages]);
  },

  sign: async (algorithm: Named, key: CryptoKey, data: unknown) => ownBuffer(CryptoKey.sign(key, algorithm, "sign", data)),

  async verify(algorithm: Named, key: CryptoKey, signature: unknown, data: unknown): Promise<boolean> {
    const genuine = CryptoKey.sign(key, algorithm, "verify", data);
    return genuine.length === bytesOf(signature).length && subtle.timingSafeEqual(genuine, signature);
  },

  timingSafeEqual(one: unknown, other: unknown): boolean {
    const [a, b] = [bytesOf(one), bytesOf(other)];
    if (a.length !== b.length) throw new TypeError("timingSafeEqual() takes two buffers of one length");
    return a.reduce((differences, byte, index) => differences | (byte ^ b[index]), 0) === 0;
  },
};

lack(subtle, "crypto.subtle", "decrypt deriveBits deriveKey encrypt exportKey generateKey unwrapKey wrapKey", "bundle a library such as @noble/ciphers");

function nameOf(algorithm: Named): string {
  return (typeof algorithm === "string" ? algorithm : algorithm.name).toUpperCase();
}

function hashOf(algorithm: Named): Parameters<typeof hmac>[0] {
  return HASHES.get(nameOf(algorithm)) ?? notOffered(`the hash ${nameOf(algorithm)}`);
}

function bytesOf(data: unknown): Uint8Array {
  const bytes = asBytes(data);
  if (!bytes) throw new TypeError("crypto.subtle takes an ArrayBuffer or a view of one");
  return bytes;
}
