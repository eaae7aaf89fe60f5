// Tests an app against the real host, with a manually advanced clock.

import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const { version } = JSON.parse(readFileSync(new URL("../package.json", import.meta.url), "utf8"));

const MILLIS_PER_SECOND = 1000;
const NANOS_PER_MILLI = 1e6;

/** @typedef {{ headers: Array<[string, number[]]>, body: number[] }} Content */
/** @typedef {{ id: number, method: string, url: string, content: Content }} OutboundRequest */

/** Like `JSON.stringify`, but serializes a `bigint` as an exact JSON number. @param {unknown} value */
function serializeJson(value) {
  const marker = randomUUID();
  const json = JSON.stringify(value, (_, item) => (typeof item === "bigint" ? marker + item : item));
  return json.replace(new RegExp(`"${marker}(-?\\d+)"`, "g"), "$1");
}

/** @param {number} milliseconds */
function toRustDuration(milliseconds) {
  return {
    secs: Math.floor(milliseconds / MILLIS_PER_SECOND),
    nanos: Math.round((milliseconds % MILLIS_PER_SECOND) * NANOS_PER_MILLI),
  };
}

/** @param {Response} response @returns {Promise<[number, Content]>} */
async function serializeResponse(response) {
  /** @type {Content["headers"]} */
  const headers = [...response.headers].map(([name, value]) => [name, [...Buffer.from(value)]]);
  const body = [...Buffer.from(await response.arrayBuffer())];
  return [response.status, { headers, body }];
}

/** Every method resolves once the host is quiescent, with all remaining work blocked on the clock. */
export class Host {
  /** The base URL for HTTP requests and WebSockets. */
  url = "";
  /** The root token. */
  token = "";
  /** The current time of the host's clock. */
  now = new Date();
  /**
   * The mock for outbound HTTP requests, which fail while this is undefined.
   * @type {((request: Request) => Response | Promise<Response>) | undefined}
   */
  onRequest;

  #setup;
  /** @type {import("node:child_process").ChildProcessByStdio<import("node:stream").Writable, import("node:stream").Readable, null> | undefined} */
  #process;
  /** @type {Array<{ resolve(value?: unknown): void, reject(error: Error): void }>} */
  #pendingCommands = [];
  /** @type {Map<number, (reply: { Ok?: string, Err?: string }) => void>} */
  #pendingCalls = new Map();
  #lastCallId = 0;

  /** @param {string} app @param {Record<string, string>} secrets */
  constructor(app, secrets) {
    this.#setup = { app: resolve(app), data: mkdtempSync(join(tmpdir(), "dormouse-")), secrets: Object.entries(secrets) };
  }

  /**
   * Builds the app and starts a host with no data, which stops when the test ends.
   * @param {{ after(stop: () => Promise<void>): void }} test The context of a `node:test` test.
   * @param {{ app?: string, secrets?: Record<string, string> }} [options]
   */
  static async start(test, { app = ".", secrets = {} } = {}) {
    const host = new Host(app, secrets);
    test.after(async () => {
      await host.#killProcess();
      rmSync(host.#setup.data, { recursive: true });
    });
    await host.restart();
    return host;
  }

  /**
   * Calls `method` with `values` as its arguments. Returns the result, or throws an error that has `code` and `data`.
   * @param {string} className @param {string} name @param {string} method @param {unknown[]} values
   */
  async call(className, name, method, ...values) {
    const id = ++this.#lastCallId;
    /** @type {Promise<{ Ok?: string, Err?: string }>} */
    const reply = new Promise((resolve) => this.#pendingCalls.set(id, resolve));
    await this.#executeCommand({ Call: { id, class: className, name, method, arguments: serializeJson(values) } });
    const { Ok, Err = "" } = await reply;
    if (Ok === undefined) throw Object.assign(new Error(), JSON.parse(Err));
    return JSON.parse(Ok);
  }

  /** Advances the clock, and runs the timers and alarms that become due. @param {number} milliseconds */
  async advance(milliseconds) {
    await this.#executeCommand({ Advance: toRustDuration(milliseconds) });
  }

  /** Advances the clock to the next alarm. */
  async runNextAlarm() {
    await this.#executeCommand("RunNextAlarm");
  }

  /** Hibernates every idle object. */
  async hibernate() {
    await this.#executeCommand("Hibernate");
  }

  /** Kills the host, and starts a new process on the same data directory. */
  async restart() {
    await this.#killProcess();
    const child = spawn(process.env.DORMOUSE ?? "dormouse", ["test-host", version], { stdio: ["pipe", "pipe", "inherit"] });
    child.on("error", (error) => this.#rejectPending(error));
    child.on("exit", () => this.#rejectPending(new Error("the host process exited")));
    child.stdin.on("error", (error) => this.#rejectPending(error));
    createInterface(child.stdout).on("line", (line) => this.#handleEvent(JSON.parse(line)));
    this.#process = child;
    const { secs, nanos } = toRustDuration(this.now.getTime());
    await this.#executeCommand({ ...this.#setup, now: { secs_since_epoch: secs, nanos_since_epoch: nanos } });
  }

  async #killProcess() {
    if (this.#process?.kill("SIGKILL")) await once(this.#process, "exit");
  }

  /** Fails every pending command and call with `error`. @param {Error} error */
  #rejectPending(error) {
    for (const { reject } of this.#pendingCommands.splice(0)) reject(error);
    const reply = { Err: JSON.stringify({ code: "interrupted", message: error.message }) };
    for (const resolveCall of this.#pendingCalls.values()) resolveCall(reply);
  }

  /** @param {unknown} message */
  #writeMessage(message) {
    this.#process?.stdin.write(`${JSON.stringify(message)}\n`);
  }

  /** Sends `command`, and resolves once the host is quiescent. @param {unknown} command */
  #executeCommand(command) {
    this.#writeMessage(command);
    return new Promise((resolve, reject) => this.#pendingCommands.push({ resolve, reject }));
  }

  /**
   * @param {object} event
   * @param {{ address: string, token: string }} [event.Started]
   * @param {[number, { Ok?: string, Err?: string }]} [event.Reply]
   * @param {OutboundRequest} [event.Request]
   * @param {{ secs_since_epoch: number, nanos_since_epoch: number }} [event.AtRest]
   */
  #handleEvent(event) {
    if (event.Started) {
      this.url = `http://${event.Started.address}`;
      this.token = event.Started.token;
    }
    if (event.Reply) {
      const [id, reply] = event.Reply;
      this.#pendingCalls.get(id)?.(reply);
    }
    if (event.AtRest) {
      const { secs_since_epoch: secs, nanos_since_epoch: nanos } = event.AtRest;
      this.now = new Date(secs * MILLIS_PER_SECOND + Math.ceil(nanos / NANOS_PER_MILLI));
      this.#pendingCommands.shift()?.resolve();
    }
    if (event.Request) void this.#handleRequest(event.Request);
  }

  /** @param {OutboundRequest} request */
  async #handleRequest({ id, method, url, content }) {
    const headers = content.headers.map(([name, value]) => /** @type {[string, string]} */ ([name, Buffer.from(value).toString()]));
    const body = content.body.length ? Buffer.from(content.body) : null;
    const response = await this.onRequest?.(new Request(url, { method, headers, body }));
    this.#writeMessage({ Respond: [id, response ? await serializeResponse(response) : null] });
  }
}
