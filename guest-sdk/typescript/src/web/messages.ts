// `Request`, `Response` and `fetch`.

import * as http from "dormouse:class/http@0.1.1";
import { lack, notOffered, refuseOptions } from "../runtime/errors";
import { perform } from "../runtime/io";
import type { Scope } from "../runtime/jobs";
import { WebSocket } from "../sockets";
import { encodeUtf8 } from "../values/utf8";
import { Body, sourceFrom, sourceFromHost } from "./body";
import { Headers, TOKEN } from "./headers";

const WITHOUT_BODY = [101, 204, 205, 304];
const REDIRECTS = [301, 302, 303, 307, 308];
const FROM_HOST = Symbol();

export class Request extends Body {
  url = "";
  method = "GET";
  headers: Headers;
  redirect = "follow";
  /** The client's request that this one was made from. */
  incoming: Scope["request"];
  #signal: AbortSignal | null | undefined;

  constructor(input: RequestInfo | URL | Request | typeof FROM_HOST, init?: RequestInit | Request | null) {
    super();
    init ??= {};
    const base = input instanceof Request ? input : undefined;
    this.headers = new Headers(init.headers ?? base?.headers);
    if (input === FROM_HOST) return;
    if (!(init instanceof Request)) refuseOptions(init, ["cf", "integrity"]);
    this.url = base?.url ?? new URL(String(input)).href;
    this.method = String(init.method ?? base?.method ?? "GET").toUpperCase();
    if (!TOKEN.test(this.method)) throw new TypeError(`${JSON.stringify(this.method)} is not an HTTP method`);
    this.redirect = init.redirect ?? base?.redirect ?? "follow";
    if (!["follow", "manual", "error"].includes(this.redirect)) throw new TypeError('`redirect` is "follow", "manual" or "error"');
    this.incoming = init instanceof Request ? init.incoming : base?.incoming;
    this.#signal = init instanceof Request ? init.#signal : (init.signal ?? (base && base.#signal));
    const source = init instanceof Request ? init.take() : init.body === undefined ? (base?.take() ?? null) : sourceFrom(init.body, this.headers);
    if (source && isBodiless(this.method)) throw new TypeError(`a ${this.method} request cannot have a body`);
    this.fill(source);
  }

  static fromHost({ method, url, headers, body }: http.Request, incoming: Scope["request"]): Request {
    const request = Object.assign(new Request(FROM_HOST), { method, url, headers: Headers.fromHost(headers), incoming, redirect: "manual" });
    return request.fill(isBodiless(method) ? null : sourceFromHost(body));
  }

  /** That of a client's request never fires. A response's stream is cancelled when the client leaves. */
  get signal(): AbortSignal {
    return (this.#signal ??= new AbortController().signal);
  }

  clone(): Request {
    const { url, method, redirect, incoming } = this;
    const clone = Object.assign(new Request(FROM_HOST, this), { url, method, redirect, incoming });
    clone.#signal = this.#signal;
    return clone.fill(this.copy());
  }

  static send(request: Request): [http.Request, AbortSignal | null | undefined] {
    const { method, url, headers } = request;
    if (!/^https?:/.test(url)) throw new TypeError("the URL of a request begins with http:// or https://");
    request.#signal?.throwIfAborted();
    return [{ method, url, headers: Headers.forHost(headers), body: request.bodyForHost() }, request.#signal];
  }

  get [Symbol.toStringTag](): string {
    return "Request";
  }
}

export class Response extends Body {
  status: number;
  /** HTTP/2 has none, so it does not travel. */
  statusText: string;
  headers: Headers;
  webSocket: WebSocket | null;
  readonly type = "default";
  /** Whether the app has applied the `content-encoding` itself. */
  #isEncoded: boolean;

  constructor(body?: unknown, init?: ResponseInit | Response | null) {
    super();
    init ??= {};
    this.status = Number(init.status ?? 200);
    this.statusText = init.statusText ?? "";
    this.headers = new Headers(init.headers);
    this.#isEncoded = init instanceof Response ? init.#isEncoded : Reflect.get(init, "encodeBody") === "manual";
    this.webSocket = init.webSocket instanceof WebSocket ? init.webSocket : null;
    if (this.webSocket ? this.status !== 101 : !(Number.isInteger(this.status) && this.status >= 200 && this.status <= 599)) {
      throw new RangeError("a response's status is from 200 to 599, or 101 with a `webSocket`");
    }
    if (!WITHOUT_BODY.includes(this.status)) this.fill(sourceFrom(body, this.headers));
    else if (body) throw new TypeError(`a response with the status ${this.status} cannot have a body`);
  }

  static json(value: unknown, init?: ResponseInit): Response {
    const headers = new Headers(init?.headers);
    if (!headers.has("content-type")) headers.append("content-type", "application/json");
    return new Response(JSON.stringify(value), { status: init?.status, statusText: init?.statusText, headers } as unknown as ResponseInit);
  }

  static redirect(url: string | URL, status = 302): Response {
    if (!REDIRECTS.includes(status)) throw new RangeError(`${status} is not the status of a redirect`);
    return new Response(null, { status, headers: { location: new URL(url).href } });
  }

  static fromHost({ status, headers, body }: http.Response, signal?: AbortSignal | null): Response {
    const webSocket = status === 101 ? WebSocket.passedOn() : null;
    const response = Object.assign(new Response(), { status, headers: Headers.fromHost(headers), webSocket });
    if (WITHOUT_BODY.includes(status)) return response;
    const encoding = response.headers.get("content-encoding");
    return response.fill(sourceFromHost(encoding ? http.decode(body, encodeUtf8(encoding)) : body, signal));
  }

  get ok(): boolean {
    return this.status >= 200 && this.status < 300;
  }

  clone(): Response {
    return new Response(null, this).fill(this.copy());
  }

  forHost(): http.Response {
    if (this.webSocket) WebSocket.checkIsClientEnd(this.webSocket);
    const encoding = this.#isEncoded ? null : this.headers.get("content-encoding");
    const body = this.bodyForHost();
    return { status: this.status, headers: Headers.forHost(this.headers), body: encoding ? http.encode(body, encodeUtf8(encoding)) : body };
  }

  get [Symbol.toStringTag](): string {
    return "Response";
  }
}

lack(Request.prototype, "request", "cf", "ctx.caller has the client's address");
lack(Response.prototype, "response", "cf url redirected");
lack(Response, "Response", "error");

export async function exchange(request: Request, begin: (sent: http.Request, section: bigint) => bigint): Promise<Response> {
  const [sent, signal] = Request.send(request);
  const completion = await perform((section) => begin(sent, section), signal);
  return Response.fromHost((completion as { val: http.Response }).val, signal);
}

export async function fetch(input: RequestInfo, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  if (request.headers.has("upgrade")) notOffered("fetch() of a WebSocket");
  const response = await exchange(request, request.redirect === "follow" ? http.fetch : http.fetchOnce);
  if (request.redirect === "error" && REDIRECTS.includes(response.status)) {
    await response.body?.cancel();
    throw new TypeError(`the response is a redirect with the status ${response.status}, and \`redirect\` is "error"`);
  }
  return response;
}

function isBodiless(method: string): boolean {
  return method === "GET" || method === "HEAD";
}
