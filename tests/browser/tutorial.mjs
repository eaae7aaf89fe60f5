// Casts a vote on the page of the tutorial app.
import { browser, newPage, url } from "./browser.mjs";

const page = await newPage();
await page.goto(url);
await page.getByRole("button", { name: "tea" }).click();
await page.getByText('{"tea":2}').waitFor();
await browser.close();
