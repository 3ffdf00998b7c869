// node:events: the library's emitter. Its `on` and `once` name variables that it lacks, and take no signal.

import { Object, Promise } from "../builtins.js";
import { load } from "../lazy.js";
import { aborted } from "./errors.js";

/** @typedef {{ signal?: AbortSignal }} Options */

/**
 * Listens until the function that it gives is called. `emitter` may be an EventTarget.
 * @type {(emitter: any, name: unknown, signal: AbortSignal | undefined, take: (args: unknown[]) => void, fail: (error: unknown) => void) => () => void}
 */
function listen(emitter, name, signal, take, fail) {
  if (signal?.aborted) throw aborted(signal);
  const onEvent = (/** @type {unknown[]} */ ...args) => take(args);
  const onAbort = () => fail(aborted(/** @type {AbortSignal} */ (signal)));
  const [add, remove] = emitter.on ? ["on", "removeListener"] : ["addEventListener", "removeEventListener"];
  emitter[add](name, onEvent);
  if (name !== "error") emitter.on?.("error", fail);
  signal?.addEventListener("abort", onAbort);
  return () => {
    emitter[remove](name, onEvent);
    emitter.removeListener?.("error", fail);
    signal?.removeEventListener("abort", onAbort);
  };
}

/** @type {(emitter: unknown, name: unknown, options?: Options) => Promise<unknown>} */
const once = (emitter, name, { signal } = {}) =>
  new Promise((resolve, reject) => {
    const stop = listen(emitter, name, signal, (args) => (stop(), resolve(args)), (error) => (stop(), reject(error)));
  });

/** @type {(emitter: unknown, name: unknown, options?: Options) => AsyncIterable<unknown>} */
function on(emitter, name, { signal } = {}) {
  /** @type {{ args?: unknown[], error?: unknown }[]} An error waits its turn, behind the events that came before it. */
  const queue = [];
  /** @type {(() => void) | undefined} */
  let wake;
  /** @param {(typeof queue)[0]} item */
  const put = (item) => (queue.push(item), wake?.());
  const stop = listen(emitter, name, signal, (args) => put({ args }), (error) => (stop(), put({ error })));
  return (async function* () {
    try {
      for (;;) {
        if (queue.length === 0) await new Promise((resolve) => (wake = () => resolve(undefined)));
        const { args, error } = queue.shift() ?? {};
        if (!args) throw error;
        yield args;
      }
    } finally {
      stop();
    }
  })();
}

export default Object.assign(load("library/events.js").default, { on, once });
