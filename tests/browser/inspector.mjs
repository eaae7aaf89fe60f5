import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { browser, newPage, screenshotDirectory, token, url } from "./browser.mjs";

const OBJECT_NAME = "<img src=x onerror=alert(1)> & ü/1";

async function call(path, ...callArguments) {
  const headers = { authorization: `Bearer ${token}` };
  await fetch(`${url}/call/${path}`, { method: "POST", headers, body: JSON.stringify(callArguments) });
}

const probePath = `Probe/${encodeURIComponent(OBJECT_NAME)}`;
await call(`${probePath}/insert`, "<b>first</b>");
await call(`${probePath}/add_in`, 3_600_000);
await call(`${probePath}/log_text`, "<i>hello</i>");
await call("Probe/plain/add", 5);
await call("Timed/clock/set_at", 1, [{ fail_before: 99 }]);
await call("Peer/a/send", [[["Peer", "b", "missing"], ["<u>"]]]);

const page = await newPage();
page.on("dialog", (dialog) => (dialog.type() === "confirm" ? dialog.accept() : assert.fail("untrusted text was executed as a script")));
const click = (role, name) => page.getByRole(role, { name, exact: true }).first().click();

async function expectText(text, view) {
  await page.getByText(text).first().waitFor();
  assert.equal(await page.locator("img, main i, main u, td b").count(), 0);
  if (view) await page.screenshot({ path: `${screenshotDirectory}/inspector-${view}.png` });
}

await page.goto(`${url}/admin`);
await page.getByLabel("Root token").fill("wrong");
await click("button", "Sign in");
await expectText("not this host's root token", "sign-in");
await page.getByLabel("Root token").fill(token);
await click("button", "Sign in");
const getChartPoints = () => page.locator("polyline").first().getAttribute("points");
while ((await getChartPoints()).split(" ").length < 4) await call("Probe/plain/add", 1);
await expectText("Calls per second", "overview");

await click("link", "Probe");
await expectText(OBJECT_NAME, "class");
await click("link", OBJECT_NAME);
await page.getByLabel("Key", { exact: true }).fill("count");
await page.getByLabel("Value, as JSON").fill("9007199254740993");
await click("button", "Put");
await page.getByRole("cell", { name: "9007199254740993" }).waitFor();
await expectText("count", "keys");

await click("link", "Methods");
await page.getByLabel("by: i64").fill("2");
await click("button", "Call add");
await expectText("9007199254740995", "methods");

await click("link", "SQL");
await page.getByLabel("SQL").fill("DELETE FROM notes");
await click("button", "Run");
await page.getByRole("alert").waitFor();
await page.getByLabel("SQL").fill("SELECT * FROM notes");
await click("button", "Run");
await expectText("<b>first</b>", "sql");

await click("link", "Alarms");
await expectText("the alarm", "alarms");
await click("button", "Discard");
await expectText("There is no alarm");

const key = btoa("sixteen bytes...");
const upgradeHeaders = { connection: "upgrade", upgrade: "websocket", "sec-websocket-version": 13, "sec-websocket-key": key };
const upgradeRequest = get(`${url}/fetch/${probePath}/`, { headers: { ...upgradeHeaders, authorization: `Bearer ${token}` } });
const [, socket] = await once(upgradeRequest, "upgrade");
await click("link", "Sockets");
await expectText("127.0.0.1", "sockets");
socket.destroy();

await page.evaluate(() => (location.hash = location.hash.split("/").slice(0, 2).concat("unused", "SQL").join("/")));
await expectText("no data");
await page.getByLabel("SQL").fill("CREATE TABLE fresh (x); INSERT INTO fresh VALUES (1)");
await page.getByLabel("Allow writes, and create the object").check();
await click("button", "Run");
await expectText("1 changed");

await click("link", "Failures");
await expectText("missing", "trouble");
await page.getByRole("row", { name: "parked" }).getByRole("button", { name: "Discard" }).click();
await page.getByRole("row", { name: "parked" }).waitFor({ state: "detached" });

await click("link", "Log");
await expectText("<i>hello</i>");
await call("Probe/plain/log_text", "a live line");
await expectText("a live line", "log");
await browser.close();
