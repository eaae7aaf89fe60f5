import { getErrorName, sleep, type Scenario } from "../subject";

const runConcurrently = <T>(count: number, operation: (index: number) => T) => Promise.all(Array.from({ length: count }, (_, index) => operation(index)));

export const awaitingStorageClosesTheInputGate: Scenario = ({ getStub }) => {
  const counter = getStub("a");
  return runConcurrently(50, () => counter.add());
};

export const awaitingATimerAdmitsOtherCalls: Scenario = ({ getStub }) => {
  const counter = getStub("a");
  return runConcurrently(5, () => counter.add(500));
};

export const aSectionClosesTheInputGate: Scenario = async ({ getStub }) => {
  const counter = getStub("a");
  return runConcurrently(10, () => counter.addExclusively());
};

export const theConstructorSectionRunsFirst: Scenario = ({ getStub }) => getStub("a").checkReady();

export const aSectionDefersEarlierCompletions: Scenario = async ({ ctx, self, getStub }) => {
  const earlier = [sleep(1).then(() => self.pushTrace("earlier")), getStub("a").checkReady().then(() => self.pushTrace("earlier"))];
  await ctx.blockConcurrencyWhile(() => sleep(100).then(() => self.pushTrace("inside")));
  self.pushTrace("after");
  await Promise.all(earlier);
  return self.trace;
};

export const sectionsQueueAndNest: Scenario = async ({ ctx, self }) => {
  const runSection = (name: string, body: () => Promise<unknown>) =>
    ctx.blockConcurrencyWhile(async () => {
      self.pushTrace(`${name} begins`);
      await body();
      self.pushTrace(`${name} ends`);
      return name;
    });
  const sections = [runSection("first", () => runSection("inner", () => sleep(5))), runSection("second", () => sleep(1))];
  self.pushTrace("caller continues");
  return [await Promise.all(sections), self.trace];
};

export const anErrorKeepsWritesAndMemory: Scenario = async ({ getStub }) => {
  await getStub("a").pushTrace("before");
  return [await getErrorName(() => getStub("a").addThenFail("throw")), await getStub("a").getCount(), await getStub("a").pushTrace("after")];
};

export const abortLosesTheTurnAndMemory: Scenario = async ({ getStub }) => {
  await Promise.all([getStub("a").pushTrace("before"), getStub("a").add()]);
  return [await getErrorName(() => getStub("a").addThenFail("abort")), await getStub("a").getCount(), await getStub("a").pushTrace("after")];
};

export const anErrorInASectionResets: Scenario = async ({ getStub }) => {
  await getStub("a").pushTrace("before");
  return [await getErrorName(() => getStub("a").addThenFail("fail in a section")), await getStub("a").pushTrace("after")];
};

export const callsOnOneStubStartInOrder: Scenario = async ({ getStub }) => {
  const recorder = getStub("a");
  return (await runConcurrently(100, (index) => recorder.pushTrace(index))).at(-1);
};

export const callsAreReentrant: Scenario = ({ ctx, getStub }) => getStub("a").callBack(ctx.id.name ?? "");

export const timersFireInOrder: Scenario = async ({ self }) => {
  for (const delay of [60, 0, 30, 0]) setTimeout((index: number) => self.pushTrace([delay, index]), delay, self.trace.length);
  clearTimeout(setTimeout(() => self.pushTrace("cleared"), 1));
  await sleep(90);
  await new Promise((resolve) => {
    const interval = setInterval(() => {
      if (self.pushTrace("tick").length !== 7) return;
      clearInterval(interval);
      resolve(undefined);
    }, 1);
  });
  await scheduler.wait(10);
  return self.trace;
};

export const microtasksRunInOrder: Scenario = async ({ self }) => {
  const timer = sleep(0).then(() => self.pushTrace("timer"));
  void Promise.resolve().then(() => self.pushTrace(1)).then(() => self.pushTrace(4));
  queueMicrotask(() => self.pushTrace(2));
  void (async () => {
    self.pushTrace(0);
    await null;
    self.pushTrace(3);
    await Promise.resolve();
    self.pushTrace(5);
  })();
  void new Promise((resolve) => resolve(Promise.resolve())).then(() => self.pushTrace(6));
  await timer;
  return self.trace;
};

export const promisesCombine: Scenario = async () => {
  class PromiseSubclass<T> extends Promise<T> {}
  const createRejection = () => Promise.reject(new RangeError("no"));
  async function* generateNumbers() {
    yield* [1, await PromiseSubclass.resolve(2)];
  }
  return [
    await Promise.allSettled([createRejection(), { then: (resolve: (value: number) => void) => resolve(1) }]),
    await Promise.any([createRejection(), sleep(1).then(() => "late")]),
    await Promise.race([sleep(50), "soon"]),
    await getErrorName(() => Promise.any([createRejection()])),
    await createRejection().finally(() => "ignored").catch(String),
    await Array.fromAsync(generateNumbers()),
    [PromiseSubclass.resolve() instanceof PromiseSubclass, (async () => 1)() instanceof Promise],
  ];
};

export const backgroundTasksContinue: Scenario = async ({ ctx, self }) => {
  ctx.waitUntil(sleep(1).then(() => self.add()));
  void Promise.reject(new Error("nobody handles this"));
  await sleep(50);
  return self.getCount();
};
