import alarm from "dormouse:class/alarm@0.1.1";
import { pipe, Writer } from "dormouse:class/http@0.1.1";
import { abort } from "dormouse:class/object@0.1.1";
import storage from "dormouse:class/storage@0.1.1";
import { lack, refusable } from "../runtime/errors";
import { perform } from "../runtime/io";
import { exclusively } from "../runtime/sections";
import { forgetCursors, lists } from "./cursors";
import { deleteMany, getMany, putMany, SyncKvStorage, type ListOptions } from "./keys";
import { SqlStorage } from "./sql";

/** Accepted for Durable Objects code. Reads never let other events in, and writes always hold back outputs. */
export interface StorageOptions {
  allowConcurrency?: boolean;
  allowUnconfirmed?: boolean;
  noCache?: boolean;
}

const kv = new SyncKvStorage();
let openTransactions = 0;

/** Each promise is settled when it is returned, so awaiting it stays inside the turn. */
class Operations {
  get<T = unknown>(key: string, options?: StorageOptions): Promise<T | undefined>;
  get<T = unknown>(keys: string[], options?: StorageOptions): Promise<Map<string, T>>;
  get(key: string | string[]): Promise<unknown> {
    return this.attempt(() => (Array.isArray(key) ? getMany(key) : kv.get(key)));
  }

  put<T>(key: string, value: T, options?: StorageOptions): Promise<void>;
  put<T>(entries: Record<string, T>, options?: StorageOptions): Promise<void>;
  put(key: string | object, value?: unknown): Promise<void> {
    return this.attempt(() => {
      if (key instanceof Map) throw new TypeError("put() takes its entries as an object, and not as a Map");
      if (typeof key === "object") return putMany(Object.entries(key).filter(([, item]) => item !== undefined));
      if (value === undefined) throw new TypeError("put() was given undefined as its value");
      kv.put(key, value);
    });
  }

  delete(key: string, options?: StorageOptions): Promise<boolean>;
  delete(keys: string[], options?: StorageOptions): Promise<number>;
  delete(key: string | string[]): Promise<boolean | number> {
    return this.attempt(() => (Array.isArray(key) ? deleteMany(key) : kv.delete(key)));
  }

  list<T = unknown>(options?: ListOptions & StorageOptions): Promise<Map<string, T>> {
    return this.attempt(() => new Map(kv.list<T>(options)));
  }

  getAlarm(options?: StorageOptions): Promise<number | null>;
  getAlarm(): Promise<number | null> {
    return this.attempt(() => {
      const time = alarm.get();
      return time === null ? null : Number(time);
    });
  }

  setAlarm(time: number | Date, options?: StorageOptions): Promise<void>;
  setAlarm(time: number | Date): Promise<void> {
    return this.attempt(() => {
      const due = new Date(Number(time)).getTime();
      if (!(due > 0)) throw new TypeError("setAlarm() needs a date, or a positive number of milliseconds since 1970");
      refusable(() => alarm.set({ tag: "at", val: BigInt(Math.max(due, Date.now())) }));
    });
  }

  deleteAlarm(options?: StorageOptions): Promise<void>;
  deleteAlarm(): Promise<void> {
    return this.attempt(() => alarm.delete());
  }

  protected attempt<T>(work: () => T): Promise<T> {
    try {
      return Promise.resolve(work());
    } catch (error) {
      return Promise.reject(error);
    }
  }
}

export class DurableObjectTransaction extends Operations {
  /** @internal */
  state: "open" | "rolled back" | "ended" = "open";

  /** Undoes the transaction when its function returns. */
  rollback(): void {
    if (this.state === "ended") throw new Error("the transaction has ended");
    this.state = "rolled back";
  }

  protected override attempt<T>(work: () => T): Promise<T> {
    return this.state === "open" ? super.attempt(work) : Promise.reject(new Error(`the transaction has ${this.state}`));
  }
}

export class DurableObjectStorage extends Operations {
  readonly kv = kv;
  readonly sql = new SqlStorage();

  /** Removes every key, the SQL database and the alarm. */
  deleteAll(options?: StorageOptions): Promise<void>;
  deleteAll(): Promise<void> {
    lists.version++;
    return this.attempt(() => storage.deleteAll());
  }

  /** Undoes the writes of `work` if it throws. */
  transactionSync<T>(work: () => T): T {
    refusable(() => storage.begin());
    let result;
    try {
      result = work();
    } catch (error) {
      undo();
      throw error;
    }
    storage.commit();
    return result;
  }

  /** As `transactionSync`, for a function that awaits storage and nothing else. */
  transaction<T>(work: (transaction: DurableObjectTransaction) => Promise<T>): Promise<T> {
    return exclusively(async () => {
      const transaction = new DurableObjectTransaction();
      refusable(() => storage.begin());
      openTransactions++;
      try {
        return await work(transaction);
      } catch (error) {
        transaction.rollback();
        throw error;
      } finally {
        if (transaction.state === "open") storage.commit();
        else undo();
        transaction.state = "ended";
        openTransactions--;
      }
    });
  }

  /** Waits until the writes so far are on disk. Other events may run meanwhile. */
  async sync(): Promise<void> {
    if (openTransactions) throw new Error("sync() cannot be called in a transaction");
    // The end of a body is an output, so it passes the gate.
    const [writer, reader] = pipe();
    Writer.finish(writer);
    await perform((section) => reader.read(section));
    reader[Symbol.dispose]();
  }
}

lack(DurableObjectStorage.prototype, "storage", "getCurrentBookmark getBookmarkForTime onNextSessionRestoreBookmark waitForBookmark", "use `dormouse backup`");

function undo(): void {
  lists.version++;
  storage.rollback();
}

export function endStorageTurn(): void {
  forgetCursors();
  if (openTransactions) abort("a function given to storage.transaction() awaited something other than storage");
}
