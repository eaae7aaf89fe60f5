// What the build knows about the class. It puts this on the first line of the bundle.

import type { Parameter } from "./arguments";

export interface Build {
  description: { class: string; docs: string; handlers: string[]; methods: Array<{ name: string; parameters: Parameter[] }> };
  /** The name under which the app's main module exports the class. */
  exported: string;
  heartbeat: { request: string; reply: string } | null;
  /** The app's own classes. */
  classes: string[];
  bindings: Record<string, string>;
  vars: string[];
  secrets: string[];
  /** Between spaces, for each line of the bundle that is the app's, `line:index of its file:line there`. */
  lines: string;
  files: string[];
}

declare const __DORMOUSE_BUILD__: Build;

export const build: Build = __DORMOUSE_BUILD__;
