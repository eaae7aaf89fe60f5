// eslint-disable-next-line @typescript-eslint/triple-slash-reference
/// <reference path="./runtime/host.d.ts" />

import type { Caller } from "./caller";
import type * as namespace from "./namespace";
import type * as state from "./state";
import type * as storage from "./storage/index";
import type * as keys from "./storage/keys";
import type * as sql from "./storage/sql";

export type { Caller } from "./caller";
export { env } from "./env";
export { HostError } from "./runtime/errors";

/** The base of a class. Its public methods can be called by name. */
export abstract class DurableObject<Environment = Env> {
  /** Steps of SQL that each object runs once, in order, before its first event. */
  static migrations?: string[];

  constructor(
    protected ctx: DurableObjectState,
    protected env: Environment,
  ) {}

  /** If it throws, it is tried again. */
  alarm?(run?: AlarmInvocationInfo): void | Promise<void>;
  fetch?(request: Request): Response | Promise<Response>;
  webSocketMessage?(socket: WebSocket, message: string | ArrayBuffer): void | Promise<void>;
  webSocketClose?(socket: WebSocket, code: number, reason: string, wasClean: boolean): void | Promise<void>;
}

// The names that Durable Objects code takes for granted.
declare global {
  /** An app adds its classes, variables and secrets to this. */
  // eslint-disable-next-line @typescript-eslint/no-empty-object-type
  interface Env {}

  type DurableObjectState = state.DurableObjectState;
  type ExecutionContext = state.ExecutionContext;
  type DurableObjectId = namespace.DurableObjectId;
  type DurableObjectNamespace<T = unknown> = namespace.DurableObjectNamespace<T>;
  type DurableObjectStub<T = unknown> = namespace.DurableObjectStub<T>;
  type DurableObjectStorage = storage.DurableObjectStorage;
  type DurableObjectTransaction = storage.DurableObjectTransaction;
  type DurableObjectListOptions = keys.ListOptions;
  type SyncKvStorage = keys.SyncKvStorage;
  type SqlStorage = sql.SqlStorage;
  type SqlStorageCursor<T> = sql.SqlStorageCursor<T>;
  type SqlStorageValue = sql.SqlStorageValue;

  interface AlarmInvocationInfo {
    scheduledTime: number;
    retryCount: number;
    isRetry: boolean;
  }

  interface ExportedHandler<Environment = Env> {
    fetch(request: Request, env: Environment, ctx: ExecutionContext): Response | Promise<Response>;
  }

  interface WebSocket {
    /** Who opened it. */
    readonly caller: Caller;
    /** Keeps a value with the socket, also while the object sleeps. */
    serializeAttachment(value: unknown): void;
    // eslint-disable-next-line @typescript-eslint/no-explicit-any
    deserializeAttachment(): any;
  }

  interface Body {
    json<T>(): Promise<T>;
  }

  interface ResponseInit {
    webSocket?: WebSocket | null;
    encodeBody?: "automatic" | "manual";
  }

  interface Response {
    readonly webSocket: WebSocket | null;
  }

  const FixedLengthStream: new (length: number | bigint) => TransformStream<Uint8Array, Uint8Array>;
  const WebSocketPair: new () => { 0: WebSocket; 1: WebSocket };
  const WebSocketRequestResponsePair: typeof state.WebSocketRequestResponsePair;

  interface Scheduler {
    wait(milliseconds: number, options?: { signal?: AbortSignal }): Promise<void>;
  }
}
