import { getErrorName, VALUES, type Scenario } from "../subject";

const KEYS = ["a", "a/1", "a/2", "a0", "b", "é", "\uffff", "😀"];

function createListScenario(...selections: DurableObjectListOptions[]): Scenario {
  return async ({ storage }) => {
    await storage.put(Object.fromEntries(KEYS.toReversed().map((key, index) => [key, index])));
    return Promise.all(selections.map((options) => storage.list(options)));
  };
}

export const listInByteOrder = createListScenario({});
export const listByPrefix = createListScenario({ prefix: "a/" }, { prefix: "" }, { prefix: "none" }, { prefix: "\uffff" });
export const listByRange = createListScenario({ start: "a/1" }, { startAfter: "a/1" }, { end: "a0" }, { start: "b", end: "a" }, { prefix: "a", start: "a/2", end: "z" });
export const listInReverse = createListScenario({ reverse: true }, { reverse: true, limit: 2, end: "b" }, { reverse: true, prefix: "a/", startAfter: "a/1" });
export const listWithLimit = createListScenario({ limit: 1 }, { limit: 100 }, { limit: 2, startAfter: "a" });

export const listRejectsInvalidOptions: Scenario = ({ storage }) =>
  Promise.all([{ limit: 0 }, { limit: -1 }, { start: "a", startAfter: "b" }].map((options) => getErrorName(() => storage.list(options))));

export const getPutAndDelete: Scenario = async ({ storage }) => [
  await storage.get("a"),
  await storage.put("a", 1),
  await storage.get("a"),
  await storage.delete("a"),
  await storage.delete("a"),
  await storage.get("a"),
];

export const batchOperations: Scenario = async ({ storage }) => {
  await storage.put({ "😀": 1, "\uffff": 2, a: 3, skipped: undefined });
  return [await storage.get(["😀", "none", "\uffff", "a", "skipped"]), await storage.delete(["a", "none", "😀"]), await storage.list()];
};

export const valuesKeepTheirTypes: Scenario = ({ storage }) =>
  Promise.all(VALUES.map((value, index) => storage.put(`${index}`, value).then(() => storage.get(`${index}`))));

export const valuesAreCopies: Scenario = async ({ storage }) => {
  const value = { list: [1] };
  await storage.put("a", value);
  value.list.push(2);
  (await storage.get<typeof value>("a"))?.list.push(3);
  return storage.get("a");
};

export const longTextRoundTrips: Scenario = async ({ storage }) => {
  const text = "a😀é".repeat(150_001);
  await storage.put("a", [text, new TextEncoder().encode(text)]);
  const [storedText, bytes] = (await storage.get<[string, Uint8Array]>("a")) ?? [];
  return [storedText === text, new TextDecoder().decode(bytes) === text, bytes?.length];
};

export const unserializableValuesAreRejected: Scenario = async ({ storage }) => [
  await getErrorName(() => storage.put("a", undefined)),
  await getErrorName(() => storage.put({ a: 1, b: () => 1 })),
  await getErrorName(() => storage.put("a", Promise.resolve())),
  await storage.list(),
];

export const aCyclicValue: Scenario = ({ storage }) => {
  const list: unknown[] = [];
  list.push(list);
  const object = {};
  const map = new Map();
  const error = new Error();
  const values = [list, Object.assign(object, { object }), map.set(1, map), Object.assign(error, { cause: error })];
  return Promise.all(values.map((value) => getErrorName(() => storage.put("a", value)))).then((failures) => [...new Set(failures)].join());
};

export const synchronousKeys: Scenario = async ({ storage, storage: { kv } }) => {
  kv.put("b", 2);
  await storage.put("a", 1);
  return [kv.get("a"), await storage.get("b"), [...kv.list({ reverse: true })], kv.delete("a"), kv.delete("a"), kv.get("a")];
};

export const deletesDuringALongList: Scenario = ({ storage: { kv } }) => {
  for (let index = 0; index < 3000; index++) kv.put(`${1000 + index}`, index);
  let sum = 0;
  for (const [key, value] of kv.list<number>({ limit: 2500 })) {
    sum += value;
    if (sum % 7 === 0) kv.delete(key);
  }
  return [sum, [...kv.list()].length];
};

export const deleteAllRemovesKeysTablesAndTheAlarm: Scenario = async ({ storage }) => {
  storage.sql.exec("CREATE TABLE t (a)");
  await storage.put("a", 1);
  await storage.setAlarm(Date.now() + 60_000);
  await storage.deleteAll();
  await storage.put("b", 2);
  return [await storage.list(), await storage.getAlarm(), await getErrorName(() => storage.sql.exec("SELECT * FROM t"))];
};

export const synchronousTransactionsNest: Scenario = async ({ storage, storage: { kv } }) => {
  const failingTransaction = () =>
    storage.transactionSync(() => {
      kv.put("inner", 1);
      throw new RangeError();
    });
  const result = storage.transactionSync(() => {
    kv.put("outer", 1);
    return [getErrorName(failingTransaction)];
  });
  return [await result[0], await storage.list()];
};

export const aSynchronousTransactionEndsAtItsFirstAwait: Scenario = async ({ storage }) => {
  await storage.transactionSync(async () => {
    await storage.put("a", 1);
    return storage.put("b", new Error("outer", { cause: 2 }));
  });
  return [await storage.get("a"), (await storage.get<Error>("b"))?.cause];
};

export const asyncTransactions: Scenario = async ({ storage }) => [
  await storage.transaction(async (transaction) => {
    await transaction.put("kept", 1);
    return "done";
  }),
  await storage.transaction(async (transaction) => {
    await transaction.put("undone", 1);
    transaction.rollback();
    return getErrorName(() => transaction.get("kept"));
  }),
  await getErrorName(() =>
    storage.transaction(async () => {
      await storage.put("failed", 1);
      return Promise.reject(new RangeError());
    }),
  ),
  await storage.list(),
];

export const transactionsDoNotOverlap: Scenario = async ({ storage, self }) => {
  const failingTransaction = getErrorName(() => storage.transaction(() => self.add().then(() => Promise.reject(new Error()))));
  await Promise.all([failingTransaction, storage.transaction(() => self.add()), storage.transaction(() => self.add()), storage.put("beside", 1)]);
  return storage.list();
};

export const syncWaitsForWrites: Scenario = async ({ storage }) => {
  void storage.put("a", 1, { allowUnconfirmed: true });
  return [await storage.sync(), await storage.get("a")];
};
