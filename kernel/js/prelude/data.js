// Values as data: a cell's inputs and result, its tools' arguments, and the list of its variables.

import {
  Array, Error, String, TypeError, Uint8Array, define, deleteProperty, detach, detachGetter, every, filter, forEach, getOwnPropertyDescriptor,
  global, hasOwn, isArray, join, map, ownKeys, push, slice, sort, startsWith, table, toJson, toWellFormed,
} from "./builtins.js";
import { native } from "./native.js";
import { isDeclaredGlobal } from "./scope.js";

const SUMMARY_CHARACTERS = 100;
const LISTED_VARIABLES = 1000;
const SHOWN_KEYS = 10;
/** Each takes two bytes of JSON at least. */
const MOST_ITEMS = 8 << 20;

const { from } = Array;
const { fromEntries } = global.Object;
const { isView } = global.ArrayBuffer;
const toBase64 = detach(/** @type {any} */ (Uint8Array.prototype).toBase64);
const sizeOf = table().set("Map", detachGetter(global.Map.prototype, "size")).set("Set", detachGetter(global.Set.prototype, "size"));
/** @type {Record<string, unknown>} */
const lexicals = /** @type {any} */ (native.lexicals());
/** The globals that the kernel itself made. */
export const ownGlobals = table();

/**
 * Like `JSON.stringify`, which would give `{}` for most of these.
 * @param {unknown} value
 * @returns {string}
 */
export function toData(value) {
  /** @type {(this: any, key: string, given: any) => unknown} */
  const simpler = function (key, given) {
    // A Buffer is bytes like any others, although its `toJSON` has run by now.
    const part = given?.type === "Buffer" && isView(this[key]) ? this[key] : given;
    const kind = native.className(part);
    if (kind === "Error" || kind === "RegExp" || kind === "Promise") throw new TypeError(`a ${kind} cannot be written as JSON`);
    if (isView(part) && /** @type {any} */ (part).length > MOST_ITEMS * (kind === "Uint8Array" ? 2 : 1)) {
      throw new TypeError("its JSON passes 16 MiB; write it to a file");
    }
    if (kind === "Map") {
      if (!every(from(part.keys()), (name) => typeof name !== "object")) throw new TypeError("a Map's keys must not be objects");
      return fromEntries(part);
    }
    if (kind === "ArrayBuffer") return toBase64(new Uint8Array(part));
    if (kind === "Uint8Array") return toBase64(part);
    return kind === "Set" || isView(part) ? from(part) : part;
  };
  return toJson(value, simpler) ?? "null";
}

/**
 * Gives the host the cell's result.
 * @param {unknown} value
 * @param {boolean} isFinished
 * @returns {boolean} False if the code that calls is an earlier cell's.
 */
export function sendData(value, isFinished = false) {
  let text;
  try {
    if (typeof value === "function" || typeof value === "symbol") throw new TypeError(`a ${typeof value} cannot be written as JSON`);
    text = toData(value);
  } catch (error) {
    return native.data(false, String(error instanceof Error ? error.message : error), isFinished);
  }
  return native.data(true, text, isFinished);
}

/**
 * Ends the cell at once as completed, and gives the caller this value as data.
 * @param {unknown} value
 */
export function finish(value) {
  if (!sendData(value, true)) throw new Error("finish() was called by a cell that has ended");
  // The host interrupts this with an error that no `catch` sees.
  for (;;);
}

/** @param {[string, unknown][]} inputs */
export function bindInputs(inputs) {
  forEach(inputs, ({ 0: name, 1: value }) => define(lexicals, name, { value, writable: true, configurable: true }));
}

/** Notes the globals that no cell made. */
export function noteOwnGlobals() {
  forEach(ownKeys(global), (name) => ownGlobals.set(name, getOwnPropertyDescriptor(global, name)?.value));
}

/** The plain functions of bare tools, by name. */
const bare = table();

/**
 * Makes these functions globals, in place of the last ones. They hide the kernel's own, and a cell's names hide them.
 * @param {[string, Function][]} functions
 */
export function bindBare(functions) {
  bare.forEach((known, name) => {
    if (getOwnPropertyDescriptor(lexicals, name)?.value === known) deleteProperty(lexicals, name);
  });
  bare.clear();
  forEach(functions, ({ 0: name, 1: value }) => {
    if (hasOwn(lexicals, name) || getOwnPropertyDescriptor(global, name)?.value !== ownGlobals.get(name)) return;
    bare.set(name, value);
    bindInputs([[name, value]]);
  });
}

/**
 * The user's names. It calls no getter and no proxy's trap, so it cannot hang.
 * @returns {Map<string, { property: PropertyDescriptor, isLexical: boolean }>}
 */
export function ownVariables() {
  const found = table();
  forEach([global, lexicals], (scope) =>
    forEach(ownKeys(scope), (name) => {
      if (typeof name !== "string" || (scope === global && ownGlobals.has(name) && !isDeclaredGlobal(name))) return;
      const property = /** @type {PropertyDescriptor} */ (getOwnPropertyDescriptor(scope, name));
      if (!bare.has(name) || bare.get(name) !== property.value) found.set(name, { property, isLexical: scope === lexicals });
    }),
  );
  return found;
}

/** Those of them that do not start with `_`, as JSON. */
export function variables() {
  const found = ownVariables();
  /** @type {string[]} */
  const names = [];
  found.forEach((_, name) => startsWith(name, "_") || push(names, name));
  let left = LISTED_VARIABLES;
  const rows = map(filter(sort(names), () => left-- > 0), (name) => {
    const { value, get } = found.get(name)?.property ?? {};
    const type = get ? "import" : value === null ? "null" : native.className(value) || typeof value;
    /** @param {string} text */
    const short = (text) => toJson(toWellFormed(slice(text, 0, SUMMARY_CHARACTERS)));
    return `{"name":${short(name)},"type":${short(type)},"summary":${short(get ? "" : summaryOf(value, type))}}`;
  });
  return `[${join(rows, ",")}]`;
}

/**
 * @param {any} value
 * @param {string} type
 */
function summaryOf(value, type) {
  if (type === "string") return toJson(slice(value, 0, SUMMARY_CHARACTERS));
  if (type === "number" || type === "boolean") return String(value);
  if (type === "Array" && isArray(value)) return `${value.length} items`;
  if (sizeOf.has(type)) return `${sizeOf.get(type)(value)} items`;
  if (type !== "Object") return "";
  const keys = filter(ownKeys(value), (key) => typeof key === "string");
  let left = SHOWN_KEYS;
  return `${keys.length} keys: ${join(/** @type {string[]} */ (filter(keys, () => left-- > 0)), ", ")}`;
}
