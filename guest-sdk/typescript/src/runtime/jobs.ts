// The queue of microtasks. componentize-qjs runs the engine's own only for asynchronous exports, so
// the build turns `async` into generators and promises use this one.

import type { Client } from "dormouse:class/http@0.1.1";
import type { Caller } from "dormouse:class/object@0.1.1";
import type { Section } from "./sections";

/** What code inherits from the event that began it, across every `await`. */
export interface Scope {
  section?: Section;
  caller?: Caller;
  request?: { client: Client | null };
}

const NO_SCOPE: Scope = {};

export const running = {
  scope: NO_SCOPE,
  /** False while the build runs the top level of modules, when there is no host. */
  hasHost: false,
};

let jobs: Array<Scope | (() => void)> = [];
const lastJobs: Array<[Scope, () => void]> = [];

export function enqueue(job: () => void, scope: Scope = running.scope): void {
  jobs.push(scope, job);
}

/** Runs a job in this turn, once nothing else is left to run. */
export function enqueueLast(job: () => void, scope: Scope = running.scope): void {
  lastJobs.push([scope, job]);
}

export function runJobs(report: (error: unknown) => void): void {
  for (let batch; (batch = jobs.length ? jobs : lastJobs.length > 0 && lastJobs.shift()); ) {
    jobs = [];
    for (let index = 0; index < batch.length; index += 2) {
      running.scope = batch[index] as Scope;
      try {
        (batch[index + 1] as () => void)();
      } catch (error) {
        report(error);
      }
    }
  }
  running.scope = NO_SCOPE;
}
