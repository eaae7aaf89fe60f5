// The parts of wit/ that the SDK uses, as componentize-qjs presents them.

declare module "dormouse:class/object@0.1.1" {
  export interface Caller {
    who: { tag: "nobody" | "root" | "anyone" } | { tag: "object"; val: [string, string] } | { tag: "token"; val: string };
    address: [bigint, bigint] | null;
  }
  export type Level = "error" | "warn" | "info" | "debug" | "trace";
  export function currentCaller(): Caller;
  export function name(): string;
  export function log(level: Level, message: string): void;
  export function abort(reason: string): never;
}

declare module "dormouse:class/config@0.1.1" {
  const config: Record<"var" | "secret", (name: string) => string>;
  export default config;
}

declare module "dormouse:class/storage@0.1.1" {
  export interface Refusal {
    code: string;
    message: string;
    sqliteCode: number | null;
  }
  export interface Selection {
    prefix: string;
    start: string | null;
    startAfter: string | null;
    end: string | null;
    reverse: boolean;
    limit: bigint | null;
  }
  export interface Cursor extends Disposable {
    next(used: number, most: number): Uint8Array;
  }
  const storage: {
    Cursor: { open(selection: Selection): Cursor };
    get(key: string): Uint8Array | null;
    getMany(keys: string[]): Array<Uint8Array | null>;
    put(entries: Array<[string, Uint8Array]>): void;
    delete(keys: string[]): bigint;
    deleteAll(): void;
    begin(): void;
    commit(): void;
    rollback(): void;
  };
  export default storage;
}

declare module "dormouse:class/sql@0.1.1" {
  export interface Cursor extends Disposable {
    next(rows: number): [Uint8Array, boolean];
  }
  export interface Answer {
    columns: number;
    rows: Uint8Array;
    changed: bigint;
    rest: Cursor | null;
  }
  export function run(text: string, parameters: Uint8Array, rows: number): Answer;
  export function size(): bigint;
}

declare module "dormouse:class/alarm@0.1.1" {
  const alarm: { get(): bigint | null; set(when: { tag: "at"; val: bigint }): void; delete(): void };
  export default alarm;
}

declare module "dormouse:class/tasks@0.1.1" {
  export type Outcome =
    | { tag: "returned"; val: Uint8Array }
    | { tag: "failed"; val: { message: string; data: string } }
    | { tag: "bad-arguments"; val: string };
  export function reply(id: bigint, outcome: Outcome): void;
  export function startTimer(nanoseconds: bigint, section: bigint): bigint;
  export function cancel(io: bigint): void;
  export function enterExclusive(): bigint;
  export function leaveExclusive(section: bigint): void;
}

declare module "dormouse:class/calls@0.1.1" {
  export function call(of: string, name: string, method: string, json: Uint8Array, section: bigint): bigint;
  export function send(of: string, name: string, method: string, json: Uint8Array): void;
}

declare module "dormouse:class/http@0.1.1" {
  export type Client = Disposable;
  export interface Reader extends Disposable {
    read(section: bigint): bigint;
    expectLength(length: bigint): void;
  }
  export class Writer implements Disposable {
    write(chunk: Uint8Array, section: bigint): bigint;
    closed(section: bigint): bigint;
    static finish(writer: Writer): void;
    [Symbol.dispose](): void;
  }
  export type Body = { tag: "whole"; val: Uint8Array } | { tag: "streamed"; val: Reader };
  export type Headers = Array<[string, Uint8Array]>;
  export interface Request {
    method: string;
    url: string;
    headers: Headers;
    body: Body;
  }
  export interface Response {
    status: number;
    headers: Headers;
    body: Body;
  }
  export function pipe(): [Writer, Reader];
  export function fetch(request: Request, section: bigint): bigint;
  export function fetchOnce(request: Request, section: bigint): bigint;
  export function decode(body: Body, contentEncoding: Uint8Array): Body;
  export function encode(body: Body, contentEncoding: Uint8Array): Body;
  export function forward(of: string, name: string, request: Request, client: Client | null, section: bigint): bigint;
  export function respond(id: bigint, response: Response): void;
}

declare module "dormouse:class/sockets@0.1.1" {
  export type Message = { tag: "text"; val: string } | { tag: "binary"; val: Uint8Array };
  export interface Socket extends Disposable {
    id(): bigint;
    tags(): string[];
    caller(): import("dormouse:class/object@0.1.1").Caller;
    backlog(): bigint;
    attachment(): Uint8Array | null;
    attach(value: Uint8Array): void;
    send(message: Message): void;
    close(code: number, reason: string): void;
  }
  export function accept(client: Disposable, tags: string[]): Socket;
  export function tagged(tag: string | null): Socket[];
}

declare module "dormouse:class/text@0.1.1" {
  export function encode(text: string): Uint8Array<ArrayBuffer>;
  export function decode(bytes: Uint8Array, strict: boolean): string | null;
  export function jsonDepth(json: string): number;
}

declare module "wasi:random/random@0.2.0" {
  export function getRandomBytes(length: bigint): Uint8Array;
}

declare module "core-js-pure/actual/url/index.js" {
  export default globalThis.URL;
}

declare module "core-js-pure/actual/url-search-params/index.js" {
  export default globalThis.URLSearchParams;
}
