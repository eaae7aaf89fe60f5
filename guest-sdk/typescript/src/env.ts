import config from "dormouse:class/config@0.1.1";
import { DurableObjectNamespace } from "./namespace";
import { build } from "./runtime/build";
import { needHost, refusable } from "./runtime/errors";

/** The app's classes, and the manifest's bindings, variables and secrets. */
export const env = {} as Env;

function define(name: string, get: () => unknown): void {
  Object.defineProperty(env, name, { enumerable: true, configurable: true, get, set: (value) => define(name, () => value) });
}

function ask(kind: "var" | "secret", name: string): string {
  needHost(`env.${name}`);
  return refusable(() => config[kind](name));
}

for (const [name, className] of [...build.classes.map((own) => [own, own]), ...Object.entries(build.bindings)]) {
  const namespace = new DurableObjectNamespace(className);
  define(name, () => namespace);
}
for (const name of build.vars) {
  let value: unknown;
  define(name, () => (value ??= JSON.parse(ask("var", name))));
}
// A secret may change while the object is awake.
for (const name of build.secrets) define(name, () => ask("secret", name));
