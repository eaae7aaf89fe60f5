// Hibernating WebSockets. The host owns them, and these are the object's views of them.

import * as sockets from "dormouse:class/sockets@0.1.1";
import { callerFrom, type Caller } from "./caller";
import { lack, notOffered, refusable } from "./runtime/errors";
import { running } from "./runtime/jobs";
import { decode, encode } from "./values/cbor";
import { asBytes } from "./values/utf8";

const [OPEN, CLOSING, CLOSED] = [1, 2, 3];
const MADE_HERE = Symbol();

/** One view for each socket, so that it can be a key while the object is awake. */
let known = new Map<bigint, WebSocket>();
let knowsAll = false;

export class WebSocket {
  static readonly CONNECTING = 0;
  static readonly OPEN = OPEN;
  static readonly CLOSING = CLOSING;
  static readonly CLOSED = CLOSED;
  static readonly READY_STATE_CONNECTING = 0;
  static readonly READY_STATE_OPEN = OPEN;
  static readonly READY_STATE_CLOSING = CLOSING;
  static readonly READY_STATE_CLOSED = CLOSED;

  #state = OPEN;
  #handle: sockets.Socket | undefined;
  #tags: string[] | undefined;
  #peer: WebSocket | undefined;

  constructor(key: unknown, handle?: sockets.Socket) {
    if (key !== MADE_HERE) notOffered("`new WebSocket`", "objects accept sockets, and open none");
    this.#handle = handle;
  }

  static pair(): [WebSocket, WebSocket] {
    const [first, second] = [new WebSocket(MADE_HERE), new WebSocket(MADE_HERE)];
    [first.#peer, second.#peer] = [second, first];
    return [first, second];
  }

  /** Stands for a socket that another object has accepted. */
  static passedOn(): WebSocket {
    return new WebSocket(MADE_HERE);
  }

  static accept(socket: WebSocket, tags: string[]): void {
    const client = running.scope.request?.client;
    if (!socket.#peer || socket.#handle || socket.#peer.#handle) throw new Error("acceptWebSocket() takes one end of a new WebSocketPair");
    if (!client) throw new Error("acceptWebSocket() works only while a fetch handler answers a request");
    socket.#handle = refusable(() => sockets.accept(client, tags.map((tag) => String(tag).toWellFormed())));
    known.set(socket.#handle.id(), socket);
  }

  static checkIsClientEnd(socket: WebSocket): void {
    if (socket.#handle || (socket.#peer && !socket.#peer.#handle)) {
      throw new Error("give one end of a WebSocketPair to ctx.acceptWebSocket(), and the other to the Response");
    }
  }

  static tagsOf(socket: WebSocket): string[] {
    return (socket.#tags ??= socket.#accepted.tags());
  }

  static markClosed(socket: WebSocket): void {
    socket.#state = CLOSED;
  }

  get readyState(): number {
    return this.#state;
  }

  get bufferedAmount(): number {
    return Number(this.#accepted.backlog());
  }

  get caller(): Caller {
    return callerFrom(this.#accepted.caller());
  }

  send(data: unknown): void {
    if (this.#state === CLOSING) throw new TypeError("send() cannot be called after close()");
    const bytes = typeof data === "string" ? undefined : asBytes(data);
    refusable(() => this.#accepted.send(bytes ? { tag: "binary", val: bytes } : { tag: "text", val: String(data).toWellFormed() }));
  }

  close(code = 1000, reason = ""): void {
    if (this.#state !== OPEN) return;
    if (code !== (code & 0xffff)) throw new TypeError(`${code} is not a close code`);
    refusable(() => this.#accepted.close(code, String(reason).toWellFormed()));
    this.#state = CLOSING;
  }

  serializeAttachment(value: unknown): void {
    refusable(() => this.#accepted.attach(encode(value)));
  }

  deserializeAttachment(): unknown {
    const attached = this.#accepted.attachment();
    return attached && decode(attached);
  }

  get #accepted(): sockets.Socket {
    return this.#handle ?? notOffered("a WebSocket that has not been given to ctx.acceptWebSocket()");
  }
}

Object.assign(WebSocket.prototype, { [Symbol.toStringTag]: "WebSocket", CONNECTING: 0, OPEN, CLOSING, CLOSED });
lack(WebSocket.prototype, "WebSocket", "accept addEventListener removeEventListener onmessage onclose onerror", "use ctx.acceptWebSocket() and webSocketMessage()");
lack(WebSocket.prototype, "WebSocket", "url protocol extensions binaryType");

export class WebSocketPair {
  0: WebSocket;
  1: WebSocket;

  constructor() {
    [this[0], this[1]] = WebSocket.pair();
  }

  *[Symbol.iterator](): Iterator<WebSocket> {
    yield* [this[0], this[1]];
  }
}

export function socketOf(handle: sockets.Socket): WebSocket {
  return viewOf(handle)[1];
}

export function closed(handle: sockets.Socket): WebSocket {
  const [id, socket] = viewOf(handle);
  known.delete(id);
  WebSocket.markClosed(socket);
  return socket;
}

/** The host is asked once, and after that events keep the list true. */
export function openSockets(tag?: string): WebSocket[] {
  if (!knowsAll) known = new Map([...sockets.tagged(null).map(viewOf), ...known].sort(([a], [b]) => Number(a - b)));
  knowsAll = true;
  return [...known.values()].filter((socket) => socket.readyState === OPEN && (tag === undefined || WebSocket.tagsOf(socket).includes(tag)));
}

function viewOf(handle: sockets.Socket): [bigint, WebSocket] {
  const id = handle.id();
  let socket = known.get(id);
  if (socket) handle[Symbol.dispose]();
  else known.set(id, (socket = new WebSocket(MADE_HERE, handle)));
  return [id, socket];
}
