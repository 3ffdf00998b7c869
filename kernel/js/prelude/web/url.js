// What the engine's URL lacks, and a whole URLSearchParams: the engine's takes only a string, has
// no iterators and belongs to no URL.

import {
  Object,
  TypeError,
  Uint8Array,
  WeakMap,
  customInspect,
  define,
  detach,
  detachGetter,
  getOwnPropertyDescriptor,
  global,
  install,
  iterator,
  toStringTag,
} from "../builtins.js";
import { inspect } from "../inspect.js";
import { describeAs, properties } from "./describe.js";

const { Headers, URL, encodeURIComponent } = global;
const decoder = new global.TextDecoder("utf-8", { ignoreBOM: true });

/** @param {unknown} value */
const wellFormed = (value) => `${value}`.toWellFormed();

/** @param {string} text */
function decode(text) {
  return text
    .replaceAll("+", " ")
    .replace(/(?:%[\da-f]{2})+/gi, (run) => decoder.decode(Uint8Array.fromHex(run.replaceAll("%", ""))));
}

/** @param {string} text */
function encode(text) {
  const escape = (/** @type {string} */ found) =>
    found === "%20" ? "+" : `%${found.charCodeAt(0).toString(16).toUpperCase()}`;
  return encodeURIComponent(text).replace(/[!'()~]|%20/g, escape);
}

/**
 * @param {string} query
 * @returns {[string, string][]}
 */
function parse(query) {
  const fields = query
    .replace(/^\?/, "")
    .split("&")
    .filter((field) => field !== "");
  return fields.map((field) => {
    const equals = field.includes("=") ? field.indexOf("=") : field.length;
    return [decode(field.slice(0, equals)), decode(field.slice(equals + 1))];
  });
}

/** @type {(url: URL) => URLSearchParams} */
let paramsOf;
/**
 * Writes into a URL what its parameters have changed.
 * @type {(url: URL) => URL}
 */
let updated;
/**
 * Has a URL's parameters follow its query.
 * @type {(url: URL) => void}
 */
let reread;

/** @param {string} name */
const engineSetter = (name) =>
  detach(/** @type {Function} */ (getOwnPropertyDescriptor(URL.prototype, name)?.set));
const getSearch = detachGetter(URL.prototype, "search");
const setSearch = engineSetter("search");

export class URLSearchParams {
  /** @type {[string, string][]} */
  #list = [];
  /** The URL hears of changes only when it is read, since each writing costs the whole query. */
  #hasChanged = false;

  static {
    const known = new WeakMap();
    const find = WeakMap.prototype.get.bind(known);
    paramsOf = (url) => {
      if (!find(url)) known.set(url, new URLSearchParams(getSearch(url)));
      return find(url);
    };
    updated = (url) => {
      const params = find(url);
      if (params && params.#hasChanged) {
        setSearch(url, params.#serialized());
        params.#hasChanged = false;
      }
      return url;
    };
    reread = (url) => {
      const params = find(url);
      if (params) params.#list = parse(getSearch(url));
    };
  }

  /** @param {any} [init] */
  constructor(init) {
    if (init === undefined || init === null) return;
    if (typeof init !== "object") {
      this.#list = parse(wellFormed(init));
      return;
    }
    for (const entry of init[iterator] ? init : Object.entries(init)) {
      const pair = typeof entry === "object" ? [...entry] : [];
      if (pair.length !== 2) throw new TypeError("Each query pair must be an iterable [name, value]");
      this.#list.push([wellFormed(pair[0]), wellFormed(pair[1])]);
    }
  }

  get #pairs() {
    return this.#list;
  }

  set #pairs(pairs) {
    this.#list = pairs;
    this.#hasChanged = true;
  }

  #serialized() {
    return this.#list.map(([name, value]) => `${encode(name)}=${encode(value)}`).join("&");
  }

  get size() {
    return this.#pairs.length;
  }

  /** @type {(name: string, value: string) => void} */
  append(name, value) {
    const pairs = this.#pairs;
    pairs.push([wellFormed(name), wellFormed(value)]);
    this.#pairs = pairs;
  }

  /** @type {(name: string, value?: string) => void} */
  delete(name, value) {
    const matches = matcher(name, value);
    this.#pairs = this.#pairs.filter((pair) => !matches(pair));
  }

  /** @param {string} name */
  get(name) {
    return this.#pairs.find(matcher(name))?.[1] ?? null;
  }

  /** @param {string} name */
  getAll(name) {
    return this.#pairs.filter(matcher(name)).map((pair) => pair[1]);
  }

  /** @type {(name: string, value?: string) => boolean} */
  has(name, value) {
    return this.#pairs.some(matcher(name, value));
  }

  /** @type {(name: string, value: string) => void} */
  set(name, value) {
    const matches = matcher(name);
    const first = this.#pairs.findIndex(matches);
    const others = this.#pairs.filter((pair) => !matches(pair));
    this.#pairs = others.toSpliced(first === -1 ? others.length : first, 0, [
      wellFormed(name),
      wellFormed(value),
    ]);
  }

  sort() {
    this.#pairs = this.#pairs.toSorted(([a], [b]) => (a < b ? -1 : +(a > b)));
  }

  /** @type {(visit: (value: string, name: string, params: URLSearchParams) => void, receiver?: unknown) => void} */
  forEach(visit, receiver) {
    for (const [name, value] of this.entries()) visit.call(receiver, value, name, this);
  }

  /** @returns {Generator<[string, string]>} */
  *entries() {
    for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
  }

  keys() {
    return this.entries().map((pair) => pair[0]);
  }

  values() {
    return this.entries().map((pair) => pair[1]);
  }

  [iterator]() {
    return this.entries();
  }

  toString() {
    return this.#pairs.length === 0 ? "" : this.#serialized();
  }

  /** @type {(depth: number, options: import("../inspect.js").Options) => string} */
  [customInspect](depth, options) {
    if (depth < 0) return "[Object]";
    const entries = this.#pairs.map(([name, value]) => `${inspect(name)} => ${inspect(value)}`);
    const line = entries.join(", ");
    const inside = line.length > options.breakLength ? `\n  ${entries.join(",\n  ")} ` : line && ` ${line} `;
    return `${this.constructor.name} {${inside}}`;
  }
}

/** @type {(name: string, value?: string) => (pair: [string, string]) => boolean} */
function matcher(name, value) {
  const wanted = wellFormed(name);
  return (pair) => pair[0] === wanted && (value === undefined || pair[1] === wellFormed(value));
}

define(URLSearchParams.prototype, toStringTag, { value: "URLSearchParams", configurable: true });

// These are all the ways to read or replace a URL's query.
for (const name of ["href", "search"]) {
  const [read, write] = [detachGetter(URL.prototype, name), engineSetter(name)];
  install(URL.prototype, {
    get [name]() {
      return read(updated(/** @type {any} */ (this)));
    },
    /** @param {unknown} value */
    set [name](value) {
      const url = /** @type {any} */ (this);
      const text = `${value}`;
      write(updated(url), text);
      reread(url);
    },
  });
}
for (const name of /** @type {const} */ (["toString", "toJSON"])) {
  const read = detach(URL.prototype[name]);
  install(URL.prototype, {
    [name]() {
      return read(updated(/** @type {any} */ (this)));
    },
  });
}

install(URL.prototype, {
  get searchParams() {
    return paramsOf(/** @type {any} */ (this));
  },
});

install(URL, {
  /** @type {(url: string, base?: string) => URL | null} */
  parse(url, base) {
    try {
      return base === undefined ? new URL(url) : new URL(url, base);
    } catch {
      return null;
    }
  },
});

describeAs(
  URL,
  properties(
    "href",
    "origin",
    "protocol",
    "username",
    "password",
    "host",
    "hostname",
    "port",
    "pathname",
    "search",
    "searchParams",
    "hash",
  ),
);
describeAs(Headers, (headers) => Object.fromEntries(headers));
