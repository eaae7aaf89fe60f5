import { getErrorName, sleep, type Scenario } from "../subject";

export const anAlarmIsSetReplacedAndDeleted: Scenario = async ({ storage }) => {
  const time = 4e12;
  const alarmTimes = [await storage.getAlarm()];
  for (const change of [() => storage.setAlarm(time), () => storage.setAlarm(new Date(time + 1)), () => storage.deleteAlarm()]) {
    alarmTimes.push(await change().then(() => storage.getAlarm()));
  }
  return alarmTimes;
};

export const anInvalidAlarmTimeIsRejected: Scenario = ({ storage }) => Promise.all([0, -1, NaN].map((time) => getErrorName(() => storage.setAlarm(time))));

export const anAlarmIsNeverEarly: Scenario = async ({ storage, self }) => {
  const time = Date.now() + 50;
  await storage.setAlarm(time);
  return new Promise((resolve) => {
    self.onAlarm = async (run) => resolve([Date.now() >= time, run.scheduledTime === time, run.retryCount, run.isRetry, await storage.getAlarm()]);
  });
};

export const aPastTimeFiresImmediately: Scenario = async ({ storage, self }) => {
  const now = Date.now();
  const fired = new Promise((resolve) => (self.onAlarm = resolve));
  await storage.setAlarm(1);
  return [((await storage.getAlarm()) ?? 0) >= now, await fired.then(() => "fired")];
};

export const aHandlerSetsTheNextAlarm: Scenario = async ({ storage, self }) => {
  await storage.setAlarm(Date.now());
  await new Promise((resolve) => {
    self.onAlarm = async () => {
      if ((await self.add()) < 3) return storage.setAlarm(Date.now() + 5);
      resolve(0);
    };
  });
  await sleep(100);
  return [await self.getCount(), await storage.getAlarm()];
};

export const aFailedAlarmIsRetried: Scenario = async ({ storage, self }) => {
  await storage.setAlarm(Date.now());
  return new Promise((resolve) => {
    self.onAlarm = ({ retryCount, isRetry }) => {
      const runCount = self.pushTrace([retryCount, isRetry]).length;
      if (runCount !== 2) return Promise.reject(new Error("not yet"));
      resolve(self.trace);
    };
  });
};

export const aDeletedAlarmDoesNotFire: Scenario = async ({ storage, self }) => {
  self.onAlarm = () => self.pushTrace("fired");
  await storage.setAlarm(Date.now() + 20);
  await storage.deleteAlarm();
  await sleep(100);
  return self.trace;
};
