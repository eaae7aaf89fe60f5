// Parsing a URL takes the library a fifth of a millisecond. A request's is nearly always in its normal
// form already, and is only cut into parts.

import Parsed from "core-js-pure/actual/url/index.js";

/** Labels of a name, or four numbers, then a port, a path and a query with nothing to escape. */
const NORMAL =
  /^(https?:)\/\/((?:[a-z\d][a-z\d-]*\.)*[a-z][a-z\d-]*|(?:(?:1\d\d|[1-9]?\d)\.){3}(?:1\d\d|[1-9]?\d))(?::([1-9]\d{0,3}|[1-5]\d{4}))?(\/[\w!$%&()*+,./:;=@~-]*)(\?[\w!$%&()*+,./:;=?@~-]+)?$/;
const NEEDS_PARSING = /\/(\.|%2e)|xn--|:(80|443)\//i;

type Part = "href" | "origin" | "protocol" | "username" | "password" | "host" | "hostname" | "port" | "pathname" | "search" | "hash";

export class URL {
  #parts: Record<Part, string>;

  constructor(url: unknown, base?: unknown) {
    const href = String(url);
    const normal = base === undefined && !NEEDS_PARSING.test(href) && NORMAL.exec(href);
    if (!normal) {
      this.#parts = new Parsed(href, base === undefined ? base : String(base));
      return;
    }
    const host = normal[3] ? `${normal[2]}:${normal[3]}` : normal[2];
    const [, protocol, hostname, port = "", pathname, search = ""] = normal;
    this.#parts = { href, origin: `${protocol}//${host}`, protocol, username: "", password: "", host, hostname, port, pathname, search, hash: "" };
  }

  static canParse(url: unknown, base?: unknown): boolean {
    return URL.parse(url, base) !== null;
  }

  static parse(url: unknown, base?: unknown): URL | null {
    try {
      return new URL(url, base);
    } catch {
      return null;
    }
  }

  get searchParams(): URLSearchParams {
    return this.#parsed().searchParams;
  }

  toString(): string {
    return this.#parts.href;
  }

  toJSON(): string {
    return this.#parts.href;
  }

  get [Symbol.toStringTag](): string {
    return "URL";
  }

  #parsed(): InstanceType<typeof Parsed> {
    return this.#parts instanceof Parsed ? this.#parts : (this.#parts = new Parsed(this.#parts.href));
  }

  static {
    for (const part of "href origin protocol username password host hostname port pathname search hash".split(" ") as Part[]) {
      Object.defineProperty(URL.prototype, part, {
        get(this: URL) {
          return this.#parts[part];
        },
        set(this: URL, value: string) {
          Object.assign(this.#parsed(), { [part]: value });
        },
      });
    }
  }
}
