import * as sql from "dormouse:class/sql@0.1.1";
import { lack, refusable } from "../runtime/errors";
import { kindOf } from "../values/cbor";
import { append, collect, extend, output } from "../values/output";
import { asBytes, decodeUtf8, encodeUtf8 } from "../values/utf8";
import { close, keepFor } from "./cursors";

/** An integer is a `bigint` only if a double would change it. */
export type SqlStorageValue = string | number | bigint | ArrayBuffer | null;

const [NULL, INTEGER, REAL, TEXT, BLOB] = [0, 1, 2, 3, 4];

/** Few at first, since most queries want one row. */
const [FIRST_ROWS, MOST_ROWS] = [16, 256];

export class SqlStorage {
  /** Runs statements. The last takes the bindings and gives the rows. */
  exec<T extends Record<string, SqlStorageValue> = Record<string, SqlStorageValue>>(query: string, ...bindings: unknown[]): SqlStorageCursor<T> {
    const parameters = collect(writeAll, bindings);
    return new SqlStorageCursor(refusable(() => sql.run(String(query).toWellFormed(), parameters, FIRST_ROWS)));
  }

  /** In bytes. */
  get databaseSize(): number {
    return Number(sql.size());
  }
}

/** It reads as it goes, and ends with its turn. */
export class SqlStorageCursor<T> implements IterableIterator<T> {
  readonly columnNames: string[];
  /** The rows that the statements inserted, updated or deleted, apart from by triggers and foreign keys. */
  readonly rowsWritten: number;
  #values: SqlStorageValue[];
  #position: number;
  #rest: sql.Cursor | null;
  #batch = FIRST_ROWS;

  constructor({ columns, rows, changed, rest }: sql.Answer) {
    this.#values = read(rows);
    this.#position = columns;
    this.#rest = rest;
    this.columnNames = this.#values.slice(0, columns) as string[];
    this.rowsWritten = Number(changed);
    if (rest) keepFor(this, rest);
  }

  next(): IteratorResult<T, undefined> {
    const value = this.#nextObject();
    return value ? { done: false, value } : { done: true, value: undefined };
  }

  [Symbol.iterator](): this {
    return this;
  }

  toArray(): T[] {
    const rows = [];
    for (let row; (row = this.#nextObject()); ) rows.push(row);
    return rows;
  }

  /** Throws unless there is exactly one row. */
  one(): T {
    const row = this.#nextObject();
    if (!row) throw new Error("the query had to give one row, and gave none");
    if (this.#hasRow()) throw new Error("the query had to give one row, and gave more");
    return row;
  }

  /** The rows that are left, as arrays. */
  *raw<Row extends SqlStorageValue[] = SqlStorageValue[]>(): IteratorObject<Row, undefined> {
    while (this.#hasRow()) yield this.#values.slice(this.#position, (this.#position += this.columnNames.length)) as Row;
  }

  #nextObject(): T | undefined {
    if (!this.#hasRow()) return undefined;
    const row: Record<string, SqlStorageValue> = {};
    const names = this.columnNames;
    for (let index = 0; index < names.length; index++) row[names[index]] = this.#values[this.#position + index];
    this.#position += names.length;
    return row as T;
  }

  #hasRow(): boolean {
    for (let rest; this.#position === this.#values.length && (rest = this.#rest); ) {
      const [rows, hasMore] = refusable(rest.next.bind(rest, (this.#batch = Math.min(2 * this.#batch, MOST_ROWS))));
      [this.#values, this.#position] = [read(rows), 0];
      if (hasMore) continue;
      close(rest);
      this.#rest = null;
    }
    return this.#position < this.#values.length;
  }
}

lack(SqlStorage.prototype, "sql", "prepare ingest", "`exec` keeps its statements prepared");
lack(SqlStorageCursor.prototype, "cursor", "rowsRead");

function writeAll(values: unknown[]): void {
  values.forEach(write);
}

/** A number is bound as a real, as on Durable Objects, so that `? / 2` means the same. */
function write(value: unknown): void {
  if (value === null || value === undefined) return void begin(NULL, 0);
  if (typeof value === "number" || typeof value === "bigint") {
    const start = begin(typeof value === "number" ? REAL : INTEGER, 8);
    if (typeof value === "number") return output.view.setFloat64(start, value, true);
    if (value !== BigInt.asIntN(64, value)) throw new RangeError(`${value} does not fit the 64 bits of an SQL integer`);
    return output.view.setBigInt64(start, value, true);
  }
  const isText = typeof value === "string" || typeof value === "boolean";
  const bytes = isText ? encodeUtf8(String(value)) : asBytes(value);
  if (!bytes) throw new TypeError(`a ${kindOf(value)} cannot be bound in SQL; bind text, a number, bytes or null`);
  const start = begin(isText ? TEXT : BLOB, 4);
  output.view.setUint32(start, bytes.length, true);
  append(bytes);
}

/** Returns where the `length` bytes after the tag go. */
function begin(tag: number, length: number): number {
  const start = extend(1 + length);
  output.bytes[start] = tag;
  return start + 1;
}

function read(bytes: Uint8Array): SqlStorageValue[] {
  const values: SqlStorageValue[] = [];
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  for (let position = 0; position < bytes.length; ) {
    const tag = bytes[position++];
    if (tag === NULL) {
      values.push(null);
    } else if (tag === INTEGER || tag === REAL) {
      const number = tag === REAL ? view.getFloat64(position, true) : view.getInt32(position + 4, true) * 2 ** 32 + view.getUint32(position, true);
      values.push(tag === REAL || Number.isSafeInteger(number) ? number : view.getBigInt64(position, true));
      position += 8;
    } else {
      const start = position + 4;
      position = start + view.getUint32(position, true);
      values.push(tag === TEXT ? decodeUtf8(bytes.subarray(start, position)) : bytes.slice(start, position).buffer);
    }
  }
  return values;
}
