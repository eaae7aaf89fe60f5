import { getErrorName, sleep, type Scenario } from "../subject";

const SERIES_QUERY = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1000) SELECT i FROM n";

export const rowsAsObjectsAndArrays: Scenario = ({ storage: { sql } }) => {
  const query = "SELECT 1 AS a, 'é' AS b, 2.5 AS a, NULL AS c, x'00ff' AS d";
  return [sql.exec(query).toArray(), sql.exec(query).raw().toArray(), sql.exec(query).columnNames];
};

export const bindings: Scenario = ({ storage: { sql } }) =>
  [1, 0.5, "é\0x", "", null, undefined, true, Uint8Array.of(1, 2).subarray(1), new ArrayBuffer(0)].map((value) =>
    sql.exec("SELECT ?1 AS value, typeof(?1) AS type, ?1 / 2 AS half", value).one(),
  );

export const theBindingCountMustMatch: Scenario = ({ storage: { sql } }) =>
  Promise.all([() => sql.exec("SELECT ?"), () => sql.exec("SELECT 1", 1)].map(getErrorName));

export const exactlyOneRow: Scenario = ({ storage: { sql } }) =>
  Promise.all(["SELECT 1 WHERE 0", "SELECT 1", "VALUES (1), (2)"].map((query) => getErrorName(() => sql.exec(query).one())));

export const aCursorKeepsItsPosition: Scenario = ({ storage: { sql } }) => {
  const cursor = sql.exec(SERIES_QUERY);
  const otherCursor = sql.exec(SERIES_QUERY);
  return [cursor.next(), otherCursor.next().value, cursor.raw().next().value, [...cursor].length, cursor.next().done, otherCursor.toArray().at(-1)];
};

export const aWriteRunsWithoutIteratingItsCursor: Scenario = ({ storage: { sql } }) => {
  const initialSize = sql.databaseSize;
  sql.exec("CREATE TABLE t (id INTEGER PRIMARY KEY, a); INSERT INTO t (a) VALUES (1); INSERT INTO t (a) VALUES (?)", "two");
  return [sql.exec("UPDATE t SET a = a || '!'").rowsWritten, sql.exec("SELECT * FROM t LIMIT ?", 5).toArray(), sql.databaseSize > initialSize];
};

export const constraintsAreEnforced: Scenario = async ({ storage: { sql } }) => {
  sql.exec("CREATE TABLE parent (id PRIMARY KEY); CREATE TABLE child (parent REFERENCES parent); INSERT INTO parent VALUES (1)");
  const statements = ["INSERT INTO parent VALUES (1)", "INSERT INTO child VALUES (2)", "INSERT INTO child VALUES (1)", "SELEC"];
  return Promise.all(statements.map((statement) => getErrorName(() => sql.exec(statement))));
};

export const disallowedStatementsAreRejected: Scenario = ({ storage: { sql } }) =>
  Promise.all(["BEGIN", "ATTACH 'a' AS a", "PRAGMA journal_mode = OFF"].map((statement) => getErrorName(() => sql.exec(statement))));

export const aTransactionCoversRowsAndKeys: Scenario = async ({ storage, storage: { sql, kv } }) => {
  sql.exec("CREATE TABLE t (a UNIQUE)");
  const insertDuplicates = () => {
    for (const value of [1, 1]) {
      kv.put("a", value);
      sql.exec("INSERT INTO t VALUES (?)", value);
    }
  };
  return [await getErrorName(() => storage.transactionSync(insertDuplicates)), kv.get("a"), sql.exec("SELECT * FROM t").toArray()];
};

export const fullTextAndJson: Scenario = ({ storage: { sql } }) => {
  sql.exec("CREATE VIRTUAL TABLE t USING fts5(body); INSERT INTO t VALUES ('a sleepy dormouse'), ('a mad hatter')");
  return sql.exec("SELECT highlight(t, 0, '[', ']') AS found, ? ->> '$.a[1]' AS part FROM t WHERE t MATCH ?", '{"a": [1, 2]}', "dorm*").toArray();
};

export const wideIntegers: Scenario = ({ storage: { sql } }) => [...sql.exec("SELECT -9007199254740991, 9007199254740993").raw()];

export const aCursorHeldAcrossATimer: Scenario = async ({ storage: { sql } }) => {
  const cursor = sql.exec(SERIES_QUERY);
  await sleep(1);
  return getErrorName(() => cursor.toArray());
};
