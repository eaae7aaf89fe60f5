import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { fetchAdminJson, browser, newPage, screenshotDirectory, url } from "./browser.mjs";

let socketCount = 0;
async function joinRoom(user) {
  const page = await newPage();
  page.on("websocket", () => socketCount++);
  await page.goto(url);
  await page.getByLabel("Name").fill(user);
  await page.getByRole("button", { name: "Join" }).click();
  await page.locator("#present li", { hasText: user }).waitFor();
  return page;
}

async function sendMessage(sender, text, ...receivers) {
  await sender.getByLabel("Message").fill(text);
  await sender.keyboard.press("Enter");
  for (const page of [sender, ...receivers]) await page.getByText(text, { exact: true }).waitFor();
}

const countAwakeObjects = async () => (await fetchAdminJson("classes")).reduce((sum, classInfo) => sum + classInfo.awake, 0);

const alice = await joinRoom("Alice");
const hatter = await joinRoom("Hatter 🎩");
await sendMessage(alice, "Is there any room at the table?", hatter);
await sendMessage(hatter, "No room! <img src=x onerror=alert(1)> No room!", alice);
assert.equal(await alice.locator("img").count(), 0);

assert.notEqual(await countAwakeObjects(), 0);
for (let attempt = 0; (await countAwakeObjects()) > 0; attempt++) {
  assert.ok(attempt < 300, "the room did not hibernate within 30 s");
  await setTimeout(100);
}
await sendMessage(alice, "The Dormouse is asleep again.", hatter);
await sendMessage(hatter, "ping", alice);
assert.equal(socketCount, 2);
await alice.screenshot({ path: `${screenshotDirectory}/chat.png` });

await hatter.getByRole("link", { name: "croquet" }).click();
await alice.locator("#present li", { hasText: "Hatter" }).waitFor({ state: "detached" });
await hatter.locator("#lines:empty").waitFor({ state: "attached" });
await hatter.getByRole("link", { name: "lobby" }).click();
await hatter.getByText("Is there any room at the table?").waitFor();

for (let count = 0; count < 60 && !(await alice.getByText("too fast").isVisible()); count++) {
  await alice.getByLabel("Message").fill("more tea");
  await alice.keyboard.press("Enter");
}
await alice.getByText("too fast").waitFor();
await browser.close();
