// The objects that a save names instead of copying: the kernel's builtins, and what modules export.

import { Object, getOwnPropertyDescriptor, getPrototypeOf, global, ownKeys, table } from "../builtins.js";
import { ownGlobals } from "../data.js";
import { lazyGlobals, load } from "../lazy.js";
import { importedModules } from "../scope.js";

/** Reaches `Array.prototype.map`. */
const DEPTH = 3;

/** The prototypes that no global leads to. */
export const hidden = {
  asyncFunction: getPrototypeOf(async () => {}),
  generatorFunction: getPrototypeOf(function* () {}),
  asyncGeneratorFunction: getPrototypeOf(async function* () {}),
};

/** A cell's own data hangs on these. */
const CELLS_MODULE = ["exports", "module", "require"];

/**
 * A way starts with 0 for the globals, 1 for `hidden`, a specifier to import, or one to require in an array.
 * @typedef {(string | number | string[])[]} Way
 */

/** @returns {Map<unknown, Way>} */
export function findLandmarks() {
  const ways = table().set(global, [0]);
  /** @type {[holder: object, way: Way, levelsOfData: number][]} */
  const queue = [];
  /** @type {(value: unknown, way: Way, levelsOfData: number) => void} */
  const note = (value, way, levelsOfData) => {
    if ((Object(value) !== value && typeof value !== "symbol") || ways.has(value)) return;
    ways.set(value, way);
    if (typeof value !== "symbol" && way.length <= DEPTH) queue.push([/** @type {object} */ (value), way, levelsOfData]);
  };
  ownGlobals.forEach((value, name) => typeof name === "string" && note(value, [0, name], +(name === "console")));
  note(hidden, [1], 1);
  const lazy = lazyGlobals();
  lazy.forEach((value, name) => note(value, [0, name], CELLS_MODULE.includes(name) ? 0 : DEPTH));
  if (lazy.size > 0) {
    const { made } = load("node/modules.js");
    for (const name of Object.keys(made)) note(made[name], [[`node:${name}`]], DEPTH);
    // A JSON file is data, which a cell may well have changed.
    for (const [source, exports] of load("node/commonjs.js").required) if (!source.endsWith(".json")) note(exports, [[source]], 1);
  }
  importedModules().forEach((module, source) => note(module, [source], 1));
  for (const [holder, way, levelsOfData] of queue) {
    for (const key of ownKeys(holder)) {
      const property = typeof key === "string" ? getOwnPropertyDescriptor(holder, key) : undefined;
      // What a cell has assigned to a builtin, or keeps in a module's object, is enumerable.
      if (property && (levelsOfData > 0 || !property.enumerable)) note(property.value, [...way, /** @type {string} */ (key)], levelsOfData - 1);
    }
  }
  return ways;
}

/**
 * Whether the way leads to a class of the kernel's own, whose instances may have state that no property shows.
 * @param {Way | undefined} way
 */
export function isKernels(way) {
  const start = way?.[0];
  return start === 0 || (typeof start === "object" && start[0].startsWith("node:"));
}
