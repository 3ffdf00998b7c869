// The `Response` of fetch.

import { Number, RangeError, TypeError, toJson } from "../builtins.js";
import { Body, copyContent, setContent, toContent, toHeaders } from "./body.js";
import { describeAs, properties } from "./describe.js";
import { parseUrl } from "./request.js";

/** @typedef {{ status: number, statusText: string, type: string, url: string, redirected: boolean }} Facts */

export const REDIRECTS = [301, 302, 303, 307, 308];
export const BODILESS = [101, 103, 204, 205, 304];

/**
 * Makes a response that the constructor could not.
 * @type {(facts: Facts, headers: unknown, content: import("./body.js").Content) => Response}
 */
export let makeResponse;

export class Response extends Body {
  /** @type {Facts} */
  #facts;
  #headers;

  static {
    makeResponse = (facts, headers, content) => {
      const response = new Response(null, { headers });
      response.#facts = facts;
      setContent(response, content);
      return response;
    };
  }

  /**
   * @param {unknown} [body]
   * @param {any} [init]
   */
  constructor(body, init) {
    super();
    const status = Number(init?.status ?? 200) | 0;
    if (status < 200 || status > 599) throw new RangeError("status must be in the range of 200 to 599, inclusive");
    this.#facts = { status, statusText: `${init?.statusText ?? ""}`, type: "default", url: "", redirected: false };
    this.#headers = toHeaders(init?.headers);
    const content = toContent(body, this.#headers);
    if (content && BODILESS.includes(status)) throw new TypeError(`A response with status ${status} cannot have a body`);
    setContent(this, content);
  }

  static error() {
    return makeResponse({ status: 0, statusText: "", type: "error", url: "", redirected: false }, undefined, null);
  }

  /** @type {(data: unknown, init?: ResponseInit) => Response} */
  static json(data, init) {
    const text = toJson(data);
    if (text === undefined) throw new TypeError("Value is not JSON serializable");
    const headers = toHeaders(init?.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    return new Response(text, { status: init?.status, statusText: init?.statusText, headers });
  }

  /** @param {unknown} url */
  static redirect(url, status = 302) {
    if (!REDIRECTS.includes(status)) throw new RangeError(`${status} is not the status of a redirect`);
    return new Response(null, { status, headers: { location: parseUrl(url).href } });
  }

  get status() {
    return this.#facts.status;
  }

  get statusText() {
    return this.#facts.statusText;
  }

  get ok() {
    return this.#facts.status >= 200 && this.#facts.status < 300;
  }

  get type() {
    return this.#facts.type;
  }

  get url() {
    return this.#facts.url;
  }

  get redirected() {
    return this.#facts.redirected;
  }

  get headers() {
    return this.#headers;
  }

  clone() {
    return makeResponse(this.#facts, this.#headers, copyContent(this));
  }
}

describeAs(Response, properties("status", "statusText", "headers", "bodyUsed", "ok", "redirected", "type", "url"));
