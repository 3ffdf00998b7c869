// Errors with Node's codes, and the one for all that is missing.

import { Error, Object, TypeError } from "../builtins.js";
import { inspect } from "../inspect.js";

/**
 * @template {Error} T
 * @param {T} error
 * @param {string} code
 */
export const coded = (error, code) => Object.assign(error, { code });

/** @type {(name: string, wanted: string, value: unknown) => Error} */
export function wrongType(name, wanted, value) {
  const received = inspect(value, { depth: 0, budget: 100 });
  return coded(new TypeError(`The "${name}" argument must be ${wanted}. Received ${received}`), "ERR_INVALID_ARG_TYPE");
}

/** @type {(what: string, instead?: string) => Error} */
export function unavailable(what, instead = "") {
  const message = `${what} is not available in a JavaScript cell. ${instead}Run code that needs it with \`node\` in a bash cell.`;
  return coded(new Error(message), "ERR_FEATURE_UNAVAILABLE_ON_PLATFORM");
}

/**
 * For each name, a function that says it is missing. A package can import or extend one, and work if it calls none.
 * @param {string} owner
 * @param {string} names Parted by spaces.
 * @param {string} [instead]
 */
export function standIns(owner, names, instead) {
  /** @param {string} name */
  const standIn = (name) =>
    function () {
      throw unavailable(`${owner}.${name}`, instead);
    };
  return Object.fromEntries(names.split(" ").filter((name) => name !== "").map((name) => [name, standIn(name)]));
}

/** @param {AbortSignal} signal */
export function aborted(signal) {
  return Object.assign(coded(new Error("The operation was aborted", { cause: signal.reason }), "ABORT_ERR"), { name: "AbortError" });
}
