// node:util: the library's, with the console's own way to show values.

import { Object, Symbol, TextEncoder, customInspect, toWellFormed } from "../builtins.js";
import { format } from "../format.js";
import { inspect as show } from "../inspect.js";
import { load } from "../lazy.js";
import { native } from "../native.js";
import { TextDecoder } from "../web/encoding.js";
import timers from "./timers.js";

// oxlint-disable-next-line no-control-regex
const TERMINAL_CODE = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\))/g;
const util = load("library/util.js").default;
const { promisify: promisifyCallback } = util;

/** @type {(value: unknown, options?: import("../inspect.js").Request | boolean, depth?: number) => string} */
const inspect = (value, options, depth) => show(value, typeof options === "object" && options !== null ? options : { showHidden: !!options, depth });

/** @param {any} original */
function promisify(original) {
  if (original === timers.setTimeout) return timers.promises.setTimeout;
  if (original === timers.setImmediate) return timers.promises.setImmediate;
  return original?.[promisify.custom] ?? promisifyCallback(original);
}
promisify.custom = Symbol.for("nodejs.util.promisify.custom");

// The library guesses from a value's tag, which any object can claim.
const types = { ...util.types };
for (const [name, kind] of Object.entries({ isNativeError: "Error", isProxy: "Proxy", isPromise: "Promise", isDate: "Date", isRegExp: "RegExp" })) {
  types[name] = (/** @type {unknown} */ value) => native.className(value) === kind;
}

// The library's own assert reads this same object.
export default Object.assign(util, {
  TextDecoder,
  TextEncoder,
  format,
  formatWithOptions: (/** @type {unknown} */ _options, /** @type {unknown[]} */ ...args) => format(...args),
  inspect: Object.assign(inspect, { custom: customInspect }),
  promisify,
  types,
  stripVTControlCharacters: (/** @type {string} */ text) => text.replace(TERMINAL_CODE, ""),
  /** Output is no terminal, so it has no styles. */
  styleText: (/** @type {unknown} */ _style, /** @type {string} */ text) => text,
  toUSVString: (/** @type {unknown} */ text) => toWellFormed(`${text}`),
  isDeepStrictEqual: (/** @type {unknown} */ one, /** @type {unknown} */ other) => load("node/assert.js").isDeepStrictEqual(one, other),
});
