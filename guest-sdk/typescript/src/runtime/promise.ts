// `Promise`, on the queue of jobs.ts. It inherits `all`, `finally` and the like, which need only `then`.

import { enqueue, enqueueLast, running, type Scope } from "./jobs";

type Handler = (value: unknown) => unknown;
type Executor = (resolve: Handler, reject: Handler) => void;

const Native = globalThis.Promise;
const SETTLED_BY_ITS_MAKER: Executor = () => undefined;

class Promise {
  #isFulfilled: boolean | undefined;
  #value: unknown;
  #reactions: Array<[() => void, Scope]> | undefined;
  #isHandled = false;

  constructor(executor: Executor) {
    if (executor === SETTLED_BY_ITS_MAKER) return;
    if (typeof executor !== "function") throw new TypeError("a Promise needs a function");
    this.#follow(executor);
  }

  static resolve(value: unknown): Promise {
    if (value instanceof Promise && value.constructor === this) return value;
    if (this !== Promise) return new this((resolve) => resolve(value));
    const promise = new Promise(SETTLED_BY_ITS_MAKER);
    promise.#resolve(value);
    return promise;
  }

  then(onFulfilled?: Handler, onRejected?: Handler): Promise {
    const next = new Promise(SETTLED_BY_ITS_MAKER);
    const react = () => {
      const handler = this.#isFulfilled ? onFulfilled : onRejected;
      if (typeof handler !== "function") return next.#settle(this.#isFulfilled === true, this.#value);
      try {
        next.#resolve(handler(this.#value));
      } catch (error) {
        next.#settle(false, error);
      }
    };
    this.#isHandled = true;
    if (this.#isFulfilled === undefined) (this.#reactions ??= []).push([react, running.scope]);
    else enqueue(react);
    return next;
  }

  #follow(executor: Executor): void {
    let isOpen = true;
    const reject = (reason: unknown) => {
      if (isOpen && !(isOpen = false)) this.#settle(false, reason);
    };
    try {
      executor((value) => {
        if (isOpen && !(isOpen = false)) this.#resolve(value);
      }, reject);
    } catch (error) {
      reject(error);
    }
  }

  #resolve(value: unknown): void {
    if (typeof value === "object" ? value === null : typeof value !== "function") return this.#settle(true, value);
    try {
      if (value === this) throw new TypeError("a promise cannot wait for itself");
      const { then } = value as { then?: Executor };
      if (typeof then === "function") enqueue(() => this.#follow(then.bind(value)));
      else this.#settle(true, value);
    } catch (error) {
      this.#settle(false, error);
    }
  }

  #settle(isFulfilled: boolean, value: unknown): void {
    this.#isFulfilled = isFulfilled;
    this.#value = value;
    this.#reactions?.forEach(([react, scope]) => enqueue(react, scope));
    this.#reactions = undefined;
    if (isFulfilled || this.#isHandled) return;
    enqueueLast(() => {
      if (!this.#isHandled) throw value;
    });
  }
}

Object.setPrototypeOf(Promise, Native);
Object.setPrototypeOf(Promise.prototype, Native.prototype);

Object.assign(globalThis, { Promise, queueMicrotask: (job: () => void) => enqueue(job) });
