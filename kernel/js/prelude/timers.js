// Node's timers. The host keeps the queue, and knows which cell each timer belongs to.

import { Number, TypeError, apply, min, toPrimitive } from "./builtins.js";
import { report } from "./errors.js";
import { native } from "./native.js";

const MAX_DELAY = 2 ** 31 - 1;

let lastId = 0;

/** @param {unknown} callback */
function checkCallback(callback) {
  if (typeof callback !== "function") throw new TypeError(`The callback must be a function, not ${typeof callback}`);
}

class Timeout {
  #id = (lastId = (lastId % MAX_DELAY) + 1) | 0;
  #isReferenced = true;
  /** @type {(() => void) | undefined} */
  #start;

  /**
   * @param {Function} callback
   * @param {unknown[]} args
   * @param {number} delay
   * @param {boolean} repeats
   */
  constructor(callback, args, delay, repeats) {
    checkCallback(callback);
    this.#start = () => {
      native.setTimer(this.#id, () => apply(callback, this, args), delay | 0, repeats);
      if (!this.#isReferenced) native.refTimer(this.#id, false);
    };
    this.#start();
  }

  /** @param {any} timer A timer or its id. Anything else is ignored, as in Node. */
  static clear(timer) {
    if (typeof timer === "number" || typeof timer === "string") {
      native.clearTimer(Number(timer) | 0);
    } else if (typeof timer === "object" && timer !== null && #id in timer) {
      timer.#start = undefined;
      native.clearTimer(timer.#id);
    }
  }

  refresh() {
    this.#start?.();
    return this;
  }

  close() {
    clearTimeout(this);
    return this;
  }

  // No timer keeps a cell running, so these only decide whether the cell's output counts it as pending.
  ref() {
    native.refTimer(this.#id, (this.#isReferenced = true));
    return this;
  }

  unref() {
    native.refTimer(this.#id, (this.#isReferenced = false));
    return this;
  }

  hasRef() {
    return this.#isReferenced;
  }

  [toPrimitive]() {
    return this.#id;
  }
}

export const clearTimeout = Timeout.clear;

/** @param {unknown} delay */
function milliseconds(delay) {
  const number = Number(delay);
  return number >= 1 ? min(number, MAX_DELAY) : 1;
}

/**
 * @param {Function} callback
 * @param {unknown} [delay]
 * @param {unknown[]} args
 */
export function setTimeout(callback, delay, ...args) {
  return new Timeout(callback, args, milliseconds(delay), false);
}

/**
 * @param {Function} callback
 * @param {unknown} [delay]
 * @param {unknown[]} args
 */
export function setInterval(callback, delay, ...args) {
  return new Timeout(callback, args, milliseconds(delay), true);
}

/**
 * @param {Function} callback
 * @param {unknown[]} args
 */
export function setImmediate(callback, ...args) {
  return new Timeout(callback, args, 0, false);
}

/** @param {() => void} callback */
async function runSoon(callback) {
  await undefined;
  try {
    callback();
  } catch (thrown) {
    report(thrown, false);
  }
}

/**
 * The engine's own would queue a job with no promise, and so with no cell that owns it.
 * @param {() => void} callback
 */
export function queueMicrotask(callback) {
  checkCallback(callback);
  void runSoon(callback);
}
