// Builds an app's classes into components. `dormouse build` runs it in the app's folder, with a
// `Plan` as its argument, and reads from its output the files that the build was made from.

import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { componentize } from "componentize-qjs";
import { BuildError, bundle, SDK } from "./bundle.js";
import { describe } from "./describe.js";

/**
 * @typedef {object} Plan
 * @property {Array<{ name: string, stateless: boolean, heartbeat: unknown, file: string }>} classes
 * @property {Record<string, string>} bindings
 * @property {string[]} vars
 * @property {string[]} secrets
 */

/** @param {Plan} plan */
async function build({ classes, ...environment }) {
  const main = resolve(JSON.parse(readFileSync("package.json", "utf8").trim()).main ?? "src/index.ts");
  if (!existsSync(main)) throw new BuildError(`${main} is missing; \`main\` in package.json names the module that exports the classes`);
  const bundled = await bundle(main);
  const described = describe(main, classes);
  const shared = { ...environment, classes: classes.map(({ name }) => name), lines: bundled.lines, files: bundled.files };
  const builds = classes.map(async ({ heartbeat, file }, index) => {
    const jsSource = `const __DORMOUSE_BUILD__ = JSON.parse(${JSON.stringify(JSON.stringify({ ...shared, ...described.classes[index], heartbeat }))});${bundled.code}`;
    const { component } = await componentize({ witPath: join(SDK, "wit"), jsSource, sync: true }).catch((error) => {
      throw new BuildError(`the top level of a module failed: ${error.message.replace(/^[^]*?JavaScript module: /, "")}`);
    });
    writeFileSync(file, component);
  });
  await Promise.all(builds);
  const own = ["build", "wit/deps/class"].flatMap((folder) => readdirSync(join(SDK, folder)).map((name) => join(SDK, folder, name)));
  const settings = ["dormouse.toml", "package.json", "tsconfig.json", join(SDK, "package.json")].filter(existsSync);
  return [...bundled.sources, ...described.sources, ...own, ...settings].map((path) => resolve(path));
}

try {
  console.log(JSON.stringify(await build(JSON.parse(process.argv[2]))));
} catch (error) {
  if (!(error instanceof BuildError)) throw error;
  if (error.message) console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
