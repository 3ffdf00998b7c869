// The functions that every cell has without an import.

import {
  Array, Number, Object, RangeError, String, TypeError, apply, forEach, hasOwn, map, min, parseJson, push, toWellFormed,
} from "./builtins.js";
import { console } from "./console.js";
import { inspect } from "./inspect.js";
import { native } from "./native.js";

const MAX_LINE = 2 ** 31 - 1;
const { from: toArray } = Array;
const { isInteger } = Number;
const { fromEntries } = Object;
const { log: writeLine } = console;

/** @param {unknown[]} values */
export function print(...values) {
  apply(writeLine, undefined, values);
}

/** @param {unknown[]} values */
export function log(...values) {
  apply(print, undefined, values);
}

/** @param {unknown} title */
export function phase(title) {
  native.phase(String(title));
}

/**
 * @param {string} helper
 * @param {unknown} path
 */
function checkPath(helper, path) {
  if (typeof path !== "string") throw new TypeError(`${helper}() takes a path as a string, not ${typeof path}`);
  return path;
}

/**
 * @param {string} name
 * @param {unknown} number
 * @param {number} least
 */
function lineCount(name, number, least) {
  if (number === undefined || number === null) return undefined;
  if (typeof number !== "number" || !(isInteger(number) || number === 1 / 0) || number < least) {
    throw new RangeError(`${name} is a whole number of lines from ${least}, so it cannot be ${inspect(number)}`);
  }
  return min(number, MAX_LINE) | 0;
}

/**
 * The text of a UTF-8 file: `limit` lines from line `offset`, counted from 1.
 * @param {string} path
 * @param {{ offset?: number, limit?: number } | number | string} [options] A string is Node's encoding.
 * @param {number} [limit]
 */
export async function read(path, options, limit) {
  const lines = typeof options === "object" && options !== null ? options : { offset: typeof options === "string" ? 1 : options, limit };
  return native.readFile(checkPath("read", path), lineCount("offset", lines.offset, 1) ?? 1, lineCount("limit", lines.limit, 0));
}

/**
 * Writes a UTF-8 file and makes its folders.
 * @param {string} path
 * @param {string} text
 * @param {{ append?: boolean }} [options]
 */
export async function write(path, text, options) {
  if (typeof text !== "string") throw new TypeError(`write() takes text, not ${typeof text}. For data, use JSON.stringify`);
  native.writeFile(checkPath("write", path), toWellFormed(text), !!options?.append);
}

/**
 * Filled at first use, since all kernels share the image.
 * @type {Record<string, string> | undefined}
 */
let variables;

/** The kernel's environment, which `process.env` shows too. */
export function environment() {
  return (variables ??= fromEntries(parseJson(native.environment())));
}

/**
 * All of the kernel's environment, or one variable; with a value, sets it.
 * @param {string} [key]
 * @param {unknown} [value]
 */
export function env(key, value) {
  const all = environment();
  if (key === undefined) return { ...all };
  if (value === undefined) return hasOwn(all, String(key)) ? all[String(key)] : undefined;
  all[String(key)] = String(value);
  return undefined;
}

/**
 * Runs a few functions at a time. Once all have ended: their results, or the first one's error.
 * @param {Iterable<() => unknown>} thunks
 */
export async function parallel(thunks) {
  const tasks = toArray(thunks);
  forEach(tasks, (task, index) => {
    if (typeof task !== "function") throw new TypeError(`parallel() takes functions, as in () => work(), and item ${index} is not one`);
  });
  const results = map(tasks, () => /** @type {unknown} */ (undefined));
  let next = 0;
  const failure = { index: tasks.length, thrown: /** @type {unknown} */ (undefined) };
  const work = async () => {
    while (next < tasks.length) {
      const index = next++;
      try {
        const task = tasks[index];
        results[index] = await task();
      } catch (thrown) {
        if (index > failure.index) continue;
        failure.index = index;
        failure.thrown = thrown;
      }
    }
  };
  /** @type {Promise<void>[]} */
  const workers = [];
  for (let left = min(native.parallelWidth(), tasks.length); left > 0; left--) push(workers, work());
  for (let index = 0; index < workers.length; index++) await workers[index];
  if (failure.index < tasks.length) throw failure.thrown;
  return results;
}

/**
 * Passes every item through each stage in parallel. A stage ends before the next starts.
 * @param {Iterable<unknown>} items
 * @param {((item: any) => unknown)[]} stages
 */
export async function pipeline(items, ...stages) {
  forEach(stages, (stage, index) => {
    if (typeof stage !== "function") throw new TypeError(`pipeline() takes items, then functions, and stage ${index + 1} is not one`);
  });
  let results = toArray(items);
  for (let index = 0; index < stages.length; index++) {
    const stage = stages[index];
    results = await parallel(map(results, (item) => () => stage(item)));
  }
  return results;
}
