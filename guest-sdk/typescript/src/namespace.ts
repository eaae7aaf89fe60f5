// Reaching other objects.

import * as calls from "dormouse:class/calls@0.1.1";
import { forward } from "dormouse:class/http@0.1.1";
import { build } from "./runtime/build";
import { HostError, lack, needHost, notOffered, refusable, refuseOptions } from "./runtime/errors";
import { start, type IoError } from "./runtime/io";
import { running } from "./runtime/jobs";
import { makeError } from "./values/cbor";
import { fromJson, pack, toJson, unpack } from "./values/json";
import { decodeUtf8, encodeUtf8 } from "./values/utf8";
import { exchange, Request } from "./web/messages";

type Method = (...values: never[]) => unknown;
type Handler = "fetch" | "alarm" | `webSocket${"Message" | "Close" | "Error"}`;

/** The methods of a class as its callers see them. */
export type Methods<T> = {
  [Name in Exclude<keyof T, Handler> as T[Name] extends Method ? Name : never]: T[Name] extends (...values: infer Values) => infer Result
    ? (...values: Values) => Promise<Awaited<Result>>
    : never;
};

export type DurableObjectStub<T = unknown> = Methods<T> & {
  readonly id: DurableObjectId;
  readonly name: string | undefined;
  fetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response>;
};

/** Accepted for Durable Objects code. An object runs where the host does. */
export interface PlacementOptions {
  locationHint?: string;
}

/** An object that `newUniqueId` made has this and 64 hex digits as its name. */
const UNIQUE = /^id:([0-9a-f]{64})$/;
const NAMED = /^name-((?:[0-9a-f]{2})*)$/;
const TARGET = Symbol();
const NOTHING_TO_DISPOSE = { value: () => undefined };

export class DurableObjectId {
  /** @internal */
  constructor(
    readonly className: string,
    readonly objectName: string,
  ) {}

  /** The name that it was made from. */
  get name(): string | undefined {
    return UNIQUE.test(this.objectName) ? undefined : this.objectName;
  }

  equals(other: DurableObjectId): boolean {
    return this.className === other.className && this.objectName === other.objectName;
  }

  /** What `idFromString` takes. */
  toString(): string {
    return UNIQUE.exec(this.objectName)?.[1] ?? `name-${encodeUtf8(this.objectName).toHex()}`;
  }

  readonly [Symbol.toStringTag] = "DurableObjectId";
}

export class DurableObjectNamespace<T = unknown> {
  readonly #class: string;

  /** @internal */
  constructor(className: string) {
    this.#class = className;
  }

  idFromName(name: string): DurableObjectId {
    if (name === undefined || name === null) throw new TypeError(`an object's name cannot be ${name}`);
    return new DurableObjectId(this.#class, String(name).toWellFormed());
  }

  newUniqueId(options?: object): DurableObjectId {
    refuseOptions(options, ["jurisdiction"]);
    return this.idFromString(crypto.getRandomValues(new Uint8Array(32)).toHex());
  }

  idFromString(id: string): DurableObjectId {
    const hex = NAMED.exec(id)?.[1];
    if (hex === undefined && !UNIQUE.test(`id:${id}`)) throw new TypeError("idFromString() takes what an id's toString() gives");
    return this.idFromName(hex === undefined ? `id:${id}` : decodeUtf8(Uint8Array.fromHex(hex)));
  }

  get(id: DurableObjectId, options?: PlacementOptions): DurableObjectStub<T>;
  get(id: DurableObjectId): DurableObjectStub<T> {
    if (!(id instanceof DurableObjectId) || id.className !== this.#class) throw new TypeError(`get() takes an id of ${this.#class}`);
    return new Proxy({ id }, STUB) as DurableObjectStub<T>;
  }

  getByName(name: string, options?: PlacementOptions): DurableObjectStub<T>;
  getByName(name: string): DurableObjectStub<T> {
    return this.get(this.idFromName(name));
  }
}

lack(DurableObjectNamespace.prototype, "namespace", "jurisdiction getExisting");

const STUB: ProxyHandler<{ id: DurableObjectId }> = {
  get({ id }, key) {
    if (key === "id" || key === TARGET) return id;
    if (key === Symbol.toStringTag) return "DurableObjectStub";
    if (key === "then" || key === "toJSON" || typeof key === "symbol") return undefined;
    if (key === "name") return id.name;
    if (key === "fetch") return (input: RequestInfo, init?: RequestInit) => fetchFrom(id, input, init);
    const method = (...values: unknown[]) => call(id, key, values);
    method.then = () => notOffered(`reading the property \`${key}\` through a stub`, "call a method");
    return method;
  },
};

export function send(stub: object, method: string, values: unknown[]): void {
  const id: unknown = Reflect.get(stub, TARGET);
  if (!(id instanceof DurableObjectId)) throw new TypeError("send() takes a stub");
  refusable(() => calls.send(id.className, id.objectName, String(method).toWellFormed(), argumentsFor(id, values)));
}

function argumentsFor({ className }: DurableObjectId, values: unknown[]): Uint8Array {
  return encodeUtf8(build.classes.includes(className) ? pack(values) : toJson(values));
}

function call(id: DurableObjectId, method: string, values: unknown[]): Promise<unknown> {
  return new Promise((resolve, reject) => {
    needHost("a stub");
    const [json, read] = [argumentsFor(id, values), build.classes.includes(id.className) ? unpack : fromJson];
    start(
      (section) => calls.call(id.className, id.objectName, method.toWellFormed(), json, section),
      (completion) => {
        if (completion.tag === "bytes") resolve(Promise.try(() => disposable(read(decodeUtf8(completion.val)))));
        if (completion.tag === "failed") reject(remoteError(completion.val, read));
      },
    );
  });
}

/** Durable Objects code may hold a result with `using`. */
function disposable(result: unknown): unknown {
  return typeof result === "object" && result ? Object.defineProperty(result, Symbol.dispose, NOTHING_TO_DISPOSE) : result;
}

function remoteError(failed: IoError, read: (json: string) => unknown): unknown {
  if (failed.data === null) return new HostError(failed);
  const data = read(failed.data);
  const { name } = (data ?? {}) as { name?: unknown };
  const error = data instanceof Error ? data : makeError(typeof name === "string" ? name : "Error", failed.message, { data });
  return Object.assign(error, { remote: true });
}

async function fetchFrom({ className, objectName }: DurableObjectId, input: RequestInfo, init?: RequestInit): Promise<unknown> {
  const request = new Request(input, init);
  // A request that is made anew is the object's own, unless it asks for the client's socket.
  const incoming = request.incoming ?? (request.headers.has("upgrade") ? running.scope.request : undefined);
  return exchange(request, (sent, section) => forward(className, objectName, sent, incoming?.client ?? null, section));
}
