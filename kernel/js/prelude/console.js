// Node's console. `warn` and `error` go to standard error, which is the same output unless streams are split.

import {
  Error,
  TypeError,
  apply,
  floor,
  forEach,
  isArray,
  now,
  push,
  slice,
  table,
  toFixed,
  toWellFormed,
} from "./builtins.js";
import { format } from "./format.js";
import { inspect } from "./inspect.js";
import { indented } from "./inspect/text.js";
import { native } from "./native.js";
import { engineFrames, nodeStack } from "./stack.js";
import { tableText } from "./table.js";

const counts = table();
const startTimes = table();
let margin = "";

/** @param {string} text */
function writeLine(text, write = native.write) {
  write(toWellFormed(`${margin}${indented(text, margin)}\n`));
}

/** @param {unknown[]} args */
function log(...args) {
  writeLine(apply(format, undefined, args));
}

/** @param {unknown[]} args */
function error(...args) {
  writeLine(apply(format, undefined, args), native.writeError);
}

/** @param {unknown[]} label */
function group(...label) {
  if (label.length > 0) apply(log, undefined, label);
  margin += "  ";
}

/** @param {number} milliseconds */
function durationText(milliseconds) {
  if (milliseconds < 1000) return `${+toFixed(milliseconds, 3)}ms`;
  if (milliseconds < 60_000) return `${toFixed(milliseconds / 1000, 3)}s`;
  const seconds = slice(toFixed(100 + (milliseconds % 60_000) / 1000, 3), 1);
  return `${floor(milliseconds / 60_000)}:${seconds} (m:ss.mmm)`;
}

/** @type {(method: string, label: string, extra: unknown[]) => void} */
function logTime(method, label, extra) {
  if (!startTimes.has(label)) return log(`Warning: No such label '${label}' for console.${method}()`);
  /** @type {unknown[]} */
  const args = ["%s: %s", label, durationText(now() - startTimes.get(label))];
  forEach(extra, (value) => push(args, value));
  apply(log, undefined, args);
}

/** Indentation that a failed cell left open would shift the output of every later one. */
export function closeGroups() {
  margin = "";
}

export const console = {
  log,
  info: log,
  debug: log,
  warn: error,
  error,
  dirxml: log,
  group,
  groupCollapsed: group,
  groupEnd() {
    margin = slice(margin, 2);
  },

  /** @type {(value: unknown, options?: import("./inspect.js").Request) => void} */
  dir(value, options) {
    writeLine(inspect(value, { customInspect: false, ...options }));
  },

  /** @type {(data: unknown, properties?: string[]) => void} */
  table(data, properties) {
    if (properties !== undefined && !isArray(properties))
      throw new TypeError("The properties of console.table must be an array");
    if (typeof data === "object" && data !== null) writeLine(tableText(data, properties));
    else log(data);
  },

  /** @type {(condition?: unknown, ...args: unknown[]) => void} */
  assert(condition, ...args) {
    if (condition) return;
    if (args.length === 0) return log("Assertion failed");
    writeLine(`Assertion failed: ${apply(format, undefined, args)}`);
  },

  /** @param {unknown[]} args */
  trace(...args) {
    writeLine(
      nodeStack({ name: "Trace", message: apply(format, undefined, args) }, `${engineFrames(new Error())}`),
    );
  },

  count(label = "default") {
    const count = (counts.get(`${label}`) ?? 0) + 1;
    counts.set(`${label}`, count);
    writeLine(`${label}: ${count}`);
  },
  countReset(label = "default") {
    counts.delete(`${label}`);
  },

  time(label = "default") {
    startTimes.set(`${label}`, now());
  },
  /** @type {(label?: string, ...extra: unknown[]) => void} */
  timeLog(label = "default", ...extra) {
    logTime("timeLog", `${label}`, extra);
  },
  timeEnd(label = "default") {
    logTime("timeEnd", `${label}`, []);
    startTimes.delete(`${label}`);
  },

  /** Output is no terminal, so there is nothing to clear. */
  clear() {},
};
