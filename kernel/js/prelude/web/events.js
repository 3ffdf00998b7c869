// Events and abort signals. There is no tree of targets, so nothing bubbles.

import { DOMException, Map, Symbol, TypeError, global, now } from "../builtins.js";
import { setTimeout } from "../timers.js";
import { describeAs, properties } from "./describe.js";

/**
 * @typedef {((event: Event) => void) | { handleEvent(event: Event): void }} Listener
 * @typedef {{ once?: boolean, signal?: AbortSignal }} ListenerOptions
 */

const { queueMicrotask } = global;

/** @type {(event: Event) => boolean} */
let isStopped;

export class Event {
  #stopped = false;
  defaultPrevented = false;
  timeStamp = now();
  /** @type {EventTarget | null} */
  target = null;
  /** @type {EventTarget | null} */
  currentTarget = null;

  static {
    isStopped = (event) => event.#stopped;
  }

  /**
   * @param {string} type
   * @param {EventInit} [options]
   */
  constructor(type, options) {
    this.type = `${type}`;
    this.bubbles = !!options?.bubbles;
    this.cancelable = !!options?.cancelable;
  }

  preventDefault() {
    this.defaultPrevented ||= this.cancelable;
  }

  stopPropagation() {}

  stopImmediatePropagation() {
    this.#stopped = true;
  }
}

export class CustomEvent extends Event {
  /**
   * @param {string} type
   * @param {CustomEventInit} [options]
   */
  constructor(type, options) {
    super(type, options);
    this.detail = options?.detail ?? null;
  }
}

export class EventTarget {
  /** @type {globalThis.Map<string, globalThis.Map<Listener, { once: boolean }>>} */
  #listeners = new Map();

  /** @type {(type: string, listener: Listener | null, options?: ListenerOptions) => void} */
  addEventListener(type, listener, options) {
    if (!listener || options?.signal?.aborted) return;
    const listeners = this.#listeners.get(type) ?? new Map();
    this.#listeners.set(type, listeners);
    if (!listeners.has(listener)) listeners.set(listener, { once: !!options?.once });
    options?.signal?.addEventListener("abort", () => listeners.delete(listener));
  }

  /** @type {(type: string, listener: Listener) => void} */
  removeEventListener(type, listener) {
    this.#listeners.get(type)?.delete(listener);
  }

  /** @param {Event} event */
  dispatchEvent(event) {
    if (!(event instanceof Event)) throw new TypeError("dispatchEvent needs an Event");
    event.target = event.currentTarget = this;
    const listeners = this.#listeners.get(event.type) ?? new Map();
    // A listener added meanwhile waits for the next event.
    for (const [listener, { once }] of new Map(listeners)) {
      if (isStopped(event) || !listeners.has(listener)) continue;
      if (once) listeners.delete(listener);
      try {
        if (typeof listener === "function") listener.call(this, event);
        else listener.handleEvent(event);
      } catch (error) {
        queueMicrotask(() => {
          throw error;
        });
      }
    }
    event.currentTarget = null;
    return !event.defaultPrevented;
  }
}

const FROM_CONTROLLER = Symbol();

/** @type {(signal: AbortSignal, reason: unknown) => void} */
let abort;

export class AbortSignal extends EventTarget {
  /** @type {unknown} Never `undefined` once aborted. */
  #reason;
  /** @type {((event: Event) => void) | null} */
  onabort = null;

  static {
    abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
      if (signal.aborted) return;
      signal.#reason = reason;
      signal.dispatchEvent(new Event("abort"));
    };
  }

  /** @param {symbol} [key] */
  constructor(key) {
    if (key !== FROM_CONTROLLER) throw new TypeError("Illegal constructor. Use new AbortController().signal");
    super();
    this.addEventListener("abort", (event) => this.onabort?.(event));
  }

  get aborted() {
    return this.#reason !== undefined;
  }

  get reason() {
    return this.#reason;
  }

  throwIfAborted() {
    if (this.aborted) throw this.#reason;
  }

  /** @param {unknown} [reason] */
  static abort(reason) {
    const signal = new AbortSignal(FROM_CONTROLLER);
    abort(signal, reason);
    return signal;
  }

  /** @param {number} milliseconds */
  static timeout(milliseconds) {
    const signal = new AbortSignal(FROM_CONTROLLER);
    setTimeout(
      () => abort(signal, new DOMException("The operation was aborted due to timeout", "TimeoutError")),
      milliseconds,
    ).unref();
    return signal;
  }

  /** @param {Iterable<AbortSignal>} sources */
  static any(sources) {
    const signal = new AbortSignal(FROM_CONTROLLER);
    for (const source of sources) {
      if (source.aborted) abort(signal, source.reason);
      source.addEventListener("abort", () => abort(signal, source.reason), { signal });
    }
    return signal;
  }
}

export class AbortController {
  #signal = new AbortSignal(FROM_CONTROLLER);

  get signal() {
    return this.#signal;
  }

  /** @param {unknown} [reason] */
  abort(reason) {
    abort(this.#signal, reason);
  }
}

describeAs(Event, properties("type", "defaultPrevented", "cancelable", "timeStamp"));
describeAs(AbortSignal, properties("aborted"));
describeAs(AbortController, properties("signal"));
