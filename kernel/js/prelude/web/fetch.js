// `fetch`: a request's hops, each of which the host judges.

import { TypeError, Uint8Array, define, global } from "../builtins.js";
import { gather, takeContent, toHeaders } from "./body.js";
import { Hop } from "./hop.js";
import { Request } from "./request.js";
import { BODILESS, REDIRECTS, makeResponse } from "./response.js";

const MAX_REDIRECTS = 20;
const STREAMED_BODY_MIB = 64;
const DEFAULT_HEADERS = [["accept", "*/*"], ["user-agent", "cellkeep"]];
/** The host frames the message, and decodes no Content-Encoding. */
const HOST_HEADERS = ["accept-encoding", "connection", "content-length", "expect", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];
const BODY_HEADERS = ["content-encoding", "content-language", "content-location", "content-type"];
const CREDENTIAL_HEADERS = ["authorization", "cookie", "proxy-authorization"];

const { URL } = global;
const decoder = new global.TextDecoder();

/**
 * @typedef {{ url: URL, method: string, headers: Headers, body: Uint8Array | undefined }} Outgoing
 * @typedef {(cause: string) => Error} Failure
 */

/**
 * @param {unknown} input
 * @param {RequestInit} [init]
 */
export async function fetch(input, init) {
  // Made now, while the caller's line is on the stack.
  const error = new TypeError();
  /** @type {Failure} */
  const failure = (cause) => {
    define(error, "message", { value: `fetch failed: ${cause}`, writable: true, configurable: true });
    return error;
  };
  const request = new Request(input, init);
  const { signal, redirect } = request;
  signal.throwIfAborted();
  const content = takeContent(request);
  const isStreamed = content !== null && !(content instanceof Uint8Array);
  /** @param {number} size */
  const checkSize = (size) => {
    if (size > STREAMED_BODY_MIB << 20) throw failure(`a stream as a request's body may give at most ${STREAMED_BODY_MIB} MiB`);
  };
  const body = isStreamed ? await gather(content, checkSize, signal) : (content ?? undefined);
  /** @type {Outgoing} */
  const outgoing = { url: new URL(request.url), method: request.method, headers: request.headers, body };

  for (let redirects = 0; ; redirects++) {
    const hop = new Hop(signal);
    const { status, statusText, headers } = await hop.send(headOf(outgoing, failure), outgoing.body, failure);
    const location = headers.find(([name]) => name === "location")?.[1];
    if (!REDIRECTS.includes(status) || redirect === "manual" || (redirect === "follow" && location === undefined)) {
      const isBodiless = outgoing.method === "HEAD" || BODILESS.includes(status);
      if (isBodiless) hop.close();
      const facts = { status, statusText, type: "basic", url: outgoing.url.href, redirected: redirects > 0 };
      return makeResponse(facts, headers, isBodiless ? null : hop);
    }
    hop.close();
    if (redirect === "error") throw failure("the response is a redirect, and redirect is 'error'");
    if (redirects === MAX_REDIRECTS) throw failure(`more than ${MAX_REDIRECTS} redirects`);
    if (isStreamed && outgoing.body && status !== 303) throw failure("a stream as a request's body cannot follow a redirect");
    follow(outgoing, status, /** @type {string} */ (location), failure);
  }
}

/** @type {(outgoing: Outgoing, failure: Failure) => import("./hop.js").RequestHead} */
function headOf({ url, method, headers, body }, failure) {
  if (url.protocol !== "http:" && url.protocol !== "https:") {
    throw failure(`only http and https URLs can be fetched, not ${url.protocol} Use await read(path) for files`);
  }
  url.hash = "";
  const sent = toHeaders(headers);
  for (const name of HOST_HEADERS) sent.delete(name);
  for (const [name, value] of DEFAULT_HEADERS) if (!sent.has(name)) sent.set(name, value);
  if (body || method === "POST" || method === "PUT") sent.set("content-length", `${body?.length ?? 0}`);
  return { method, url: url.href, headers: [...sent] };
}

/**
 * Turns `outgoing` into the request that a redirect asks for.
 * @type {(outgoing: Outgoing, status: number, location: string, failure: Failure) => void}
 */
function follow(outgoing, status, location, failure) {
  // Servers put raw UTF-8 there, and a header's characters are its bytes.
  const target = decoder.decode(Uint8Array.from(location, (character) => character.charCodeAt(0)));
  const url = URL.parse(target, outgoing.url.href);
  if (!url || url.username || url.password) throw failure("a redirect leads to a URL that is invalid or includes credentials");
  const { method, headers } = outgoing;
  if (status === 303 ? method !== "GET" && method !== "HEAD" : status < 303 && method === "POST") {
    outgoing.method = "GET";
    outgoing.body = undefined;
    for (const name of BODY_HEADERS) headers.delete(name);
  }
  if (url.origin !== outgoing.url.origin) for (const name of CREDENTIAL_HEADERS) headers.delete(name);
  outgoing.url = url;
}
