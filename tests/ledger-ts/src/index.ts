// Stores one of every kind of value. The first release builds this too, so it uses only that release's API.
import { DurableObject } from "dormouse-sdk";

interface Env {
  Diary: DurableObjectNamespace<Diary>;
  LEDGERS: DurableObjectNamespace<{ record(note: string): number }>;
}

const HOUR = 3_600_000;

function describeValue(value: unknown): unknown {
  if (typeof value !== "object" || value === null) return `${typeof value} ${String(value)}`;
  if (value instanceof Date) return `Date ${value.toISOString()}`;
  if (value instanceof RegExp || value instanceof Error) return String(value);
  const items = Symbol.iterator in value ? [...(value as Iterable<unknown>)] : Object.entries(value);
  return [value.constructor.name, ...items.map(describeValue)];
}

export class Diary extends DurableObject<Env> {
  static migrations = ["CREATE TABLE entries (id INTEGER PRIMARY KEY, note TEXT)"];

  async fill(): Promise<void> {
    await this.ctx.storage.put({
      plain: { text: "é", fraction: 0.5, missing: undefined, list: [null, true] },
      typed: [5n, new Date(86_400_000), new Map([[1, "one"]]), new Set(["a"]), /a+/g, new RangeError("far")],
      binary: [new Uint8Array([0, 255]), new Float64Array([1.5])],
    });
    const child = this.env.Diary.newUniqueId();
    await this.ctx.storage.put("child", child.toString());
    await this.env.Diary.get(child).record("from the parent");
    this.record("first");
  }

  /** Returns the number of entries. */
  record(note: string): number {
    this.ctx.storage.sql.exec("INSERT INTO entries (note) VALUES (?)", note);
    return this.listEntries().length;
  }

  listEntries(): string[] {
    return this.ctx.storage.sql.exec("SELECT note FROM entries ORDER BY id").toArray().map((row) => String(row.note));
  }

  async read(): Promise<unknown> {
    const child = await this.ctx.storage.get<string>("child");
    return {
      values: describeValue(await this.ctx.storage.list()),
      entries: this.listEntries(),
      childEntries: child && (await this.env.Diary.get(this.env.Diary.idFromString(child)).listEntries()),
      alarm: await this.ctx.storage.getAlarm(),
    };
  }

  async setTimers(): Promise<void> {
    await this.ctx.storage.setAlarm(Date.now() + HOUR);
  }

  alarm(): void {
    this.record("alarm");
    this.ctx.send(this.env.LEDGERS.getByName("from-diary"), "record", "sent by the alarm");
  }
}
