// Features that workerd lacks: typed external arguments, callers, sends, migrations and calls to Rust classes.

import { DurableObject, type Caller } from "dormouse-sdk";

interface Peer {
  halve(number: number): number;
  call(target: string[], values: unknown[]): unknown;
}

/** What a customer wants. */
interface Order {
  size: "small" | "large";
  due?: Date;
  parts: Order[];
}

/** Has parameters of every supported type. */
export class Typed extends DurableObject<Env & { RUST: DurableObjectNamespace<Peer>; Typed: DurableObjectNamespace<Typed> }> {
  static override migrations = ["CREATE TABLE items (a)"];
  private callCount = 0;

  /** Says what each argument has become. */
  describeArguments(order: Order, id: bigint, bytes: Uint8Array, prices: Map<number, Set<string>>, note = "none", ...rest: boolean[]): unknown[] {
    return [order.due?.getTime(), id + 1n, bytes.subarray(1), prices.has(1) && prices, note, rest];
  }

  fail(failureMode: "error" | "text" | "type-error"): never {
    this.callCount++;
    if (failureMode === "type-error") (undefined as unknown as () => void)();
    throw failureMode === "text" ? "just text" : Object.assign(new Error("sold out"), { hidden: "a token" });
  }

  getCallCount(): number {
    return this.callCount;
  }

  async getCaller(): Promise<Caller> {
    await scheduler.wait(1);
    return this.ctx.caller;
  }

  store(key: string, value: unknown): void {
    this.ctx.storage.kv.put(key, value);
  }

  load(key: string): unknown {
    return this.ctx.storage.kv.get(key);
  }

  sendStore(name: string): void {
    this.ctx.send(this.env.Typed.getByName(name), "store", "sent", new Set([1n]));
  }

  countRows(): unknown {
    return this.ctx.storage.sql.exec("SELECT count(*) AS count FROM items").one();
  }

  async halve(number: number): Promise<unknown> {
    return this.env.RUST.getByName("a").halve(number).catch((error) => [error.message, error.data]);
  }

  getRandom(): number {
    return Math.random();
  }

  /** Abandons more cursors than the limit for one turn. */
  leakCursors(): void {
    for (let count = 0; count < 1000; count++) {
      this.ctx.storage.kv.list()[Symbol.iterator]().next();
      this.ctx.storage.sql.exec("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n").next();
    }
  }

  async useUnsupportedApi(api: string): Promise<unknown> {
    const { ctx } = this;
    const operations: Record<string, () => unknown> = {
      caches: () => caches,
      generateKey: () => crypto.subtle.generateKey("Ed25519", false, []),
      formData: () => new Response().formData(),
      toLocaleString: () => (1).toLocaleString("de"),
      eval: () => globalThis.eval("1"),
      getCurrentBookmark: () => Reflect.get(ctx.storage, "getCurrentBookmark")(),
      heartbeat: () => ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair("a", "b")),
      addEventListener: () => new WebSocketPair()[0].addEventListener("message", () => undefined),
      transaction: () => ctx.storage.transaction(() => scheduler.wait(1)),
    };
    return operations[api]();
  }

  convertArguments(date: Date, url: URL, union: { a?: number } | { b: Date }, floats: Float32Array, map: Map<1 | "a", null>, any: unknown): unknown[] {
    return [date.getTime(), url.host, "b" in union && union.b.getTime(), floats.byteLength, [...map.keys()], any];
  }

  protected hidden(): void {}
}
