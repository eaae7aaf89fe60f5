import storage, { type Cursor, type Selection } from "dormouse:class/storage@0.1.1";
import { refusable } from "../runtime/errors";
import { decode, encode } from "../values/cbor";
import { decodeUtf8, encodeUtf8 } from "../values/utf8";
import { close, keepFor, lists } from "./cursors";

export interface ListOptions {
  prefix?: string;
  start?: string;
  startAfter?: string;
  end?: string;
  reverse?: boolean;
  limit?: number;
}

/** The object's keys, without promises. */
export class SyncKvStorage {
  get<T = unknown>(key: string): T | undefined {
    const stored = refusable(() => storage.get(asKey(key)));
    return stored ? (decode(stored) as T) : undefined;
  }

  put<T>(key: string, value: T): void {
    put([[asKey(key), encode(value)]]);
  }

  delete(key: string): boolean {
    return deleteMany([key]) > 0;
  }

  /** It reads as it goes, and ends with its turn. */
  list<T = unknown>(options: ListOptions = {}): Iterable<[string, T]> {
    const cursor = refusable(() => storage.Cursor.open(select(options)));
    return keepFor(walk(cursor), cursor) as Iterable<[string, T]>;
  }
}

/** Those that exist, in the order of their keys. */
export function getMany(keys: string[]): Map<string, unknown> {
  const byBytes = new Map(keys.map(asKey).map((key) => [encodeUtf8(key).toHex(), key]));
  const sorted = [...byBytes.keys()].sort().map((bytes) => byBytes.get(bytes) ?? "");
  const stored = refusable(() => storage.getMany(sorted));
  return new Map(stored.flatMap((value, index) => (value ? [[sorted[index], decode(value)] as const] : [])));
}

export function putMany(entries: Array<[string, unknown]>): void {
  put(entries.map(([key, value]) => [asKey(key), encode(value)]));
}

function put(entries: Array<[string, Uint8Array]>): void {
  lists.version++;
  refusable(() => storage.put(entries));
}

export function deleteMany(keys: string[]): number {
  lists.version++;
  return Number(refusable(() => storage.delete(keys.map(asKey))));
}

function asKey(key: unknown): string {
  return String(key).toWellFormed();
}

function select({ prefix = "", start, startAfter, end, reverse, limit }: ListOptions): Selection {
  if (start !== undefined && startAfter !== undefined) throw new TypeError("list() takes `start` or `startAfter`, and not both");
  if (limit !== undefined && !(limit >= 1)) throw new TypeError("the `limit` of list() has to be positive");
  const bound = (key?: string) => (key === undefined ? null : asKey(key));
  return {
    prefix: asKey(prefix),
    start: bound(start),
    startAfter: bound(startAfter),
    end: bound(end),
    reverse: Boolean(reverse),
    limit: limit === undefined ? null : BigInt(Math.floor(Math.min(limit, Number.MAX_SAFE_INTEGER))),
  };
}

function* walk(cursor: Cursor): Generator<[string, unknown]> {
  try {
    for (let used = 0, version = lists.version; ; ) {
      // A loop that writes as it goes would throw away all but the first.
      const most = version === lists.version ? Math.min(16 + 4 * used, 1024) : 1;
      const batch = refusable(() => cursor.next(used, most));
      if (!batch.length) return;
      const view = new DataView(batch.buffer, batch.byteOffset);
      let position = 0;
      const nextPart = () => batch.subarray(position + 4, (position += 4 + view.getUint32(position, true)));
      for (used = 0, version = lists.version; position < batch.length && version === lists.version; used++) {
        yield [decodeUtf8(nextPart()), decode(nextPart())];
      }
    }
  } finally {
    close(cursor);
  }
}
