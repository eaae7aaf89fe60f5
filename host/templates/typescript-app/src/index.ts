import { DurableObject } from "dormouse-sdk";

/** A number that survives restarts. */
export class Counter extends DurableObject {
  get(): number {
    return this.ctx.storage.kv.get<number>("count") ?? 0;
  }

  /** Adds to the count and returns it. */
  add(by: number): number {
    const count = this.get() + by;
    this.ctx.storage.kv.put("count", count);
    return count;
  }
}
