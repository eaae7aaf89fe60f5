import { DurableObject } from "dormouse-sdk";

const LIFETIME_MS = 30 * 24 * 60 * 60 * 1000;

interface Env {
  ROOMS: DurableObjectNamespace<ChatRoom>;
}

/** A room that is deleted 30 days after the last join. */
export class ChatRoom extends DurableObject<Env> {
  /** Adds a member and returns all members of the room. */
  async join(user: string): Promise<string[]> {
    const members = (await this.ctx.storage.get<string[]>("members")) ?? [];
    if (!members.includes(user)) {
      members.push(user);
      await this.ctx.storage.put("members", members);
      await this.ctx.storage.setAlarm(Date.now() + LIFETIME_MS);
    }
    return members;
  }

  override async alarm(): Promise<void> {
    await this.ctx.storage.deleteAll();
  }

  override async fetch(request: Request): Promise<Response> {
    const user = new URL(request.url).searchParams.get("user") ?? "guest";
    const [client, server] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(server);
    server.serializeAttachment(user);
    server.send(JSON.stringify({ members: await this.join(user) }));
    return new Response(null, { status: 101, webSocket: client });
  }

  override webSocketMessage(sender: WebSocket, text: string | ArrayBuffer): void {
    if (typeof text !== "string") return sender.close(1003, "only text messages are supported");
    const line = JSON.stringify({ user: sender.deserializeAttachment(), text });
    for (const socket of this.ctx.getWebSockets()) socket.send(line);
  }
}

/** Forwards a WebSocket upgrade for /rooms/NAME?user=USER to the object NAME. */
export default {
  fetch(request, env) {
    const room = new URL(request.url).pathname.split("/")[2];
    if (!room || request.headers.get("upgrade")?.toLowerCase() !== "websocket") {
      return new Response("Open a WebSocket to /rooms/NAME?user=USER", { status: 426 });
    }
    return env.ROOMS.getByName(room).fetch(request);
  },
} satisfies ExportedHandler<Env>;
