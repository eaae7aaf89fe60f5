import type * as object from "dormouse:class/object@0.1.1";

/** Who made a call or request, or opened a socket. */
export interface Caller {
  /** Whether it has the root token. */
  isRoot: boolean;
  /** The verified claims of its signed token. */
  claims: Record<string, unknown> | undefined;
  /** The object that it is. */
  object: { class: string; name: string } | undefined;
  /** Its IP address, if it came over the network. */
  address: string | undefined;
}

export function callerFrom({ who, address }: object.Caller = { who: { tag: "nobody" }, address: null }): Caller {
  return {
    isRoot: who.tag === "root",
    claims: who.tag === "token" ? JSON.parse(who.val) : undefined,
    object: who.tag === "object" ? { class: who.val[0], name: who.val[1] } : undefined,
    address: address ? addressText(...address) : undefined,
  };
}

function addressText(high: bigint, low: bigint): string {
  if (high === 0n && low >> 32n === 0xffffn) return [24n, 16n, 8n, 0n].map((shift) => (low >> shift) & 255n).join(".");
  const groups = [high, low].flatMap((half) => [48n, 32n, 16n, 0n].map((shift) => ((half >> shift) & 0xffffn).toString(16)));
  return new URL(`http://[${groups.join(":")}]`).hostname.slice(1, -1);
}
