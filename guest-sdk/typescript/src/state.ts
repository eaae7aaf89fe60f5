import * as object from "dormouse:class/object@0.1.1";
import { callerFrom, type Caller } from "./caller";
import { DurableObjectId, send, type DurableObjectStub, type Methods } from "./namespace";
import { build } from "./runtime/build";
import { lack, notOffered } from "./runtime/errors";
import { running } from "./runtime/jobs";
import { exclusively } from "./runtime/sections";
import * as sockets from "./sockets";
import { DurableObjectStorage } from "./storage/index";
import { inspect } from "./web/console";

export class WebSocketRequestResponsePair {
  constructor(
    readonly request: string,
    readonly response: string,
  ) {}
}

/** The `ctx` of a front door. */
export class ExecutionContext {
  /** Who made the call or request that this code is running for. */
  get caller(): Caller {
    return callerFrom(running.scope.caller);
  }

  /** Work goes on after the reply anyway. This logs it if it fails. */
  waitUntil(work: Promise<unknown>): void {
    void Promise.resolve(work).then();
  }
}

/** The `ctx` of an object. */
export class DurableObjectState extends ExecutionContext {
  readonly storage = new DurableObjectStorage();
  #id: DurableObjectId | undefined;

  get id(): DurableObjectId {
    return (this.#id ??= new DurableObjectId(build.description.class, object.name()));
  }

  /** Lets no other event in until `work` ends. If it throws, the object resets. */
  blockConcurrencyWhile<T>(work: () => T | Promise<T>): Promise<T> {
    return exclusively(async () => {
      try {
        return await work();
      } catch (error) {
        return this.abort(`blockConcurrencyWhile() failed: ${inspect(error)}`);
      }
    });
  }

  /** Resets the object, and drops the writes of this turn. */
  abort(reason = "it called ctx.abort()"): never {
    return object.abort(String(reason).toWellFormed());
  }

  /** Adds a one-way call to this turn's writes. It starts exactly once. */
  send<T, Name extends keyof Methods<T> & string>(to: DurableObjectStub<T>, method: Name, ...values: Parameters<Extract<Methods<T>[Name], (...values: never[]) => unknown>>): void {
    send(to, method, values);
  }

  acceptWebSocket(socket: WebSocket, tags: string[] = []): void {
    sockets.WebSocket.accept(ours(socket), tags);
  }

  /** The open ones, oldest first. */
  getWebSockets(tag?: string): WebSocket[] {
    return sockets.openSockets(tag) as unknown as WebSocket[];
  }

  getTags(socket: WebSocket): string[] {
    return [...sockets.WebSocket.tagsOf(ours(socket))];
  }

  /** The manifest sets this for the class, so it only checks that the two agree. */
  setWebSocketAutoResponse(pair?: WebSocketRequestResponsePair): void {
    if (pair?.request === build.heartbeat?.request && pair?.response === build.heartbeat?.reply) return;
    const setting = `heartbeat = { request = ${JSON.stringify(pair?.request ?? "…")}, reply = ${JSON.stringify(pair?.response ?? "…")} }`;
    notOffered("setWebSocketAutoResponse() for one object", `the manifest's [classes.${build.description.class}] sets it with ${setting}`);
  }

  getWebSocketAutoResponse(): WebSocketRequestResponsePair | null {
    return build.heartbeat && new WebSocketRequestResponsePair(build.heartbeat.request, build.heartbeat.reply);
  }
}

lack(ExecutionContext.prototype, "ctx", "exports props passThroughOnException");
lack(DurableObjectState.prototype, "ctx", "facets container getWebSocketAutoResponseTimestamp setHibernatableWebSocketEventTimeout getHibernatableWebSocketEventTimeout");

function ours(socket: unknown): sockets.WebSocket {
  if (socket instanceof sockets.WebSocket) return socket;
  throw new TypeError(`${inspect(socket)} is not a WebSocket`);
}
