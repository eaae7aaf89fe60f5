// What requests and responses share. A body becomes a stream only if the app asks for one.

import * as http from "dormouse:class/http@0.1.1";
import { TransformStream } from "web-streams-polyfill";
import { HostError, lack } from "../runtime/errors";
import { perform, start, stop } from "../runtime/io";
import { asBytes, decodeUtf8, encodeUtf8, joinBytes, ownBuffer } from "../values/utf8";
import type { Headers } from "./headers";

/** The most that is read whole, so that a small compressed body cannot use up the object's memory. */
const MAX_WHOLE_BYTES = 32 << 20;

/** What each `body` stream reads from. While it is untouched, the host can pass that on by itself. */
const origins = new WeakMap<ReadableStream, Arriving>();

/** A body that the host is receiving. */
class Arriving {
  constructor(
    readonly reader: http.Reader,
    readonly signal?: AbortSignal | null,
  ) {}

  async next(): Promise<Uint8Array | undefined> {
    let chunk;
    try {
      const completion = await perform((section) => this.reader.read(section), this.signal);
      return (chunk = completion.tag === "bytes" ? completion.val : undefined);
    } finally {
      if (!chunk) this.reader[Symbol.dispose]();
    }
  }

  stream(): ReadableStream<Uint8Array> {
    const cancelled = new AbortController();
    const own = new Arriving(this.reader, this.signal ? AbortSignal.any([this.signal, cancelled.signal]) : cancelled.signal);
    const pull = async (out: ReadableStreamDefaultController) => {
      const chunk = await own.next();
      if (chunk) out.enqueue(chunk);
      else out.close();
    };
    const cancel = () => {
      cancelled.abort();
      this.reader[Symbol.dispose]();
    };
    const stream = new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
    origins.set(stream, this);
    return stream;
  }
}

const fixedLengths = new WeakMap<object, bigint>();

/** Passes bytes through. A body that is its `readable` is sent with this length, and fails if it has another. */
export class FixedLengthStream extends TransformStream<Uint8Array, Uint8Array> {
  constructor(length: number | bigint) {
    super();
    if (!Number.isSafeInteger(Number(length)) || length < 0) throw new TypeError("the length of a FixedLengthStream has to be a whole number of bytes");
    fixedLengths.set(this.readable, BigInt(length));
  }
}

export type Source = Uint8Array | Arriving | ReadableStream<Uint8Array> | null;

const EMPTY = new Uint8Array();

export function sourceFromHost({ tag, val }: http.Body, signal?: AbortSignal | null): Source {
  return tag === "streamed" ? new Arriving(val, signal) : val.length ? val : null;
}

/** Adds the content type that the body implies. */
export function sourceFrom(given: unknown, headers: Headers): Source {
  if (given === undefined || given === null) return null;
  if (given instanceof ReadableStream) return given;
  const bytes = asBytes(given);
  if (bytes) return bytes.slice();
  const type = given instanceof URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain";
  if (!headers.has("content-type")) headers.append("content-type", `${type};charset=UTF-8`);
  return encodeUtf8(String(given));
}

export abstract class Body {
  #source: Source = null;
  #isUsed = false;

  get body(): ReadableStream<Uint8Array> | null {
    const source = this.#source;
    if (source === null || source instanceof ReadableStream) return source;
    if (source instanceof Arriving) return (this.#source = source.stream());
    const pull = (out: ReadableStreamDefaultController) => {
      if (source.length) out.enqueue(source);
      out.close();
    };
    return (this.#source = new ReadableStream({ pull }, { highWaterMark: 0 }));
  }

  get bodyUsed(): boolean {
    return this.#isUsed || (this.#source instanceof ReadableStream && isDisturbed(this.#source));
  }

  async bytes(): Promise<Uint8Array> {
    const source = this.take();
    if (source === null || source instanceof Uint8Array) return source ?? new Uint8Array();
    const stream = source instanceof Arriving ? null : source.getReader();
    const readChunk = async () => {
      if (!stream) return (source as Arriving).next();
      const { done, value } = await stream.read();
      return done ? undefined : chunkOf(value);
    };
    const chunks = [];
    for (let chunk, length = 0; (chunk = await readChunk()); chunks.push(chunk)) {
      if ((length += chunk.length) <= MAX_WHOLE_BYTES) continue;
      await (stream ?? (source as Arriving).stream()).cancel();
      throw new HostError({ code: "too_large", message: "the limit for a body that is read whole is 32 MiB; read it as a stream" });
    }
    return joinBytes(chunks);
  }

  arrayBuffer(): Promise<ArrayBuffer> {
    return this.bytes().then(ownBuffer);
  }

  text(): Promise<string> {
    return this.bytes().then((bytes) => decodeUtf8(bytes).replace(/^\ufeff/y, ""));
  }

  json(): Promise<unknown> {
    return this.text().then((text) => JSON.parse(text));
  }

  protected fill(source: Source): this {
    this.#source = source;
    return this;
  }

  protected take(): Source {
    const source = this.#unused();
    this.#isUsed = source !== null;
    if (source && !(source instanceof ReadableStream)) this.#source = EMPTY;
    return source;
  }

  protected copy(): Source {
    const source = this.#unused();
    if (source === null || source instanceof Uint8Array) return source?.slice() ?? null;
    const [kept, copy] = (source instanceof Arriving ? source.stream() : source).tee();
    this.#source = kept;
    return copy;
  }

  protected bodyForHost(): http.Body {
    const source = this.take() ?? EMPTY;
    if (source instanceof Uint8Array) return { tag: "whole", val: source };
    if (source instanceof Arriving) return { tag: "streamed", val: source.reader };
    const origin = origins.get(source);
    if (origin && !isDisturbed(source)) {
      // The lock keeps the app from reading what the host now owns.
      source.getReader();
      return { tag: "streamed", val: origin.reader };
    }
    const [writer, reader] = http.pipe();
    const length = fixedLengths.get(source);
    if (length !== undefined) reader.expectLength(length);
    void pump(source.getReader(), writer);
    return { tag: "streamed", val: reader };
  }

  #unused(): Source {
    if (this.bodyUsed || (this.#source instanceof ReadableStream && this.#source.locked)) throw new TypeError("the body has been used; clone() it first to use it twice");
    return this.#source;
  }
}

lack(Body.prototype, "Body", "blob formData");

/** Reads the library's own mark of a stream that has been read or cancelled. */
function isDisturbed(stream: ReadableStream): boolean {
  return Reflect.get(stream, "_disturbed") === true;
}

function chunkOf(chunk: unknown): Uint8Array {
  const bytes = asBytes(chunk);
  if (!bytes) throw new TypeError("the chunks of a body have to be bytes; encode text with a TextEncoder");
  return bytes;
}

/** A reader that leaves cancels the stream, and a stream that fails cuts the body short. */
async function pump(from: ReadableStreamDefaultReader<Uint8Array>, writer: http.Writer): Promise<void> {
  const cancel = (why: unknown) => void from.cancel(why).catch(() => undefined);
  let isWanted = true;
  const giveUp = (why: unknown) => {
    isWanted = false;
    cancel(why);
  };
  const watch = start((section) => writer.closed(section), () => giveUp(new Error("the body's reader has gone")));
  try {
    for (let next; !(next = await from.read()).done; ) {
      const chunk = chunkOf(next.value);
      if (chunk.length) await perform((section) => writer.write(chunk, section)).catch(giveUp);
    }
    if (isWanted) return http.Writer.finish(writer);
  } catch (error) {
    cancel(error);
    console.error("a body's stream failed:", error);
  } finally {
    stop(watch);
  }
  writer[Symbol.dispose]();
}
