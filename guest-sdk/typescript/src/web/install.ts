// Sets up the globals, before any of the app's modules runs.

import "../runtime/promise";
import "./engine";

import URLSearchParams from "core-js-pure/actual/url-search-params/index.js";
import * as streams from "web-streams-polyfill";
import { needHost, notOffered } from "../runtime/errors";
import { WebSocket, WebSocketPair } from "../sockets";
import { WebSocketRequestResponsePair } from "../state";
import { decode, encode } from "../values/cbor";
import { FixedLengthStream } from "./body";
import { console } from "./console";
import { crypto, random } from "./crypto";
import * as events from "./events";
import { Headers } from "./headers";
import { fetch, Request, Response } from "./messages";
import { CryptoKey } from "./subtle";
import * as text from "./text";
import * as timers from "./timers";
import { URL } from "./url";

Object.assign(globalThis, streams, events, text, timers, {
  self: globalThis,
  console,
  crypto,
  CryptoKey,
  FixedLengthStream,
  Headers,
  IdentityTransformStream: streams.TransformStream,
  Request,
  Response,
  URL,
  URLSearchParams,
  WebSocket,
  WebSocketPair,
  WebSocketRequestResponsePair,
  fetch: async (input: RequestInfo, init?: RequestInit) => (needHost("fetch()"), fetch(input, init)),
  structuredClone: (value: unknown, options?: StructuredSerializeOptions) =>
    options?.transfer?.length ? notOffered("the option `transfer`") : decode(encode(value)),
});

Math.random = random;
