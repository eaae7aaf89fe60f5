// Joins the app, its npm packages and the SDK into one module.

import { SourceMap } from "node:module";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import * as esbuild from "esbuild";

export const SDK = fileURLToPath(new URL("..", import.meta.url));

/** A mistake in the app, and not in the build. */
export class BuildError extends Error {}

/** @type {esbuild.Plugin} */
const otherPlatforms = {
  name: "dormouse",
  setup({ onResolve }) {
    onResolve({ filter: /^(cloudflare|node):/ }, ({ path, kind }) => {
      const instead = path === "cloudflare:workers" ? '; import from "dormouse-sdk"' : "";
      // Libraries try these, and go on without them.
      return kind === "import-statement" ? { errors: [{ text: `Dormouse does not offer ${path}${instead}` }] } : { external: true };
    });
  },
};

/**
 * Its first line is empty, for what each class's component knows.
 * @param {string} main
 */
export async function bundle(main) {
  const [install, events, app] = [join(SDK, "src/web/install.ts"), join(SDK, "src/runtime/events.ts"), main].map((path) => JSON.stringify(path));
  const { outputFiles, metafile } = await esbuild
    .build({
      stdin: { contents: `import ${install}; import { eventsOf } from ${events}; import * as app from ${app}; export const events = eventsOf(app);`, resolveDir: "." },
      bundle: true,
      format: "esm",
      platform: "browser",
      conditions: ["workerd", "worker"],
      target: "es2023",
      // See src/runtime/jobs.ts.
      supported: { "async-await": false, "async-generator": false, "for-await": false, "top-level-await": false, "dynamic-import": false },
      external: ["dormouse:*", "wasi:*"],
      loader: { ".sql": "text", ".html": "text" },
      define: { "process.env.NODE_ENV": '"production"' },
      plugins: [otherPlatforms],
      banner: { js: " " },
      outfile: "bundle.js",
      sourcemap: "external",
      sourcesContent: false,
      metafile: true,
      write: false,
      logLevel: "warning",
    })
    .catch(() => Promise.reject(new BuildError()));
  const [map, code] = outputFiles.map(({ text }) => text);
  const places = placesOf(code, new SourceMap(JSON.parse(map)));
  const files = [...new Set(places.flatMap((place) => (place ? place.file : [])))];
  return {
    code,
    files,
    lines: `${places.map((place, index) => (place ? ` ${index + 1}:${files.indexOf(place.file)}:${place.line}` : "")).join("")} `,
    sources: Object.keys(metafile.inputs).filter((path) => !/^<|^\(disabled\)/.test(path)),
  };
}

/**
 * Where each line comes from, unless that is the SDK or a package of its.
 * @param {string} code
 * @param {SourceMap} map
 */
function placesOf(code, map) {
  return code.split("\n").map((text, index) => {
    const entry = map.findEntry(index, text.length);
    if (!("originalSource" in entry) || entry.generatedLine !== index) return undefined;
    const file = decodeURIComponent(entry.originalSource);
    const isOurs = resolve(file).startsWith(SDK) || /^<|\/(core-js-pure|web-streams-polyfill|@noble\/hashes)\//.test(file);
    return isOurs ? undefined : { file, line: entry.originalLine + 1 };
  });
}
