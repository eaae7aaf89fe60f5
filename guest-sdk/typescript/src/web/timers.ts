// A timer that is pending keeps its object awake.

import { startTimer } from "dormouse:class/tasks@0.1.1";
import { needHost } from "../runtime/errors";
import { perform, start, stop } from "../runtime/io";

type Callback = (...values: unknown[]) => void;

const LONGEST = 2 ** 42;

const timers = new Map<number, bigint>();
let lastId = 0;

export function setTimeout(callback: Callback, delay?: number, ...values: unknown[]): number {
  return schedule(++lastId, delay, callback, values, false);
}

export function setInterval(callback: Callback, delay?: number, ...values: unknown[]): number {
  return schedule(++lastId, delay, callback, values, true);
}

export function clearTimeout(id: number): void {
  const io = timers.get(id);
  timers.delete(id);
  if (io !== undefined) stop(io);
}

export const clearInterval = clearTimeout;

export const scheduler = {
  async wait(delay: number, options?: { signal?: AbortSignal }): Promise<void> {
    await perform(after(delay), options?.signal);
  },
};

function schedule(id: number, delay: number | undefined, callback: Callback, values: unknown[], repeats: boolean): number {
  if (typeof callback !== "function") throw new TypeError("a timer needs a function");
  const fire = () => {
    timers.delete(id);
    if (repeats) schedule(id, Math.max(delay || 0, 1), callback, values, true);
    callback(...values);
  };
  timers.set(id, start(after(delay), fire));
  return id;
}

function after(delay: number | undefined): (section: bigint) => bigint {
  needHost("a timer");
  const nanoseconds = BigInt(Math.ceil(Math.min(Math.max(Number(delay) || 0, 0), LONGEST) * 1e6));
  return (section) => startTimer(nanoseconds, section);
}
