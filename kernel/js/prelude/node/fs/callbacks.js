// node:fs. Every call does its work at once. One with a callback answers in a microtask, and so within its cell.

import { Object, Symbol, define } from "../../builtins.js";
import { load } from "../../lazy.js";
import { queueMicrotask } from "../../timers.js";
import { wrongType } from "../errors.js";
import * as contents from "./contents.js";
import * as entries from "./entries.js";
import { Dirent, Stats, constants } from "./kinds.js";
import promises from "./promises.js";

/** @type {(name: string, work: Function) => (...args: any[]) => void} */
const withCallback = (name, work) => (...args) => {
  const callback = typeof args.at(-1) === "function" || name !== "close" ? args.pop() : () => {};
  if (typeof callback !== "function") throw wrongType("cb", "of type function", callback);
  /** @type {unknown[]} */
  let answer;
  try {
    answer = name === "read" || name === "write" ? [null, work(...args), args[1]] : [null, work(...args)];
  } catch (error) {
    if (/** @type {any} */ (error)?.code === "ERR_INVALID_ARG_TYPE") throw error;
    answer = [error];
  }
  queueMicrotask(() => callback(...answer));
};

/** @type {Record<string, any>} */
const fs = { ...contents, ...entries };
for (const [name, work] of Object.entries(fs)) fs[name.slice(0, -"Sync".length)] = withCallback(name.slice(0, -"Sync".length), work);

/** @type {(path: unknown, callback: (exists: boolean) => void) => void} */
fs.exists = (path, callback) => queueMicrotask(() => callback(entries.existsSync(path)));
fs.exists[Symbol.for("nodejs.util.promisify.custom")] = async (/** @type {unknown} */ path) => entries.existsSync(path);
fs.realpath.native = fs.realpath;
fs.realpathSync.native = fs.realpathSync;

for (const name of ["ReadStream", "WriteStream"]) {
  // Were it enumerable, every import of this module would load the streams.
  define(fs, name, { get: () => load("node/fs/streams.js")[name], configurable: true });
  fs[`create${name}`] = (/** @type {unknown[]} */ ...args) => new (load("node/fs/streams.js")[name])(...args);
}

export default Object.assign(fs, { Dirent, Stats, constants, promises });
