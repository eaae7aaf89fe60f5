// The classes of `tests/proxy` in TypeScript, plus actions for APIs that exist only in TypeScript.

import { DurableObject } from "dormouse-sdk";

interface Env {
  Proxy: DurableObjectNamespace<Proxy>;
}

export class Proxy extends DurableObject<Env> {
  #callCount = 0;

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env);
    const greeting = ctx.storage.kv.get<string>("greeting");
    if (greeting) for (const socket of ctx.getWebSockets()) socket.send(greeting);
    if (ctx.storage.kv.get("fail") === true) throw new Error("a private detail");
  }

  count_calls(): number {
    return ++this.#callCount;
  }

  optional(a: string, b?: number, c = 3): unknown[] {
    return [a, b, c];
  }

  storeValue(): void {
    this.ctx.storage.kv.put("value", { z: 5n, y: undefined, x: [-0, 2n ** 70n, new Map([["b", 1], ["a", null]])], w: new Date(0) });
  }

  describeValue(key: string): string {
    const describe = (_: string, value: unknown) => {
      if (value instanceof Map) return { map: [...value] };
      return typeof value === "bigint" || value === undefined || Object.is(value, -0) ? `${typeof value} ${value}` : value;
    };
    return JSON.stringify(this.ctx.storage.kv.get(key), describe);
  }

  async fetch(request: Request): Promise<Response> {
    if (!request.url.endsWith("/socket")) return respond(request, this.env);
    const [client, server] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(server, request.headers.get("x-parameter")?.split(" "));
    return new Response(null, { status: 101, webSocket: client });
  }

  webSocketMessage(socket: WebSocket): void {
    socket.send(this.ctx.getTags(socket).join(" "));
  }
}

export default { fetch: respond };

async function respond(request: Request, env: Env): Promise<Response> {
  const parameter = request.headers.get("x-parameter") ?? "";
  switch (request.url.split("/").pop()) {
    case "pass":
      return fetch(new Request(parameter, request));
    case "double-upload":
      return fetch(parameter, { method: "POST", headers: request.headers, body: doubleChunks(request) });
    case "rewrap": {
      const upstream = await fetch(parameter);
      return new Response(upstream.body, upstream);
    }
    case "double": {
      const upstream = await fetch(parameter);
      return new Response(doubleChunks(upstream), upstream);
    }
    case "body-only":
      return new Response((await fetch(parameter)).body);
    case "text":
      return new Response(await (await fetch(parameter)).text().catch(String));
    case "encode":
      return new Response(request.body, { headers: { "content-encoding": parameter } });
    case "encoded-already":
      return new Response(request.body, { headers: { "content-encoding": parameter }, encodeBody: "manual" });
    case "fixed-length":
      return new Response(doubleChunks(request)?.pipeThrough(new FixedLengthStream(Number(parameter))));
    case "head":
      return fetch(parameter, { method: "HEAD" });
    case "stub": {
      const headers = Array.from({ length: Number(parameter) }, (_, index): [string, string] => [`x-item-${index}`, "1"]);
      return new Response(await env.Proxy.getByName("other").fetch("http://a/", { headers }).then(() => "ok", String));
    }
    case "stub-url":
      return new Response(await env.Proxy.getByName("other").fetch(await request.text()).then(() => "ok", String));
    case "fail":
      throw new TypeError("a private detail");
    default: {
      const getLength = (name: string) => request.headers.get(name)?.length ?? 0;
      return new Response(`cookie ${getLength("cookie")} upgrade ${getLength("upgrade")}`, { headers: { etag: '"1"', "x-app": "yes" } });
    }
  }
}

function doubleChunks({ body }: Request | Response): ReadableStream<Uint8Array> | undefined {
  const transform = (chunk: Uint8Array, output: TransformStreamDefaultController<Uint8Array>) =>
    output.enqueue(Uint8Array.from([...chunk].flatMap((byte) => [byte, byte])));
  return body?.pipeThrough(new TransformStream({ transform }));
}
