// Takes a function or class apart into its source and the variables that it captured, and puts it
// together again. A captured variable becomes a box, `{ value }`, which functions can share.

import { Error, Object, SyntaxError, WeakMap, define, detach, getOwnPropertyDescriptor, global, ownKeys } from "../builtins.js";
import { native } from "../native.js";

const { Function } = global;
/** @type {(callable: Function) => string} */
export const sourceOf = detach(Function.prototype.toString);
const NAME = /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u;
const CLASS_HEAD = /^class\b\s*(?!extends\b)(?:[\p{ID_Continue}$]+\s+)?extends\b|^class\s+extends\b/u;
const PARENT = "__parent__";

/** @typedef {{ value: unknown }} Box */

/**
 * The boxes behind each scope that a loaded function runs in.
 * @type {WeakMap<object, Map<string, Box>>}
 */
const loadedScopes = new WeakMap();

/** @param {unknown} value */
export const isClass = (value) =>
  typeof value === "function" &&
  native.className(value) === "Function" &&
  getOwnPropertyDescriptor(/** @type {Function} */ (value), "prototype")?.writable === false &&
  sourceOf(/** @type {Function} */ (value)).startsWith("class");

/**
 * Whether evaluating the class's source makes this member.
 * @param {Function} owner
 * @param {PropertyDescriptor} property
 */
export function isInSource(owner, property) {
  const parts = partsOf(property);
  return !property.enumerable && parts.length > 0 && parts.every((part) => sourceOf(owner).includes(sourceOf(part)));
}

/** @type {(property: PropertyDescriptor) => Function[]} */
const partsOf = ({ value, get, set }) => [value, get, set].filter((part) => typeof part === "function");

/**
 * @param {Function} callable
 * @param {Map<number, Box>} boxes By the engine's id for a captured variable.
 */
export function takeApart(callable, boxes) {
  const own = native.captured(callable);
  if (!own) throw new Error("it is or holds a bound or native function");
  const isWhole = isClass(callable);
  const functions = new global.Set([callable]);
  for (const holder of isWhole ? [callable, callable.prototype] : []) {
    const properties = ownKeys(holder).map((key) => /** @type {PropertyDescriptor} */ (getOwnPropertyDescriptor(holder, key)));
    for (const part of properties.filter((it) => isInSource(callable, it)).flatMap(partsOf)) functions.add(part);
  }
  /** @type {Map<string, Box>} */
  const captured = new global.Map();
  let hasPrivateMembers = false;
  for (const part of functions) {
    const variables = native.captured(part)?.variables ?? {};
    for (const index of ownKeys(variables)) {
      const { id, name, value } = variables[/** @type {any} */ (index)];
      const scope = name === "<with>" && loadedScopes.get(value);
      if (scope) {
        scope.forEach((box, inner) => captured.has(inner) || captured.set(inner, box));
      } else if (NAME.test(name) && name !== "arguments") {
        if (!boxes.has(id)) boxes.set(id, { value });
        if (!isWhole || value !== callable) captured.set(name, /** @type {Box} */ (boxes.get(id)));
      } else if (isWhole && name !== "<with>") {
        // The engine keeps private methods and the fields' initialisers in such variables.
        hasPrivateMembers ||= name.startsWith("#");
        if (typeof value === "function") functions.add(value);
      } else {
        throw new Error(`it is or holds a function that uses ${name} of the code around it`);
      }
    }
  }
  return { source: sourceOf(callable), isStrict: own.isStrict, captured, hasPrivateMembers };
}

/** @param {string} expression */
function parses(expression) {
  try {
    return Boolean(Function(`return (${expression}\n)`));
  } catch (error) {
    if (error instanceof SyntaxError) return false;
    throw error;
  }
}

/**
 * The class, extending its parent itself instead of an expression that may mean another by now.
 * @param {string} source
 */
function withGivenParent(source) {
  const head = CLASS_HEAD.exec(source)?.[0];
  for (let body = head?.length ?? -1; body > 0; body = source.indexOf("{", body + 1)) {
    const rewritten = `${head} ${PARENT} ${source.slice(body)}`;
    if (source[body] === "{" && parses(rewritten)) return rewritten;
  }
  return source;
}

/**
 * @param {{ source: string, isStrict: boolean, captured: Map<string, Box> }} parts
 * @param {unknown} self What `this` was around it.
 * @param {unknown} parent A class's.
 * @returns {Function}
 */
export function putTogether({ source, isStrict, captured }, self, parent) {
  const scope = Object.create(null);
  captured.forEach((box, name) => define(scope, name, { get: () => box.value, set: (value) => void (box.value = value) }));
  loadedScopes.set(scope, captured);
  const isMethod = !parses(source);
  const expression = isMethod ? `{${source}}` : withGivenParent(source);
  const maker = `return function (${PARENT}) { ${isStrict ? "'use strict';" : ""} return (${expression}\n) }`;
  const made = Function(captured.size ? `with (arguments[0]) ${maker}` : maker)(scope).call(self, parent);
  return isMethod ? partsOf(/** @type {PropertyDescriptor} */ (getOwnPropertyDescriptor(made, ownKeys(made)[0])))[0] : made;
}
