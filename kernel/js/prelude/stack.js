// An error's `stack` as Node has it, with the name and message first, and what to do about the
// parts of Node that are missing here.

import {
  Error,
  String,
  apply,
  define,
  detach,
  filter,
  forEach,
  getOwnPropertyDescriptor,
  includes,
  install,
  join,
  pattern,
  split,
  table,
} from "./builtins.js";

const ADVICE = table().set("window", "Use globalThis");
forEach(["assert", "fs", "os", "path", "readline", "util"], (name) => ADVICE.set(name, `Load it first: const ${name} = require('${name}')`));
forEach(["CompressionStream", "DecompressionStream", "FormData", "MessageChannel", "WebAssembly", "WebSocket", "Worker"], (name) =>
  ADVICE.set(name, "Run code that needs it with `node` in a bash cell"),
);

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
