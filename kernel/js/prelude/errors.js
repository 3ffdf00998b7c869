// What a cell threw, as the name, message and traceback of its result.

import { String, filter, getPrototypeOf, indexOf, join, keys, map, push, slice } from "./builtins.js";
import { inspect } from "./inspect.js";
import { native } from "./native.js";
import { advised, engineFrames } from "./stack.js";

/** Leaves room for the frames within the limit on a traceback. */
const MESSAGE_CHARACTERS = 12000;
const DETAIL_CHARACTERS = 500;
const MAX_RELATED = 8;
const SHOWN_APART = ["name", "message", "stack", "cause", "errors"];

/** @param {string} text */
function brief(text) {
  return text.length > MESSAGE_CHARACTERS ? `${slice(text, 0, MESSAGE_CHARACTERS)}… [cut]` : text;
}

/**
 * Some libraries make errors that the engine does not count as such.
 * @param {any} value
 */
function isError(value) {
  const kind = native.className(value);
  return kind === "Error" || kind === "DOMException" || (kind === "Object" && typeof value.message === "string" && "stack" in value);
}

/**
 * A subclass that sets no `name` goes by its own.
 * @param {any} error
 */
function nameOf(error) {
  const name = String(error.name ?? "") || "Error";
  const className = getPrototypeOf(error)?.constructor?.name;
  const isSubclass = typeof className === "string" && className !== "" && className !== "Object";
  return slice(name === "Error" && isSubclass ? className : name, 0, 200);
}

/** @param {any} error */
function framesOf(error) {
  const stack = (native.className(error) === "Error" && engineFrames(error)) || error.stack;
  return typeof stack === "string" ? native.frames(stack) : "";
}

/**
 * Such as `code`, which the message often leaves out.
 * @param {any} error
 */
function detailsOf(error) {
  let left = MAX_RELATED;
  const shown = filter(keys(error), (key) => indexOf(SHOWN_APART, key) < 0 && left-- > 0);
  return join(map(shown, (key) => `\n  ${key}: ${inspect(error[key], { budget: DETAIL_CHARACTERS })}`), "");
}

/** @param {unknown} thrown */
export function describe(thrown) {
  const description = tell(thrown, []);
  if (!isError(thrown)) description.traceback = `Uncaught ${description.traceback}`;
  return description;
}

/**
 * @param {any} thrown
 * @param {unknown[]} seen The errors that the report has told of already.
 * @returns {{ name: string, message: string, traceback: string }}
 */
function tell(thrown, seen) {
  push(seen, thrown);
  if (!isError(thrown)) {
    const shown = brief(inspect(thrown, { budget: MESSAGE_CHARACTERS }));
    return { name: "Error", message: typeof thrown === "string" ? brief(thrown) : shown, traceback: shown };
  }
  const name = nameOf(thrown);
  const message = advised(brief(String(thrown.message ?? "")));
  let traceback = (message ? `${name}: ${message}` : name) + framesOf(thrown) + detailsOf(thrown);

  /** @type {(heading: string, related: unknown) => void} */
  const append = (heading, related) => {
    if (seen.length > MAX_RELATED || indexOf(seen, related) >= 0) return;
    traceback += `\n${heading} ${tell(related, seen).traceback}`;
  };
  if (thrown.cause !== undefined) append("Caused by", thrown.cause);
  if (name === "AggregateError") {
    for (let index = 0; index < MAX_RELATED && index < thrown.errors?.length; index++) append("Includes", thrown.errors[index]);
  }
  return { name, message, traceback: seen[0] === thrown ? traceback : brief(traceback) };
}

/**
 * Prints a failure that belongs to no cell's result.
 * @param {unknown} thrown
 * @param {boolean} isRejection
 */
export function report(thrown, isRejection) {
  native.writeError(`Uncaught ${isRejection ? "(in promise) " : ""}${tell(thrown, []).traceback}\n`);
}
