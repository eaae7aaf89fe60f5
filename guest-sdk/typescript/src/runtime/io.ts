// I/O starts in one turn, and its completion is the event of a later one.

import type { Response } from "dormouse:class/http@0.1.1";
import { cancel } from "dormouse:class/tasks@0.1.1";
import { HostError } from "./errors";
import { enqueue, running, type Scope } from "./jobs";
import { currentSection } from "./sections";

export interface IoError {
  code: string;
  message: string;
  retryable: boolean;
  data: string | null;
}

export type Completion =
  | { tag: "done" }
  | { tag: "bytes"; val: Uint8Array }
  | { tag: "response"; val: Response }
  | { tag: "failed"; val: IoError };

const pending = new Map<bigint, [Scope, (completion: Completion) => void]>();

export function start(begin: (section: bigint) => bigint, then: (completion: Completion) => void): bigint {
  const io = begin(currentSection());
  pending.set(io, [running.scope, then]);
  return io;
}

export function stop(io: bigint): void {
  if (pending.delete(io)) cancel(io);
}

export function complete(io: bigint, completion: Completion): void {
  const [scope, then] = pending.get(io) ?? [];
  pending.delete(io);
  if (then) enqueue(() => then(completion), scope);
}

/** Rejects if the I/O fails, or with the signal's reason. */
export function perform(begin: (section: bigint) => bigint, signal?: AbortSignal | null): Promise<Completion> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = () => {
      stop(io);
      reject(signal?.reason);
    };
    const io = start(begin, (completion) => {
      signal?.removeEventListener("abort", abort);
      if (completion.tag === "failed") reject(new HostError(completion.val));
      else resolve(completion);
    });
    signal?.addEventListener("abort", abort);
  });
}
