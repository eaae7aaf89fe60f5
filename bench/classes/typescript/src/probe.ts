// The TypeScript version of the benchmarked methods of `Probe` in tests/probe.

import { DurableObject } from "dormouse-sdk";

export class Probe extends DurableObject {
  private hasNotesTable = false;

  get(): number {
    return this.ctx.storage.kv.get<number>("count") ?? 0;
  }

  add(by: number): number {
    const count = this.get() + by;
    this.ctx.storage.kv.put("count", count);
    return count;
  }

  override fetch(): Response {
    const [client, server] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(server);
    return new Response(null, { status: 101, webSocket: client });
  }

  override webSocketMessage(_: WebSocket, message: string | ArrayBuffer): void {
    for (const socket of this.ctx.getWebSockets()) socket.send(message);
  }

  relay(name: string): Promise<number> {
    return this.env.Probe.getByName(name).get();
  }

  insert(body: string): number {
    const { sql } = this.ctx.storage;
    if (!this.hasNotesTable) sql.exec("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, body TEXT)");
    this.hasNotesTable = true;
    return sql.exec<{ id: number }>("INSERT INTO notes (body) VALUES (?) RETURNING id", body).one().id;
  }

  notes(): number {
    return this.ctx.storage.sql.exec<{ count: number }>("SELECT count(*) AS count FROM notes").one().count;
  }
}
