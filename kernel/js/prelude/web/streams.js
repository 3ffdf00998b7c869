// Web streams. The library is compiled at first use, so a kernel that has none pays nothing.

import { Object, apply, define, global, install, keys } from "../builtins.js";
import { native } from "../native.js";
import { queueMicrotask } from "../timers.js";
import { describeAs, properties } from "./describe.js";
import { TextDecoder } from "./encoding.js";
import { AbortController } from "./events.js";

const CLASSES = [
  "ByteLengthQueuingStrategy", "CountQueuingStrategy", "ReadableByteStreamController", "ReadableStream",
  "ReadableStreamBYOBReader", "ReadableStreamBYOBRequest", "ReadableStreamDefaultController", "ReadableStreamDefaultReader",
  "TextDecoderStream", "TextEncoderStream", "TransformStream", "TransformStreamDefaultController", "WritableStream",
  "WritableStreamDefaultController", "WritableStreamDefaultWriter",
];

const { ArrayBuffer, DOMException, DataView, Error, Function, Math, Number, Promise, RangeError, String, Symbol } = global;
const { TextEncoder, TypeError, Uint8Array } = global;
/** The globals that the library names, which a cell may have hidden by the time it runs. */
const SCOPE = {
  AbortController, ArrayBuffer, DataView, Error, Function, Math, Number, Object, Promise, RangeError, String, Symbol, TypeError,
  Uint8Array, queueMicrotask, globalThis: { DOMException },
};

/** @type {any} */
let loaded;

/** @returns {typeof globalThis} The classes, by name. */
export function streams() {
  return (loaded ??= load());
}

/**
 * @param {unknown} value
 * @returns {value is ReadableStream}
 */
export function isStream(value) {
  return loaded !== undefined && value instanceof loaded.ReadableStream;
}

function load() {
  /** @type {any} */
  const classes = {};
  const scope = { ...SCOPE, exports: classes, module: {} };
  apply(native.compileStreams(keys(scope).join()), undefined, Object.values(scope));
  describeAs(classes.ReadableStream, properties("locked"));
  describeAs(classes.WritableStream, properties("locked"));
  describeAs(classes.TransformStream, properties("readable", "writable"));
  return { ...classes, ...textStreams(classes.TransformStream) };
}

/** @param {typeof globalThis.TransformStream} TransformStream */
function textStreams(TransformStream) {
  /** @type {(controller: TransformStreamDefaultController, chunk: string | Uint8Array) => void} */
  const pass = (controller, chunk) => (chunk.length > 0 ? controller.enqueue(chunk) : undefined);

  class TextDecoderStream extends TransformStream {
    /**
     * @param {string} [label]
     * @param {TextDecoderOptions} [options]
     */
    constructor(label, options) {
      const decoder = new TextDecoder(label, options);
      super({
        transform: (chunk, controller) => pass(controller, decoder.decode(chunk, { stream: true })),
        flush: (controller) => pass(controller, decoder.decode()),
      });
      this.encoding = decoder.encoding;
    }
  }

  class TextEncoderStream extends TransformStream {
    encoding = "utf-8";

    constructor() {
      const encoder = new TextEncoder();
      // The first half of a surrogate pair waits for the next chunk.
      let half = "";
      super({
        transform(chunk, controller) {
          const text = `${half}${chunk}`;
          half = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
          pass(controller, encoder.encode(text.slice(0, text.length - half.length)));
        },
        flush: (controller) => pass(controller, encoder.encode(half)),
      });
    }
  }

  return { TextDecoderStream, TextEncoderStream };
}

for (const name of CLASSES) {
  install(global, {
    get [name]() {
      return /** @type {any} */ (streams())[name];
    },
    /** @param {unknown} value */
    set [name](value) {
      define(global, name, { value, writable: true });
    },
  });
}
