// The component's exports. Each call is one turn, which ends when no job is left.

import * as http from "dormouse:class/http@0.1.1";
import * as object from "dormouse:class/object@0.1.1";
import type { Message, Socket } from "dormouse:class/sockets@0.1.1";
import { reply } from "dormouse:class/tasks@0.1.1";
import { env } from "../env";
import { closed, socketOf } from "../sockets";
import { DurableObjectState, ExecutionContext } from "../state";
import { endStorageTurn } from "../storage/index";
import { pack, toJson, unpack } from "../values/json";
import { decodeUtf8, encodeUtf8, ownBuffer } from "../values/utf8";
import { inspect } from "../web/console";
import { Request, Response } from "../web/messages";
import { Misfit, readArguments } from "./arguments";
import { build } from "./build";
import { HostError, notOffered, withStack } from "./errors";
import { complete, type Completion } from "./io";
import { runJobs, running, type Scope } from "./jobs";
import { OUTERMOST } from "./sections";

type Instance = Record<string, ((...values: unknown[]) => unknown) | undefined>;

interface Class {
  new (ctx: DurableObjectState, env: unknown): Instance;
  migrations?: string[];
}

// The SDK has to hear of every close, to let go of the socket.
const HANDLERS = { alarm: ["alarm"], fetch: ["fetch", "socket_close"], webSocketMessage: ["socket_message"] };
const MISTAKES = [TypeError, ReferenceError, RangeError, SyntaxError];
const SIBLINGS = new Set(build.classes);
const NOTHING = { tag: "returned", val: encodeUtf8("null") } as const;

export function eventsOf(app: Record<string, unknown>): object {
  const { description, exported } = build;
  const made = exported === "default" ? frontDoor(app.default as Instance) : (app[exported] as Class);
  let instance: Instance;
  runJobs((error) => {
    throw error;
  });
  return {
    describe() {
      // Types do not show all that it inherits, and its prototype does not show its fields.
      const handlers = Object.entries(HANDLERS).flatMap(([name, needed]) => (name in made.prototype || description.handlers.includes(name) ? needed : []));
      return JSON.stringify({ ...description, handlers, migrations: made.migrations ?? [] });
    },

    construct(id: bigint) {
      running.hasHost = true;
      handle(id, {}, () => {
        instance = new made(new DurableObjectState(), env);
        return OUTERMOST.lastChild;
      });
    },

    call(id: bigint, index: number, bytes: Uint8Array | null) {
      const { name, parameters } = description.methods[index];
      const caller = object.currentCaller();
      const isSibling = caller.who.tag === "object" && SIBLINGS.has(caller.who.val[0]);
      const json = bytes ? decodeUtf8(bytes, true) : "[]";
      if (json === null) return reply(id, { tag: "bad-arguments", val: "the arguments are not UTF-8" });
      const values = isSibling ? (unpack(json) as unknown[]) : readArguments(json, parameters);
      if (values instanceof Misfit) return reply(id, { tag: "bad-arguments", val: values.why.toWellFormed() });
      const answer = (result: unknown) => reply(id, { tag: "returned", val: encodeUtf8(isSibling ? pack(result) : toJson(result)) });
      handle(id, { caller }, () => (instance[name] ?? notOffered(`${name}, which is not a method`)).apply(instance, values), answer, isSibling);
    },

    ring(id: bigint, { scheduled, attempt }: { scheduled: bigint; attempt: number }) {
      handle(id, {}, () => instance.alarm?.({ scheduledTime: Number(scheduled), retryCount: attempt - 1, isRetry: attempt > 1 }));
    },

    fetch(id: bigint, given: http.Request, client: http.Client) {
      const request: Scope["request"] = { client };
      const run = async () => {
        try {
          return await instance.fetch?.(Request.fromHost(given, request));
        } finally {
          request.client = null;
          client[Symbol.dispose]();
        }
      };
      handle(id, { caller: object.currentCaller(), request }, run, (response) => {
        if (!(response instanceof Response)) throw new TypeError("a fetch handler has to return a Response");
        http.respond(id, response.forHost());
      });
    },

    socketMessage(id: bigint, socket: Socket, message: Message) {
      const data = message.tag === "text" ? message.val : ownBuffer(message.val);
      handle(id, { caller: socket.caller() }, () => instance.webSocketMessage?.(socketOf(socket), data));
    },

    socketClose(id: bigint, socket: Socket, code: number, reason: string) {
      handle(id, { caller: socket.caller() }, () => instance.webSocketClose?.(closed(socket), code, reason, code !== 1006));
    },

    complete(io: bigint, completion: Completion) {
      complete(io, completion);
      finishTurn();
    },
  };
}

function frontDoor(handlers: Instance): Class {
  for (const name of ["scheduled", "queue", "email", "tail"]) {
    if (name in handlers) notOffered(`the handler \`${name}\` of a default export`);
  }
  if (typeof handlers.fetch !== "function") throw new TypeError("the default export needs a `fetch` function");
  return class {
    fetch = (request: unknown) => handlers.fetch?.(request, env, new ExecutionContext());
  } as unknown as Class;
}

function handle(id: bigint, scope: Scope, run: () => unknown, answer: (result: unknown) => void = () => reply(id, NOTHING), isSibling = false): void {
  const fail = (error: unknown) => {
    if (MISTAKES.some((kind) => error instanceof kind)) object.log("warn", withStack(error as Error).toWellFormed());
    reply(id, { tag: "failed", val: failure(error, isSibling) });
  };
  const succeed = (result: unknown) => {
    try {
      answer(result);
    } catch (error) {
      fail(error);
    }
  };
  running.scope = scope;
  try {
    const result = run();
    if (typeof result === "object" && typeof (result as Promise<unknown> | null)?.then === "function") Promise.resolve(result).then(succeed, fail);
    else succeed(result);
  } catch (error) {
    fail(error);
  }
  finishTurn();
}

function finishTurn(): void {
  runJobs(reportUncaught);
  endStorageTurn();
}

function reportUncaught(error: unknown): void {
  console.error("Uncaught", error);
}

/** Only the app's own classes get an error's other properties, which may hold what it has sent or read. */
function failure(error: unknown, isSibling: boolean): { message: string; data: string } {
  const isError = error instanceof Error;
  const message = (isError ? String(error.message) : typeof error === "string" ? error : inspect(error)).toWellFormed();
  if (isSibling) {
    try {
      return { message, data: pack(error) };
    } catch {
      // It cannot be cloned, so its name and message have to do.
    }
  }
  const kind = error instanceof HostError ? error.code : undefined;
  return { message, data: JSON.stringify({ name: isError ? String(error.name) : "Error", message, kind }) };
}
