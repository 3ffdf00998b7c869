// Sets up a kernel's globals. It runs once, into the memory image that every kernel starts from.

import { Date, Error, define, global, install, map, now, parseJson } from "./builtins.js";
import { closeGroups } from "./console.js";
import { bindBare, bindInputs, finish, noteOwnGlobals, sendData, variables } from "./data.js";
import { display, displayMedia } from "./display.js";
import { describe, report } from "./errors.js";
import "./globals.js";
import { env, log, parallel, phase, pipeline, print, read, write } from "./helpers.js";
import { inspect } from "./inspect.js";
import { loaded } from "./lazy.js";
import { native } from "./native.js";
import "./saving/main.js";
import { declare, returned, settle } from "./scope.js";
import { clearTimeout, queueMicrotask, setImmediate, setInterval, setTimeout } from "./timers.js";
import { ToolError, agent, bareTool, completion, output, tool, toolSchema } from "./tools.js";

const VALUE_CHARACTERS = 65536;
const wallClock = Date.now;

install(global, {
  agent, completion, display, env, finish, log, output, parallel, phase, pipeline, print, read, tool, ToolError, write,
  tool_schema: toolSchema,
  queueMicrotask, setImmediate, setInterval, setTimeout,
  clearImmediate: clearTimeout, clearInterval: clearTimeout, clearTimeout,
});

// The engine's own `timeOrigin` is fixed when the image is made.
/** @type {number | undefined} */
let timeOrigin;
define(global, "performance", {
  value: {
    now,
    get timeOrigin() {
      return (timeOrigin ??= wallClock() - now());
    },
  },
});

// With the usual 10, an error inside a package would not reach back to the cell's line.
/** @type {any} */ (Error).stackTraceLimit = 50;

noteOwnGlobals();

native.entries = {
  /** @param {string} json The kernel crate's `Bindings`. */
  bind(json) {
    const { inputs, bareTools } = parseJson(json);
    bindBare(map(bareTools, bareTool));
    bindInputs(inputs);
  },
  sendData,
  variables,
  declare,
  settle,
  returned,
  describe,
  report,
  /** @param {unknown} value */
  show(value) {
    try {
      displayMedia(value);
    } catch {
      // A block with bad data or a bad type is still named in the value's text.
    }
    return inspect(value, { budget: VALUE_CHARACTERS });
  },
  /** Undoes what a cell that failed or was stopped has left open. */
  tidy() {
    closeGroups();
    loaded("node/commonjs.js")?.forgetUnfinished();
  },
};
