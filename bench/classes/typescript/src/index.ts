// The app that workerd runs for every workload, and that Dormouse runs for the `ts-` workloads.

import type { Probe } from "./probe";

export { Probe } from "./probe";
export { Work } from "./work";

declare global {
  interface Env {
    Probe: DurableObjectNamespace<Probe>;
    TOKEN: string;
  }
}

let verificationKey: CryptoKey | undefined;

function decodeBase64Url(encoded: string) {
  return Uint8Array.fromBase64(encoded, { alphabet: "base64url" });
}

/** Returns whether `token` is an unexpired JWT that is signed with `secret`. */
async function verifyToken(token: string, secret: string): Promise<boolean> {
  const [header, claims, signature] = token.split(".");
  const encoder = new TextEncoder();
  verificationKey ??= await crypto.subtle.importKey("raw", encoder.encode(secret), { name: "HMAC", hash: "SHA-256" }, false, ["verify"]);
  const hasValidSignature = await crypto.subtle.verify("HMAC", verificationKey, decodeBase64Url(signature), encoder.encode(`${header}.${claims}`));
  if (!hasValidSignature) return false;
  const { exp: expirySeconds } = JSON.parse(new TextDecoder().decode(decodeBase64Url(claims)));
  return expirySeconds > Date.now() / 1000;
}

/** Implements Dormouse's `/call` and `/fetch` routes. */
export default {
  async fetch(request, env, ctx) {
    const token = request.headers.get("authorization")?.slice("Bearer ".length) ?? "";
    // Dormouse strips the root token from a request, and sets `ctx.caller.isRoot` instead.
    const isAuthorized = ctx.caller?.isRoot || token === env.TOKEN || (await verifyToken(token, env.TOKEN));
    if (!isAuthorized) return new Response(null, { status: 401 });
    const [route, className, name, method] = request.url.split("/").slice(-4);
    const object = Reflect.get(env, className).getByName(decodeURIComponent(name));
    if (route === "fetch") return object.fetch(request);
    const body = await request.text();
    return Response.json(await object[method](...(body ? JSON.parse(body) : [])));
  },
} satisfies ExportedHandler;
