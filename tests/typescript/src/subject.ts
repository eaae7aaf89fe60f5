// The Durable Object under test. Each scenario runs inside one instance and may call others.

import { DurableObject } from "dormouse-sdk";
import type { Subject } from "./index";

declare global {
  interface Env {
    SUBJECTS: DurableObjectNamespace<Subject>;
    COLOUR: string;
    KEY: string;
  }
}

export type Scenario = (context: {
  ctx: DurableObjectState;
  storage: DurableObjectStorage;
  env: Env;
  self: SubjectBase;
  /** Returns a stub for the object `name`, which is private to the scenario. */
  getStub: (name: string) => DurableObjectStub<Subject>;
  /** The URL of a server that echoes requests. */
  mockUrl: string;
}) => unknown;

export const sleep = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Returns the name of the error that `operation` throws. Messages differ between workerd and Dormouse. */
export async function getErrorName(operation: () => unknown): Promise<string> {
  try {
    await operation();
    return "no error";
  } catch (error) {
    return (error as Error).name;
  }
}

/** Formats `value` so that different values or types produce different text. */
export function formatValue(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value !== "object" || value === null) return `${Object.is(value, -0) ? "-0" : value}${typeof value === "bigint" ? "n" : ""}`;
  if (Array.isArray(value)) return `[${value.map(formatValue).join(", ")}]`;
  const kind = Object.prototype.toString.call(value).slice(8, -1);
  if (value instanceof Date) return `Date ${value.getTime()}`;
  if (value instanceof Error || value instanceof RegExp) return `${kind} ${value}`;
  if (value instanceof ArrayBuffer) return `${kind} ${formatValue([...new Uint8Array(value)])}`;
  if (Symbol.iterator in value) return `${kind} ${formatValue([...(value as Iterable<unknown>)])}`;
  return `{${Object.entries(value).map(([key, item]) => `${key}: ${formatValue(item)}`).join(", ")}}`;
}

export const VALUES = [
  ...[null, true, 0, -0, -1, 255, 2 ** 32, 2 ** 53 - 1, -(2 ** 53), 0.1, NaN, -Infinity, 0n, -(2n ** 70n)],
  ...["", "é\0😀", "\ud83d", "\ufeff", [1, undefined, [{}]], { b: undefined, a: { $cbor: "00" } }, JSON.parse('{"__proto__": 1}')],
  ...[new Date(1e12 + 1), new Date(-1e14), new Date(NaN), new Map([[{ a: 1 }, new Set(["x"])]]), new Map([["a", 1]]), /a+/gi],
  ...[Uint8Array.of(0, 255), Uint8Array.of(1, 2, 3).subarray(1), Uint8Array.of(7).buffer, Float64Array.of(1.5), new RangeError("far")],
] as unknown[];

export class SubjectBase extends DurableObject {
  trace: unknown[] = [];
  onAlarm: ((run: AlarmInvocationInfo) => unknown) | undefined;
  private isReady = false;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair("ping", "pong"));
    void ctx.blockConcurrencyWhile(async () => {
      await sleep(5);
      this.isReady = true;
    });
  }

  checkReady(): boolean {
    return this.isReady;
  }

  pushTrace(entry: unknown): unknown[] {
    this.trace.push(entry);
    return this.trace;
  }

  echo(...values: unknown[]): unknown[] {
    return values;
  }

  getIdentity(): unknown[] {
    return [this.ctx.id.name, this.ctx.id.toString()];
  }

  async getCount(): Promise<number> {
    return (await this.ctx.storage.get<number>("count")) ?? 0;
  }

  async add(delayMs?: number): Promise<number> {
    const count = await this.getCount();
    if (delayMs) await sleep(delayMs);
    await this.ctx.storage.put("count", count + 1);
    return count + 1;
  }

  addExclusively(): Promise<number> {
    return this.ctx.blockConcurrencyWhile(() => this.add(2));
  }

  async addThenFail(failureMode: "throw" | "abort" | "fail in a section"): Promise<void> {
    await this.add();
    if (failureMode === "abort") this.ctx.abort("enough");
    if (failureMode === "throw") throw Object.assign(new RangeError("too far"), { limit: 3 });
    await this.ctx.blockConcurrencyWhile(() => Promise.reject(new Error("broken")));
  }

  callBack(name: string): Promise<unknown[]> {
    return this.env.SUBJECTS.getByName(name).pushTrace("called back");
  }

  override async alarm(run: AlarmInvocationInfo): Promise<void> {
    await this.onAlarm?.(run);
  }

  override async fetch(request: Request): Promise<Response> {
    const url = new URL(request.url);
    if (!request.headers.has("upgrade")) {
      const headers = { "x-echo": `${request.method} ${url.search} ${request.headers.get("x-input")}` };
      const uppercase = new TransformStream<string, string>({ transform: (text, controller) => controller.enqueue(text.toUpperCase()) });
      const body = request.body?.pipeThrough(new TextDecoderStream()).pipeThrough(uppercase).pipeThrough(new TextEncoderStream());
      return new Response(body, { status: 201, headers });
    }
    // Another upgrade request may be admitted during this sleep.
    await sleep(Number(url.searchParams.get("delay")));
    const [client, server] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(server, url.searchParams.getAll("tag"));
    server.send(formatValue(server.deserializeAttachment()));
    server.serializeAttachment(new Map([["user", url.searchParams.get("user")]]));
    return new Response(null, { status: 101, webSocket: client });
  }

  override async webSocketMessage(socket: WebSocket, message: string | ArrayBuffer): Promise<void> {
    if (typeof message !== "string") return socket.send(new Uint8Array(message).reverse());
    const [command, tag] = message.split(" ");
    if (command === "broadcast") for (const recipient of this.ctx.getWebSockets(tag)) recipient.send(message);
    if (command === "describe") socket.send(formatValue([socket.deserializeAttachment(), this.ctx.getTags(socket), this.ctx.getWebSockets().includes(socket)]));
    if (command === "add") socket.send(formatValue(await this.add()));
    if (command === "trace") socket.send(formatValue([this.trace, this.ctx.getWebSockets().length]));
    if (command === "disconnect") {
      socket.close(4001, "out");
      this.pushTrace(await getErrorName(() => socket.send("more")));
    }
  }

  override webSocketClose(socket: WebSocket, code: number, reason: string, wasClean: boolean): void {
    socket.close(1000);
    if (code === 4001) return;
    const others = this.ctx.getWebSockets().filter((other) => other !== socket);
    for (const other of others) other.send(formatValue([socket.deserializeAttachment(), code, code === 1006 ? "" : reason, wasClean]));
  }
}
