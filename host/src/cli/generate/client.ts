export interface CallOptions {
  /** The maximum number of retries after transient failures. The default is 4. With 0, no idempotency key is sent. */
  retries?: number;
  /** Set this key to make the call safe to repeat from another process. The default is a random key. */
  idempotencyKey?: string;
  /** Aborts the wait for the reply. A method that has started still runs to completion. */
  signal?: AbortSignal;
}

export interface ClientOptions {
  /** The host's base URL, such as `http://127.0.0.1:8787`. */
  url: string;
  /** A function is called before each request and connection, so it can renew the token. */
  token?: string | (() => string | Promise<string>);
  retries?: number;
  fetch?: typeof fetch;
  /** Replaces the global `WebSocket` implementation. */
  WebSocket?: new (url: string, protocols?: string[]) => WebSocket;
}

export interface SocketOptions {
  protocols?: string[];
  onMessage?: (message: string | ArrayBuffer) => void;
  /** Runs after each connect. Messages that were in transit when the previous connection broke may be lost. */
  onOpen?: () => void;
  onClose?: (code: number, reason: string) => void;
}

/** The error of a failed call. `code` is one of the host's error codes, or `disconnected` if no reply arrived. */
export class CallError<E = unknown> extends Error {
  override readonly name = "CallError";
  readonly code: string;
  /** True only if a retry cannot apply the call twice. */
  readonly retryable: boolean;
  /** The error value that the method returned, if `code` is `method_error`. */
  readonly data: E | undefined;

  constructor({ code, message, retryable, data }: { code: string; message: string; retryable: boolean; data?: E }) {
    super(message);
    this.code = code;
    this.retryable = retryable;
    this.data = data;
  }
}

export type Outcome<T, E> = { ok: true; value: T } | { ok: false; error: E; message: string };

/** A promise of a method's result, which rejects with a `CallError` if the call fails. */
export interface Call<T, E> extends Promise<T> {
  /** Returns the method's own error as a typed value, and throws only for other failures. */
  outcome(): Promise<Outcome<T, E>>;
}

/** The subset of a JSON Schema that locates a value's `bigint` fields and distinguishes its variants. */
export interface Schema {
  isBigInt?: boolean;
  /** A key of `$schemas`. */
  reference?: string;
  types?: string[];
  literals?: unknown[];
  required?: string[];
  properties?: Array<[string, Schema]>;
  tuple?: Schema[];
  /** The schema of the array items or object properties that `tuple` and `properties` do not cover. */
  elements?: Schema;
  variants?: Schema[];
  allOf?: Schema[];
}

const DEFAULT_RETRY_COUNT = 4;
const INITIAL_BACKOFF_MILLIS = 250;
const MAX_BACKOFF_MILLIS = 10_000;

/** A connection that stays open for this long resets the backoff. */
const STABLE_CONNECTION_MILLIS = 10_000;

const MAX_QUEUED_MESSAGES = 1000;
const READY_STATE_OPEN = 1;
const NORMAL_CLOSURE_CODE = 1000;
const ABNORMAL_CLOSURE_CODE = 1006;

/** After these errors a call may or may not have run, so only its idempotency key makes a retry safe. */
const INDETERMINATE_ERROR_CODES = ["disconnected", "node_unavailable", "storage_unavailable"];

function generateRandomHex(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Marks the digits of a `bigint` while they pass through `JSON` as a string. */
const BIGINT_PREFIX = generateRandomHex();

function stringifyJson(value: unknown): string {
  const json = JSON.stringify(value, (_, item: unknown) => (typeof item === "bigint" ? BIGINT_PREFIX + item.toString() : item));
  return json.replace(new RegExp(`"${BIGINT_PREFIX}(-?\\d+)"`, "g"), "$1");
}

/** Parses each integer outside the safe range of `number` as a `bigint`. */
function parseJson(json: string): unknown {
  if (!/\d{16}/.test(json)) return JSON.parse(json);
  const isUnsafeInteger = (token: string) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token));
  const normalizedJson = json.replace(/\\["\\]/g, (escape) => (escape === '\\"' ? "\\u0022" : "\\u005c"));
  const markedJson = normalizedJson.replace(/"[^"]*"|-?\d[\d.eE+-]*/g, (token) =>
    isUnsafeInteger(token) ? `"${BIGINT_PREFIX}${token}"` : token,
  );
  return JSON.parse(markedJson, (_, item: unknown) =>
    typeof item === "string" && item.startsWith(BIGINT_PREFIX) ? BigInt(item.slice(BIGINT_PREFIX.length)) : item,
  );
}

function getJsonTypes(value: unknown): string[] {
  if (value === null) return ["null"];
  if (typeof value === "bigint" || Number.isInteger(value)) return ["integer", "number"];
  return [Array.isArray(value) ? "array" : typeof value];
}

function isTransientError(error: unknown): boolean {
  return error instanceof CallError && (error.retryable || INDETERMINATE_ERROR_CODES.includes(error.code));
}

function computeBackoffMillis(failureCount: number): number {
  const jitterFactor = 0.5 + Math.random() / 2;
  return Math.min(INITIAL_BACKOFF_MILLIS * 2 ** failureCount, MAX_BACKOFF_MILLIS) * jitterFactor;
}

/** Resolves early if `signal` aborts. */
function sleep(millis: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const finishSleep = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finishSleep);
      resolve();
    };
    const timer = setTimeout(finishSleep, millis);
    signal?.addEventListener("abort", finishSleep);
  });
}

/** A WebSocket that reconnects until either side closes it with code 1000. */
export class Socket {
  private currentSocket: WebSocket | undefined;
  private readonly queuedMessages: Array<string | ArrayBuffer> = [];
  private readonly closeController = new AbortController();

  constructor(connect: () => Promise<WebSocket>, options: SocketOptions) {
    void this.runReconnectLoop(connect, options);
  }

  /** While the socket is disconnected, up to 1,000 messages are queued. */
  send(message: string | ArrayBuffer): void {
    if (this.closeController.signal.aborted) throw new Error("the socket is closed");
    if (this.currentSocket?.readyState === READY_STATE_OPEN) return this.currentSocket.send(message);
    if (this.queuedMessages.length >= MAX_QUEUED_MESSAGES) {
      throw new Error(`the socket is not connected, and ${MAX_QUEUED_MESSAGES} messages are already queued`);
    }
    this.queuedMessages.push(message);
  }

  close(): void {
    this.closeController.abort();
    this.currentSocket?.close(NORMAL_CLOSURE_CODE);
  }

  private async runReconnectLoop(connect: () => Promise<WebSocket>, options: SocketOptions): Promise<void> {
    for (let failureCount = 0; !this.closeController.signal.aborted; failureCount++) {
      const startTime = Date.now();
      const [code, reason] = await connect().then(
        (socket) => this.runUntilClosed(socket, options),
        (cause: unknown) => [ABNORMAL_CLOSURE_CODE, String(cause)] as const,
      );
      if (code === NORMAL_CLOSURE_CODE) this.closeController.abort();
      options.onClose?.(code, reason);
      if (Date.now() - startTime > STABLE_CONNECTION_MILLIS) failureCount = 0;
      if (!this.closeController.signal.aborted) await sleep(computeBackoffMillis(failureCount), this.closeController.signal);
    }
  }

  /** Resolves with the close code and reason of `socket`. */
  private runUntilClosed(socket: WebSocket, { onOpen, onMessage }: SocketOptions): Promise<readonly [number, string]> {
    return new Promise((resolve) => {
      this.currentSocket = socket;
      socket.binaryType = "arraybuffer";
      socket.onopen = () => {
        onOpen?.();
        for (const message of this.queuedMessages.splice(0)) socket.send(message);
      };
      socket.onmessage = ({ data }: { data: string | ArrayBuffer }) => onMessage?.(data);
      socket.onclose = ({ code, reason }) => resolve([code, reason]);
      // Some runtimes emit no close event after a failed connect.
      socket.onerror = (event) => resolve([ABNORMAL_CLOSURE_CODE, (event as { message?: string }).message ?? ""]);
      if (this.closeController.signal.aborted) socket.close(NORMAL_CLOSURE_CODE);
    });
  }
}

export class Connection {
  protected readonly $schemas: Record<string, Schema> = {};
  private readonly $options: ClientOptions;

  constructor(options: ClientOptions) {
    this.$options = { ...options, url: options.url.replace(/\/+$/, "") };
  }

  /** Sends `request` to `path` on the host, with the client's token. */
  async $fetch(path: string, request: RequestInit = {}): Promise<Response> {
    const sendRequest = await this.$prepareRequest(path, request);
    return sendRequest();
  }

  /** Opens a WebSocket to `path` on the host. The client's token must be a signed token. */
  $socket(path: string, options: SocketOptions = {}): Socket {
    const WebSocketClass = this.$options.WebSocket ?? WebSocket;
    return new Socket(async () => {
      const url = new URL(this.$options.url.replace(/^http/, "ws") + path);
      const token = await this.$getToken();
      if (token) url.searchParams.set("access_token", token);
      return new WebSocketClass(url.href, options.protocols);
    }, options);
  }

  async $call(path: string, callArguments: unknown[], resultSchema: Schema, errorSchema: Schema, options: CallOptions): Promise<unknown> {
    const { retries = this.$options.retries ?? DEFAULT_RETRY_COUNT, signal = null } = options;
    const idempotencyKey = options.idempotencyKey ?? (retries > 0 ? generateRandomHex() : undefined);
    const headers = idempotencyKey ? [["idempotency-key", idempotencyKey]] : [];
    const request = { method: "POST", body: stringifyJson(callArguments), headers, signal };
    for (let failureCount = 0; ; failureCount++) {
      try {
        return this.$reviveBigInts(await this.$attemptCall(path, request as RequestInit, errorSchema), resultSchema);
      } catch (error) {
        signal?.throwIfAborted();
        if (failureCount >= retries || !isTransientError(error)) throw error;
        await sleep(computeBackoffMillis(failureCount), options.signal);
      }
    }
  }

  /** Separate from sending, so that an error of the `token` function is not retried as a network error. */
  private async $prepareRequest(path: string, request: RequestInit): Promise<() => Promise<Response>> {
    const headers = new Headers(request.headers);
    const token = await this.$getToken();
    const fetchFunction = this.$options.fetch ?? fetch;
    if (token) headers.set("authorization", `Bearer ${token}`);
    return () => fetchFunction(this.$options.url + path, { ...request, headers });
  }

  private async $attemptCall(path: string, request: RequestInit, errorSchema: Schema): Promise<unknown> {
    const throwDisconnected = (cause: unknown): never => {
      throw new CallError({ code: "disconnected", message: `no reply arrived from the host: ${String(cause)}`, retryable: false });
    };
    const sendRequest = await this.$prepareRequest(path, request);
    const response = await sendRequest().catch(throwDisconnected);
    const json = await response.text().catch(throwDisconnected);
    if (response.ok) return parseJson(json);
    if (!json.startsWith('{"error":{"code"')) throwDisconnected(`status ${response.status}`);
    const { error } = parseJson(json) as { error: CallError };
    const data = error.code === "method_error" ? this.$reviveBigInts(error.data, errorSchema) : error.data;
    throw new CallError({ ...error, data });
  }

  private async $getToken(): Promise<string | undefined> {
    const { token } = this.$options;
    return typeof token === "function" ? token() : token;
  }

  /** Converts each integer in `value` that `schema` declares as a `bigint`. */
  private $reviveBigInts(value: unknown, schema: Schema | undefined): unknown {
    if (!schema) return value;
    if (schema.isBigInt && Number.isInteger(value)) return BigInt(value as number);
    const referencedSchema = schema.reference ? this.$schemas[schema.reference] : undefined;
    const variant = schema.variants?.find((candidate) => this.$matchesSchema(value, candidate));
    for (const subschema of [referencedSchema, variant, ...(schema.allOf ?? [])]) {
      value = this.$reviveBigInts(value, subschema);
    }
    if (Array.isArray(value)) {
      return value.map((item: unknown, index) => this.$reviveBigInts(item, schema.tuple?.[index] ?? schema.elements));
    }
    if (typeof value !== "object" || value === null) return value;
    const propertySchemas = new Map([...(variant?.properties ?? []), ...(schema.properties ?? [])]);
    return Object.fromEntries(
      Object.entries(value).map(([key, item]) => [key, this.$reviveBigInts(item, propertySchemas.get(key) ?? schema.elements)]),
    );
  }

  private $matchesSchema(value: unknown, schema: Schema): boolean {
    const { reference, types, literals, required, properties, tuple, elements, variants, allOf } = schema;
    const isContainer = typeof value === "object" && value !== null;
    const fields = new Map(isContainer ? Object.entries(value) : []);
    const propertySchemas = new Map(properties);
    const defaultSchema = variants ? {} : (elements ?? {});
    return (
      (!reference || this.$matchesSchema(value, this.$schemas[reference] ?? {})) &&
      (!types || getJsonTypes(value).some((type) => types.includes(type))) &&
      (!literals || literals.includes(value)) &&
      (!variants || variants.some((variant) => this.$matchesSchema(value, variant))) &&
      (allOf ?? []).every((subschema) => this.$matchesSchema(value, subschema)) &&
      (!tuple || !Array.isArray(value) || tuple.length === value.length) &&
      (!isContainer || (required ?? []).every((key) => fields.has(key))) &&
      [...fields].every(([key, item]) => this.$matchesSchema(item, propertySchemas.get(key) ?? tuple?.[Number(key)] ?? defaultSchema))
    );
  }
}

export abstract class $Stub {
  protected abstract readonly $class: string;
  protected readonly $connection: Connection;
  readonly $name: string;

  constructor(connection: Connection, name: string) {
    if (name === "." || name === "..") throw new Error(`the name "${name}" is not a valid URL path segment`);
    this.$connection = connection;
    this.$name = name;
  }

  protected $checkSafeInteger<T>(integer: T): T {
    const isUnsafe = typeof integer === "number" && Math.abs(integer) > Number.MAX_SAFE_INTEGER;
    if (isUnsafe) throw new RangeError(`${integer} is outside the safe integer range of a number; pass a bigint`);
    return integer;
  }

  protected $buildPath(endpoint: string, suffix: string): string {
    return `/${endpoint}/${encodeURIComponent(this.$class)}/${encodeURIComponent(this.$name)}/${suffix.replace(/^\//, "")}`;
  }

  protected $call<T, E>(method: string, callArguments: unknown[], resultSchema: Schema, errorSchema: Schema, options: CallOptions = {}): Call<T, E> {
    const reply = this.$connection.$call(this.$buildPath("call", method), callArguments, resultSchema, errorSchema, options) as Promise<T>;
    const outcome = async (): Promise<Outcome<T, E>> => {
      try {
        return { ok: true, value: await reply };
      } catch (error) {
        if (!(error instanceof CallError) || error.code !== "method_error") throw error;
        return { ok: false, error: error.data as E, message: error.message };
      }
    };
    return Object.assign(reply, { outcome });
  }
}

export abstract class $FetchStub extends $Stub {
  /** Sends `request` to the object's fetch handler. */
  $fetch(path = "/", request: RequestInit = {}): Promise<Response> {
    return this.$connection.$fetch(this.$buildPath("fetch", path), request);
  }

  /** Opens a WebSocket to the object's fetch handler. */
  $socket(path = "/", options: SocketOptions = {}): Socket {
    return this.$connection.$socket(this.$buildPath("fetch", path), options);
  }
}
