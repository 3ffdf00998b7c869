// node:timers and node:timers/promises.

import { Promise } from "../builtins.js";
import { clearTimeout, setImmediate, setInterval, setTimeout } from "../timers.js";
import { aborted } from "./errors.js";

/** @typedef {{ signal?: AbortSignal, ref?: boolean }} Options */

/** @type {(start: (done: () => void) => ReturnType<typeof setTimeout>, value: unknown, options?: Options) => Promise<any>} */
function wait(start, value, { signal, ref = true } = {}) {
  return new Promise((resolve, reject) => {
    if (signal?.aborted) throw aborted(signal);
    const onAbort = () => {
      clearTimeout(timer);
      reject(aborted(/** @type {AbortSignal} */ (signal)));
    };
    const timer = start(() => {
      signal?.removeEventListener("abort", onAbort);
      resolve(value);
    });
    if (!ref) timer.unref();
    signal?.addEventListener("abort", onAbort, { once: true });
  });
}

/** @type {(delay?: number, value?: unknown, options?: Options) => Promise<any>} */
const sleep = (delay, value, options) => wait((done) => setTimeout(done, delay), value, options);
/** @type {(value?: unknown, options?: Options) => Promise<any>} */
const pause = (value, options) => wait(setImmediate, value, options);

const promises = {
  setTimeout: sleep,
  setImmediate: pause,
  /** @type {(delay?: number, value?: unknown, options?: Options) => AsyncGenerator} */
  async *setInterval(delay, value, options) {
    for (;;) yield await sleep(delay, value, options);
  },
  scheduler: {
    /** @type {(delay: number, options?: Options) => Promise<void>} */
    wait: (delay, options) => sleep(delay, undefined, options),
    yield: () => pause(),
  },
};

export default { setTimeout, setInterval, setImmediate, clearTimeout, clearInterval: clearTimeout, clearImmediate: clearTimeout, promises };
