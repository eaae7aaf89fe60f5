// Shared setup. Each script takes a server URL, its root token and a directory for screenshots.
import assert from "node:assert/strict";
import { chromium } from "playwright-core";

export const [url, token, screenshotDirectory] = process.argv.slice(2);

const SCRIPT_TIMEOUT_MS = 120_000;

setTimeout(() => assert.fail(`the script timed out after ${SCRIPT_TIMEOUT_MS} ms`), SCRIPT_TIMEOUT_MS).unref();

export const browser = await chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });

/** Opens a page in a new browser context. An uncaught error in the page fails the script. */
export async function newPage() {
  const page = await browser.newPage({ viewport: { width: 1100, height: 700 } });
  page.on("pageerror", (error) => {
    throw error;
  });
  return page;
}

export async function fetchAdminJson(path) {
  return (await fetch(`${url}/admin/${path}`, { headers: { authorization: `Bearer ${token}` } })).json();
}
