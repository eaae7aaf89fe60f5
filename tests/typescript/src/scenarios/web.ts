import { getErrorName, VALUES, type Scenario } from "../subject";

export const fetchSendsAndReceives: Scenario = async ({ mockUrl }) => {
  const response = await fetch(`${mockUrl}/echo?a=é`, { method: "post", body: new URLSearchParams({ a: "b c" }) });
  const copy = response.clone();
  return [response.status, response.headers.getSetCookie(), await response.json(), (await copy.arrayBuffer()).byteLength];
};

export const fetchStreamsItsBody: Scenario = async ({ mockUrl }) => {
  const parts = ["one", "two"];
  const body = new ReadableStream({ pull: (controller) => (parts.length ? controller.enqueue(new TextEncoder().encode(parts.shift())) : controller.close()) });
  return (await fetch(`${mockUrl}/echo`, { method: "PUT", body })).json();
};

export const fetchCanBeAborted: Scenario = async ({ mockUrl }) => [
  await getErrorName(() => fetch(`${mockUrl}/hang`, { signal: AbortSignal.timeout(20) })),
  await getErrorName(() => fetch(`${mockUrl}/hang`, { signal: AbortSignal.abort() })),
];

export const headers: Scenario = async () => {
  const headers = new Headers([["B", " 1 "], ["a", "2"], ["b", "3"], ["Set-Cookie", "x"], ["set-cookie", "y"]]);
  const copy = new Headers(headers);
  copy.set("b", "4");
  copy.delete("A");
  return [[...headers], [...copy], copy.has("a"), await getErrorName(() => headers.set("a b", "")), await getErrorName(() => headers.set("a", "1\r\nb: 2"))];
};

export const requestsAndResponses: Scenario = async () => {
  const request = new Request(new Request("http://A.test/a/../b", { method: "POST", body: "x" }), { headers: { a: "1" } });
  const json = Response.json({ a: 1 }, { status: 202 });
  const wrapped = new Response(json.body, json);
  return [
    [request.url, request.method, [...request.headers], await request.text(), request.bodyUsed],
    [wrapped.status, [...wrapped.headers], await wrapped.json(), Response.redirect("http://a.test").headers.get("location")],
    await Promise.all([() => new Request("http://a", { body: "x" }), () => new Request("/a"), () => new Response("", { status: 99 })].map(getErrorName)),
  ];
};

export const urls: Scenario = () => {
  const url = new URL("../é?a=1&a=%ff+2#c", "HTTPS://bücher.example:443/x/y/z");
  url.searchParams.append("b", "&");
  const hosts = "a.b-c 1.2.3.4 01.2.3.4 a.1 a.0x1 A a:80 a:443 a:8080 a:08 a:99999 u@a".split(" ");
  const suffixes = ["", "/", "/a//b?c=d?", "/a/./%2E%2e/", "/?", "/?'", "/#"];
  const getUrlParts = (parsed: URL | null) => parsed && [parsed.href, parsed.origin, parsed.host, parsed.port, parsed.pathname, parsed.search];
  const changed = Object.assign(new URL("http://a/b?c"), { pathname: "d e" });
  return [getUrlParts(url), url.searchParams.getAll("a"), getUrlParts(changed), hosts.map((host) => suffixes.map((suffix) => getUrlParts(URL.parse(`http://${host}${suffix}`))))];
};

export const textEncoding: Scenario = async () => {
  const decoder = new TextDecoder();
  const parts = [[0xef, 0xbb], [0xbf, 0xf0, 0x9f], [0x98, 0x80, 0xc3]].map((bytes) => decoder.decode(Uint8Array.from(bytes), { stream: true }));
  const invalidUtf8 = Uint8Array.of(0xe2, 0x82, 0x41, 0xed, 0xa0, 0x80, 0xc3, 0xa9, 0xc0, 0xf4, 0x90);
  return [
    [parts, decoder.decode(), decoder.decode(invalidUtf8), await getErrorName(() => new TextDecoder("utf-8", { fatal: true }).decode(invalidUtf8))],
    [new TextEncoder().encode("é\ud800"), { ...new TextEncoder().encodeInto("a😀b", new Uint8Array(4)) }, atob(btoa("\xff"))],
  ];
};

export const cloningAndRandomness: Scenario = () => [
  structuredClone(VALUES),
  /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/.test(crypto.randomUUID()),
  new Set(Array.from({ length: 200 }, Math.random).filter((number) => number >= 0 && number < 1)).size,
];

export const accessingABodyDoesNotConsumeIt: Scenario = async ({ getStub }) => {
  const constructed = new Response("abc");
  const fetched = await getStub("a").fetch("http://a/", { method: "PUT", body: "x" });
  const partlyRead = new Response("a");
  const initialState = [Boolean(constructed.body), Boolean(fetched.body), constructed.bodyUsed];
  const copy = constructed.clone();
  const reader = partlyRead.body?.getReader();
  await reader?.read();
  reader?.releaseLock();
  return [initialState, await constructed.text(), await copy.text(), await fetched.text(), constructed.bodyUsed, partlyRead.bodyUsed];
};

export const hashesAndSignatures: Scenario = async () => {
  const { subtle } = crypto;
  const data = new TextEncoder().encode("é");
  const key = await subtle.importKey("raw", data, { name: "HMAC", hash: "SHA-256" }, false, ["sign", "verify"]);
  const signature = await subtle.sign("HMAC", key, data);
  const digests = await Promise.all(["SHA-1", "sha-256", "SHA-384", "SHA-512"].map((hash) => subtle.digest(hash, data)));
  return [digests, signature, await Promise.all([signature, digests[0], digests[1]].map((candidate) => subtle.verify("HMAC", key, candidate, data)))];
};

export const deepRecursionAndNestingAreHandled: Scenario = async () => {
  const recurseAsync = async (depth: number): Promise<number> => (depth ? 1 + (await recurseAsync(depth - 1)) : 0);
  const recurse = (depth: number): number => (depth ? 1 + recurse(depth - 1) : 0);
  const createNestedJson = (depth: number) => "[".repeat(depth) + "]".repeat(depth);
  return [await recurseAsync(400), recurse(3000), JSON.stringify(JSON.parse(createNestedJson(900))).length, await getErrorName(() => JSON.parse("[".repeat(100_000)))];
};

export const theDefaultLocale: Scenario = () => {
  const date = new Date(Date.UTC(2001, 0, 5, 3, 4, 5));
  return [1234567.8916, -1000, 0.5, 123n ** 4n].map((number) => number.toLocaleString()).concat(date.toLocaleDateString(), date.toLocaleString().slice(0, 17));
};
