// Runs the generated client of the probe app against a host. `tsc` checks its types first.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Validator } from "@seriousme/openapi-schema-validator";
import NodeWebSocket from "ws";
import { CallError, Client, type Ledger } from "./client.js";

const [url = "", rootToken = "", signedToken = ""] = process.argv.slice(2);
const client = new Client({ url: `${url}/`, token: rootToken });
const types = client.Types("a/b ü?");

const MIN_I64 = -(2n ** 63n);
const MAX_U64 = 2n ** 64n - 1n;
assert.deepEqual(await types.echo_numbers(MIN_I64, MAX_U64, 1e21), [MIN_I64, MAX_U64, 1e21]);
assert.deepEqual(await types.echo_numbers(1, 2n, 3), [1n, 2n, 3]);
const escapedText = '\\" 12345678901234567890 \\';
assert.deepEqual(await types.echo_text(escapedText), [escapedText, null]);
assert.deepEqual(await types.any({ big: MAX_U64, text: escapedText }), { big: MAX_U64, text: escapedText });
assert.equal(await types.count_sizes({ item: "tea", sizes: ["small", { custom: 3 }] }), 2);
const ledger: Ledger = {
  entries: [{ kind: "exact", amount: 5n }, { kind: "approximate", amount: 5 }],
  totals: { a: 1n },
  previous: { entries: [], totals: { b: MAX_U64 }, previous: null },
};
assert.deepEqual(await types.echo_ledger(ledger), ledger);
assert.deepEqual(await types.$then([["a"], [1n], [1.5]]), [["a"], [1n], [1.5]]);
assert.throws(() => types.echo_numbers(2 ** 60, 0, 0), RangeError);
const expiredClient = new Client({ url, token: () => Promise.reject(new Error("sign in again")) });
await assert.rejects(expiredClient.Probe("a").get(), { message: "sign in again" });

const sale = await types.sell(4).outcome();
assert.equal(sale.ok ? undefined : sale.error.left, 3);
assert.deepEqual(await types.sell(2).outcome(), { ok: true, value: 2 });
await assert.rejects(types.sell(4), { code: "method_error", message: "only 3 left" });
// @ts-expect-error A wrong argument is a type error.
await assert.rejects(types.sell("many").outcome(), { code: "bad_arguments" });
await assert.rejects(new Client({ url }).Probe("a").get(), (error) => error instanceof CallError && error.code === "unauthorized");

// The first two replies are lost after their calls have run.
let attemptCount = 0;
const lossyFetch: typeof fetch = async (...request) => {
  const response = await fetch(...request);
  if (++attemptCount === 1) throw new TypeError("the network is down");
  return attemptCount === 2 ? new Response("Bad Gateway", { status: 502 }) : response;
};
const probe = new Client({ url, token: async () => rootToken, fetch: lossyFetch }).Probe("retried");
assert.deepEqual([await probe.add(1), attemptCount, await probe.get()], [1n, 3, 1n]);
attemptCount = 0;
await assert.rejects(probe.add(1, { retries: 0 }), { code: "disconnected", retryable: false });
await assert.rejects(client.Probe("a").racy_add(60_000, { signal: AbortSignal.timeout(20) }), { name: "TimeoutError" });

// A reset closes the socket, and the client reconnects.
const events: unknown[] = [];
const browserClient = new Client({ url, token: signedToken, WebSocket: NodeWebSocket as unknown as typeof WebSocket });
await new Promise<void>((resolve) => {
  const socket = browserClient.Web("ada").$socket("/socket", {
    onMessage: (message) => {
      events.push(message);
      socket.send(message === "1" ? "panic" : "close bye");
      if (message === "last") socket.close();
    },
    onClose: (code) => {
      events.push(code);
      if (code === 1011) socket.send("add");
      else resolve();
    },
  });
  socket.send("add");
});
assert.deepEqual(events, ["1", 1011, "2", "last", 4000]);
assert.equal((await browserClient.Web("ada").$fetch("/page")).status, 201);

const validator = new Validator();
assert.deepEqual(await validator.validate(JSON.parse(readFileSync("openapi.json", "utf8"))), { valid: true });
assert.ok(validator.resolveRefs());
process.exit();
