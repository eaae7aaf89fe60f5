import assert from "node:assert/strict";
import test from "node:test";
import { Host } from "dormouse-sdk/testing";

test("a count survives a restart", async (context) => {
  const host = await Host.start(context);
  assert.equal(await host.call("Counter", "visits", "add", 2), 2);
  await host.restart();
  assert.equal(await host.call("Counter", "visits", "get"), 2);
});
