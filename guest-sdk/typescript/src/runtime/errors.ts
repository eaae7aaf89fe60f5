import type { Refusal } from "dormouse:class/storage@0.1.1";
import { build } from "./build";
import { running } from "./jobs";

/** An error of the host's. The object lives on. */
export class HostError extends Error {
  /** Such as `too_large`, `constraint` or `overloaded`. */
  readonly code: string;
  /** True only if trying again may help and cannot take effect twice. */
  readonly retryable: boolean;
  readonly overloaded: boolean;
  /** SQLite's extended result code, if the error is its own. */
  readonly sqliteCode: number | undefined;

  constructor(cause: { code: string; message: string; retryable?: boolean; sqliteCode?: number | null }) {
    // Durable Objects code looks for these words.
    super(cause.sqliteCode ? `${cause.message}: ${cause.code === "constraint" ? "SQLITE_CONSTRAINT" : "SQLITE_ERROR"}` : cause.message);
    this.code = cause.code;
    this.retryable = cause.retryable ?? false;
    this.overloaded = cause.code === "overloaded";
    this.sqliteCode = cause.sqliteCode ?? undefined;
  }
}

/** Runs an import that the host may refuse. */
export function refusable<T>(work: () => T): T {
  try {
    return work();
  } catch (thrown) {
    const { payload } = thrown as { payload?: Refusal };
    throw payload ? new HostError(payload) : thrown;
  }
}

export function notOffered(name: string, instead?: string): never {
  throw new TypeError(`Dormouse does not offer ${name}${instead ? `; ${instead}` : ""}`);
}

/** Makes each of these properties throw when it is read, since the engine's own error has no name in it. */
export function lack(target: object, owner: string, names: string, instead?: string): void {
  for (const name of names.split(" ")) {
    Object.defineProperty(target, name, { configurable: true, get: () => notOffered(`${owner}.${name}`, instead) });
  }
}

export function refuseOptions(options: object | undefined, names: string[]): void {
  const given = options && names.find((name) => Reflect.get(options, name) !== undefined);
  if (given) notOffered(`the option \`${given}\``);
}

export function needHost(name: string): void {
  if (!running.hasHost) throw new Error(`${name} cannot be used at the top level of a module, which runs in the build`);
}

interface CallSite {
  getFunctionName(): string | null;
  getLineNumber(): number;
}

/** An error's `stack`, with the files and lines of the app's sources. */
export function stackOf(error: Error, sites: CallSite[]): string {
  const frames = sites.map((site) => {
    const start = build.lines.indexOf(` ${site.getLineNumber()}:`);
    if (start < 0) return "";
    const [, file, line] = build.lines.slice(start, build.lines.indexOf(" ", start + 1)).split(":");
    return `\n    at ${site.getFunctionName() ?? "<anonymous>"} (${build.files[Number(file)]}:${line})`;
  });
  return Error.prototype.toString.call(error) + frames.join("");
}

/** An error's name and message may have changed since it got its stack. */
export function withStack(error: Error): string {
  return String(error) + (/(\n {4}at .*)*$/.exec(String(error.stack))?.[0] ?? "");
}
