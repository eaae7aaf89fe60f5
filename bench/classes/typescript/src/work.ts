// The TypeScript version of ../../rust/src/lib.rs.

import { DurableObject } from "dormouse-sdk";

const ROW_TEXT = "A line of about a hundred bytes, such as a message in a chat or the title and author of a document.";
const VALUE_KEY_COUNT = 16;
const VALUE_PREFIX_LENGTH = 8;
const DOCUMENTS_PER_TERM = 10;
const RESPONSE_CHUNK_BYTES = 64 << 10;
const FILL_BYTE = "x".charCodeAt(0);
const ALARM_DELAY_MS = 3_600_000;
const INDEX_STRIDE = 7919;

export class Work extends DurableObject {
  private text = "";
  private callCount = 0;
  private hasRowsTable = false;

  get(): number {
    return this.ctx.storage.kv.get<number>("count") ?? 0;
  }

  add(): number {
    const count = this.get() + 1;
    this.ctx.storage.kv.put("count", count);
    return count;
  }

  put_value(bytes: number): number {
    const textLength = bytes - VALUE_PREFIX_LENGTH;
    if (this.text.length !== textLength) this.text = "x".repeat(textLength);
    const count = this.add();
    this.ctx.storage.kv.put(`value${count % VALUE_KEY_COUNT}`, `${count}`.padStart(VALUE_PREFIX_LENGTH, "0") + this.text);
    return count;
  }

  put_values(bytes: number): number {
    let count = 0;
    for (let index = 0; index < VALUE_KEY_COUNT; index++) count = this.put_value(bytes);
    return count;
  }

  get_value(): number | undefined {
    return this.ctx.storage.kv.get<string>(`value${this.nextIndex(VALUE_KEY_COUNT)}`)?.length;
  }

  async put_batch(keys: number): Promise<number> {
    const count = this.add();
    await this.ctx.storage.put(Object.fromEntries(Array.from({ length: keys }, (_, key) => [`batch${key}`, count])));
    return count;
  }

  put_keys(keys: number): number {
    const count = this.add();
    for (let key = 0; key < keys; key++) this.ctx.storage.kv.put(`key${count}/${key}`, 1);
    return count;
  }

  list(): number {
    let sum = 0;
    for (const [, value] of this.ctx.storage.kv.list<number>({ prefix: "key" })) sum += value;
    return sum;
  }

  insert_rows(rows: number): number {
    const { sql } = this.ctx.storage;
    if (!this.hasRowsTable) sql.exec("CREATE TABLE IF NOT EXISTS rows (id INTEGER PRIMARY KEY, body TEXT)");
    this.hasRowsTable = true;
    for (let row = 0; row < rows; row++) sql.exec("INSERT INTO rows (body) VALUES (?)", ROW_TEXT);
    return this.add();
  }

  read_row(rows: number): number {
    const id = this.nextIndex(rows) + 1;
    return this.ctx.storage.sql.exec<{ body: string }>("SELECT body FROM rows WHERE id = ?", id).one().body.length;
  }

  scan(): number {
    let count = 0;
    for (const [, body] of this.ctx.storage.sql.exec("SELECT id, body FROM rows").raw<[number, string]>()) {
      if (body.length === ROW_TEXT.length) count++;
    }
    return count;
  }

  index(documents: number): number {
    const { sql } = this.ctx.storage;
    sql.exec("CREATE VIRTUAL TABLE documents USING fts5(body)");
    for (let index = 0; index < documents; index++) {
      sql.exec("INSERT INTO documents VALUES (?)", `word${Math.floor(index / DOCUMENTS_PER_TERM)} ${ROW_TEXT}`);
    }
    return this.add();
  }

  search(documents: number): number {
    const term = `word${this.nextIndex(documents / DOCUMENTS_PER_TERM)}`;
    return this.ctx.storage.sql.exec("SELECT body FROM documents(?) ORDER BY rank", term).toArray().length;
  }

  echo(text: string): string {
    return text;
  }

  async set_alarm(): Promise<number> {
    await this.ctx.storage.setAlarm(Date.now() + ALARM_DELAY_MS);
    return this.add();
  }

  override alarm(): void {}

  override async fetch(request: Request): Promise<Response> {
    let remainingBytes = Number(request.url.split("/").at(-1));
    let receivedBytes = 0;
    for await (const chunk of request.body ?? []) receivedBytes += chunk.length;
    if (!remainingBytes) return new Response(`${receivedBytes}`);
    const chunk = new Uint8Array(RESPONSE_CHUNK_BYTES).fill(FILL_BYTE);
    const pull = (controller: ReadableStreamDefaultController) => {
      controller.enqueue(chunk.subarray(0, remainingBytes));
      remainingBytes -= chunk.length;
      if (remainingBytes <= 0) controller.close();
    };
    return new Response(new ReadableStream({ pull }));
  }

  private nextIndex(count: number): number {
    return (++this.callCount * INDEX_STRIDE) % count;
  }
}
