// An error's `stack` as Node has it, with the name and message first, and what to do about the
// parts of Node that are missing here.

import {
  Error,
  String,
  apply,
  define,
  detach,
  filter,
  getOwnPropertyDescriptor,
  includes,
  install,
  join,
  pattern,
  split,
  table,
} from "./builtins.js";

const FILES = "Use await read(path) and await write(path, text) for files";
const NO_MODULE_PATH = "Paths are relative to the workspace already: use await read('name.txt')";
const NO_COMMONJS = "Declarations stay for later cells without being exported; a file needs export";

const ADVICE = table()
  .set("require", `Use import, as in import { x } from './x.mjs'. There are no Node modules. ${FILES}`)
  .set(
    "process",
    "Use env(name) for the environment, console.log for output, performance.now() for time and return to end the cell",
  )
  .set(
    "Buffer",
    "Use Uint8Array: TextEncoder and TextDecoder for text, and toBase64, toHex, Uint8Array.fromBase64 and Uint8Array.fromHex",
  )
  .set("Intl", "Use toLocaleString and localeCompare, which follow en-US, or toFixed and toISOString")
  .set("__dirname", NO_MODULE_PATH)
  .set("__filename", NO_MODULE_PATH)
  .set("module", NO_COMMONJS)
  .set("exports", NO_COMMONJS)
  .set("fs", FILES)
  .set("window", "Use globalThis");

const UNDEFINED_NAME = pattern(/^(\w+) is not defined$/);
const FRAME = pattern(/^ {4}at /);

/**
 * The message, and what to use instead if it is about a missing part of Node. Those names stay
 * undeclared because libraries test for them with `typeof`.
 * @param {string} message
 */
export function advised(message) {
  const advice = ADVICE.get(UNDEFINED_NAME.exec(message)?.[1]);
  return advice ? `${message}. ${advice}.` : message;
}

/**
 * The first line of a stack.
 * @param {{ name?: unknown, message?: unknown }} error
 */
export function headline(error) {
  const name = error.name === undefined ? "Error" : String(error.name);
  const message = error.message === undefined ? "" : advised(String(error.message));
  return name && message ? `${name}: ${message}` : name || message;
}

/**
 * @param {object} error
 * @param {string} frames As the engine writes them.
 */
export function nodeStack(error, frames) {
  const shown = filter(split(frames, "\n"), (line) => FRAME.test(line) && !includes(line, "cellkeep:"));
  return shown.length === 0 ? headline(error) : `${headline(error)}\n${join(shown, "\n")}`;
}

const accessor = /** @type {{ get: Function, set: (stack: unknown) => void }} */ (
  getOwnPropertyDescriptor(Error.prototype, "stack")
);
const { captureStackTrace } = /** @type {any} */ (Error);

/**
 * The frames that the engine recorded when the error was made, a line each.
 * @type {(error: object) => unknown}
 */
export const engineFrames = detach(accessor.get);

/**
 * @param {object} error
 * @param {unknown} frames Anything, if a cell has set `Error.prepareStackTrace`.
 */
function presented(error, frames) {
  return typeof frames === "string" && (frames === "" || FRAME.test(frames))
    ? nodeStack(error, frames)
    : frames;
}

define(Error.prototype, "stack", {
  get() {
    return presented(this, engineFrames(this));
  },
  set: accessor.set,
});

install(Error, {
  /**
   * @param {{ stack?: unknown }} target
   * @param {Function} [above]
   */
  captureStackTrace(target, above) {
    apply(captureStackTrace, Error, [target, above]);
    const frames = target.stack;
    // A constructor often sets the name only afterwards.
    define(target, "stack", {
      get: () => presented(target, frames),
      set: (value) => define(target, "stack", { value, writable: true }),
    });
  },
});
