// The `Request` of fetch. Options that only a browser can act on are ignored.

import { TypeError, global } from "../builtins.js";
import { Body, copyContent, hasContent, setContent, takeContent, toContent, toHeaders } from "./body.js";
import { describeAs, properties } from "./describe.js";
import { AbortController, AbortSignal } from "./events.js";

const { URL } = global;
const TOKEN = /^[!#$%&'*+.^_`|~\w-]+$/;
const NORMALIZED_METHOD = /^(?:DELETE|GET|HEAD|OPTIONS|POST|PUT)$/i;
const FORBIDDEN_METHOD = /^(?:CONNECT|TRACE|TRACK)$/i;

/**
 * @param {unknown} text
 * @param {string} [base]
 */
export function parseUrl(text, base) {
  const url = URL.parse(`${text}`, base);
  if (!url) throw new TypeError(`Failed to parse URL from ${text}`);
  return url;
}

/** @param {string} method */
function checkMethod(method) {
  if (!TOKEN.test(method) || FORBIDDEN_METHOD.test(method)) throw new TypeError(`'${method}' is not an HTTP method that fetch can send`);
  return NORMALIZED_METHOD.test(method) ? method.toUpperCase() : method;
}

export class Request extends Body {
  /** @type {string} */
  #url;
  /** @type {string} */
  #method;
  /** @type {Headers} */
  #headers;
  /** @type {string} */
  #redirect;
  /** @type {AbortSignal} */
  #signal;

  /**
   * @param {unknown} input
   * @param {any} [init]
   */
  constructor(input, init) {
    super();
    const earlier = input instanceof Request ? input : undefined;
    const url = parseUrl(earlier ? earlier.#url : input);
    if (url.username || url.password) throw new TypeError("A request's URL cannot include credentials. Use an Authorization header");
    this.#url = url.href;
    this.#method = checkMethod(`${init?.method ?? earlier?.method ?? "GET"}`);
    this.#headers = toHeaders(init?.headers ?? earlier?.headers);
    this.#redirect = `${init?.redirect ?? earlier?.redirect ?? "follow"}`;
    if (!/^(?:follow|manual|error)$/.test(this.#redirect)) throw new TypeError("redirect must be 'follow', 'manual' or 'error'");
    this.#signal = (init?.signal === undefined ? earlier?.signal : init.signal) ?? new AbortController().signal;
    if (!(this.#signal instanceof AbortSignal)) throw new TypeError("signal must be an AbortSignal");

    const content = toContent(init?.body, this.#headers);
    if ((content || (earlier && hasContent(earlier))) && (this.#method === "GET" || this.#method === "HEAD")) {
      throw new TypeError("Request with GET/HEAD method cannot have body.");
    }
    setContent(this, content ?? (earlier ? takeContent(earlier) : null));
  }

  get url() {
    return this.#url;
  }

  get method() {
    return this.#method;
  }

  get headers() {
    return this.#headers;
  }

  get redirect() {
    return this.#redirect;
  }

  get signal() {
    return this.#signal;
  }

  clone() {
    const clone = new Request(this.#url, { method: this.#method, headers: this.#headers, redirect: this.#redirect, signal: this.#signal });
    setContent(clone, copyContent(this));
    return clone;
  }
}

describeAs(Request, properties("method", "url", "headers", "redirect", "signal"));
