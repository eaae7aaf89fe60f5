// Exclusive sections. I/O belongs to the section of the code that starts it.

import { enterExclusive, leaveExclusive } from "dormouse:class/tasks@0.1.1";
import { enqueueLast, running } from "./jobs";

export class Section {
  /** The host's id for it, while it is open. */
  id: bigint | undefined;
  /** The end of the last section that was begun in it. They run one after another. */
  lastChild: Promise<unknown> | undefined;

  constructor(readonly parent?: Section) {}
}

export const OUTERMOST = Object.assign(new Section(), { id: 0n });

function innermostOpen(): Section {
  let section = running.scope.section;
  while (section && section.id === undefined) section = section.parent;
  return section ?? OUTERMOST;
}

export function currentSection(): bigint {
  return innermostOpen().id ?? 0n;
}

/** Begins `work` when the rest of the turn has run, and lets in only its own I/O until it ends. */
export function exclusively<T>(work: () => T | Promise<T>): Promise<T> {
  const parent = innermostOpen();
  const section = new Section(parent);
  const scope = { ...running.scope, section };
  const run = async () => {
    const { promise, resolve } = Promise.withResolvers<T>();
    enqueueLast(() => {
      section.id = enterExclusive();
      resolve(Promise.try(work) as Promise<T>);
    }, scope);
    try {
      return await promise;
    } finally {
      await section.lastChild;
      leaveExclusive(section.id ?? 0n);
      section.id = undefined;
    }
  };
  const result = parent.lastChild?.then(run) ?? run();
  const ignore = () => undefined;
  parent.lastChild = result.then(ignore, ignore);
  // A promise of its own, so that a failure that nobody handles is logged.
  return result.then();
}
