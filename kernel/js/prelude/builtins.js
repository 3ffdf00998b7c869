// The language's builtins as they were before any cell ran.
//
// A cell may replace a method, and its `const Map = ...` hides the global from modules too. So the
// prelude names no global at run time, and code that reports a cell's results uses no method,
// iterator or spread of an array either.

export const global = globalThis;

export const {
  Array,
  ArrayBuffer,
  BigInt,
  DataView,
  Date,
  DOMException,
  Error,
  Map,
  Number,
  Object,
  Promise,
  Proxy,
  RangeError,
  RegExp,
  Set,
  String,
  Symbol,
  SyntaxError,
  TextDecoder,
  TextEncoder,
  TypeError,
  URL,
  Uint8Array,
  WeakMap,
  crypto: webCrypto,
  decodeURIComponent,
  encodeURIComponent,
  parseFloat,
  parseInt,
} = global;

export const { apply, construct, deleteProperty, getOwnPropertyDescriptor, getPrototypeOf, ownKeys } = global.Reflect;
export const { defineProperty, hasOwn, is, keys, setPrototypeOf } = Object;
export const { floor, max, min, round, sqrt } = global.Math;
export const { parse: parseJson, stringify: toJson } = global.JSON;
export const { isArray } = Array;
export const { asyncIterator, iterator, toPrimitive, toStringTag } = Symbol;
export const now = global.performance.now.bind(global.performance);

/** The key of the method with which Node lets an object describe itself. */
export const customInspect = Symbol.for("nodejs.util.inspect.custom");

const { bind, call } = global.Function.prototype;

/**
 * Turns a method into a function that takes its receiver first.
 * @type {(method: Function) => (receiver: any, ...args: any[]) => any}
 */
export const detach = bind.bind(call);

/**
 * @param {object} prototype
 * @param {PropertyKey} name
 */
export function detachGetter(prototype, name) {
  return detach(/** @type {Function} */ (getOwnPropertyDescriptor(prototype, name)?.get));
}

/** @type {<T>(list: T[], item: T) => number} */
export const push = detach(Array.prototype.push);
/** @type {<T>(list: T[]) => T | undefined} */
export const pop = detach(Array.prototype.pop);
/** @type {<T>(list: ArrayLike<T>, visit: (item: T, index: number) => void) => void} */
export const forEach = detach(Array.prototype.forEach);
/** @type {<T>(list: T[], test: (item: T, index: number) => boolean) => boolean} */
export const every = detach(Array.prototype.every);
/** @type {<T>(list: T[], item: T) => number} */
export const indexOf = detach(Array.prototype.indexOf);
/** @type {(list: string[], separator: string) => string} */
export const join = detach(Array.prototype.join);
/** @type {<T>(list: T[], compare?: (a: T, b: T) => number) => T[]} */
export const sort = detach(Array.prototype.sort);

/**
 * @template T, U
 * @param {ArrayLike<T>} list
 * @param {(item: T, index: number) => U} change
 */
export function map(list, change) {
  /** @type {U[]} */
  const changed = [];
  for (let index = 0; index < list.length; index++) push(changed, change(list[index], index));
  return changed;
}

/**
 * @template T
 * @param {T[]} list
 * @param {(item: T) => boolean} test
 */
export function filter(list, test) {
  /** @type {T[]} */
  const passed = [];
  forEach(list, (item) => test(item) && push(passed, item));
  return passed;
}

/** @type {(text: string, part: string) => boolean} */
export const includes = detach(String.prototype.includes);
/** @type {(text: string, part: string) => boolean} */
export const startsWith = detach(String.prototype.startsWith);
/** @type {(text: string, part: string) => boolean} */
export const endsWith = detach(String.prototype.endsWith);
/** @type {(text: string, part: string, from?: number) => number} */
export const find = detach(String.prototype.indexOf);
/** @type {(text: string, start: number, end?: number) => string} */
export const slice = detach(String.prototype.slice);
/** @type {(text: string, count: number) => string} */
export const repeat = detach(String.prototype.repeat);
/** @type {(text: string, separator: string) => string[]} */
export const split = detach(String.prototype.split);
/** @type {(text: string, index: number) => number} */
export const codePointAt = detach(String.prototype.codePointAt);
/** @type {(text: string) => string} */
export const toWellFormed = detach(String.prototype.toWellFormed);
/** @type {(text: string) => string} */
export const toUpperCase = detach(String.prototype.toUpperCase);
/** @type {(text: string, part: string | RegExp, replacement: (found: string) => string) => string} */
export const replaceAll = detach(String.prototype.replaceAll);
/** @type {(number: number, radix: number) => string} */
export const toRadix = detach(Number.prototype.toString);
/** @type {(number: number, digits: number) => string} */
export const toFixed = detach(Number.prototype.toFixed);

/** @param {object} prototype */
function privateCopy(prototype) {
  return Object.create(null, Object.getOwnPropertyDescriptors(prototype));
}

const regExpMethods = privateCopy(RegExp.prototype);
const mapMethods = privateCopy(Map.prototype);
const { WeakSet } = global;
const weakSetMethods = privateCopy(WeakSet.prototype);

/**
 * The expression, with methods that no cell can reach.
 * @param {RegExp} expression
 * @returns {RegExp}
 */
export function pattern(expression) {
  return setPrototypeOf(expression, regExpMethods);
}

/**
 * A map with methods that no cell can reach.
 * @returns {globalThis.Map<any, any>}
 */
export function table() {
  return setPrototypeOf(new Map(), mapMethods);
}

/**
 * A weak set with methods that no cell can reach.
 * @returns {globalThis.WeakSet<any>}
 */
export function privateSet() {
  return setPrototypeOf(new WeakSet(), weakSetMethods);
}

/**
 * Defines a property whatever a cell has put on `Object.prototype`.
 * @param {object} target
 * @param {PropertyKey} key
 * @param {PropertyDescriptor} descriptor
 */
export function define(target, key, descriptor) {
  defineProperty(target, key, setPrototypeOf(descriptor, null));
}

/**
 * Adds or replaces members as the language defines its own: writable, configurable, not enumerable.
 * @param {object} target
 * @param {object} members
 */
export function install(target, members) {
  forEach(ownKeys(members), (key) =>
    define(target, key, { ...getOwnPropertyDescriptor(members, key), enumerable: false }),
  );
}
