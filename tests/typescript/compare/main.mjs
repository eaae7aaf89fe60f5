// Runs every scenario on workerd and on the Dormouse host at the URL in the first argument, and compares the results.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import workerd from "workerd";

const SCENARIO_TIMEOUT_MS = 20_000;

/** Guards against a build that silently drops scenarios. */
const MIN_SCENARIO_COUNT = 40;

/** Known differences, as [workerd result, Dormouse result]. docs/typescript.md documents each one. */
const DIFFERENCES = {
  aCursorHeldAcrossATimer: ['"no error"', '"Error"'],
  aCyclicValue: ['"no error"', '"DataCloneError"'],
  stringFormOfANamedId: ["true", "false"],
  wideIntegers: ["[[-9007199254740991, 9007199254740992]]", "[[-9007199254740991, 9007199254740993n]]"],
};

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
const bundleOptions = { absWorkingDir: process.cwd(), bundle: true, format: "esm", external: ["cloudflare:*", "node:*", "ws"] };
await build({ ...bundleOptions, entryPoints: ["src/index.ts"], outfile: "target/worker.js", alias: { "dormouse-sdk": "cloudflare:workers" }, target: "es2024" });
await build({ ...bundleOptions, entryPoints: ["compare/sockets.ts"], outfile: "target/sockets.js" });
const clientScenarios = await import("../target/sockets.js");

const mock = createServer(async (request, response) => {
  if (request.url === "/hang") return;
  const { method, url, headers } = request;
  response.setHeader("set-cookie", ["a=1", "b=2"]).end(JSON.stringify([method, url, headers["content-type"], await text(request)]));
}).listen(0, "127.0.0.1");

const dataDirectory = mkdtempSync("target/data-");
const options = ["--socket-addr=http=127.0.0.1:0", `--directory-path=data=${dataDirectory}`, "--control-fd=3"];
const workerdProcess = spawn(workerd.default, ["serve", "workerd.capnp", ...options], { stdio: ["ignore", "ignore", "inherit", "pipe"] });
process.on("exit", () => {
  workerdProcess.kill("SIGKILL");
  rmSync(dataDirectory, { recursive: true });
});
const { port } = JSON.parse(await once(workerdProcess.stdio[3], "data"));
const gatewayUrls = [`http://127.0.0.1:${port}/gateway`, `${process.argv[2]}/gateway`];

async function runScenario(gatewayUrl, name) {
  if (name in clientScenarios) return JSON.stringify(await clientScenarios[name](`${gatewayUrl}/forward/${name}`));
  const response = await fetch(`${gatewayUrl}/run/${name}?mock=http://127.0.0.1:${mock.address().port}`);
  assert.equal(response.status, 200, `${gatewayUrl}: ${await response.clone().text()}`);
  return response.text();
}

const names = [...(await (await fetch(`${gatewayUrls[0]}/list`)).json()), ...Object.keys(clientScenarios)];
let failureCount = 0;
for (const name of names) {
  try {
    const timeout = once(AbortSignal.timeout(SCENARIO_TIMEOUT_MS), "abort").then(() => assert.fail(`timed out after ${SCENARIO_TIMEOUT_MS} ms`));
    const [workerdResult, dormouseResult] = await Promise.race([Promise.all(gatewayUrls.map((gatewayUrl) => runScenario(gatewayUrl, name))), timeout]);
    assert.deepEqual([workerdResult, dormouseResult], DIFFERENCES[name] ?? [workerdResult, workerdResult]);
  } catch (error) {
    failureCount++;
    console.error(`${name}: ${error.message}`);
  }
}
console.log(`${names.length} scenarios, ${Object.keys(DIFFERENCES).length} known differences, ${failureCount} failures`);
process.exit(failureCount || names.length < MIN_SCENARIO_COUNT ? 1 : 0);
