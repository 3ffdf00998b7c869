// Web streams, which load at first use.

import { installLazily, load, loaded } from "../lazy.js";

const FILE = "web/stream_classes.js";

installLazily(FILE, [
  "ByteLengthQueuingStrategy", "CountQueuingStrategy", "ReadableByteStreamController", "ReadableStream",
  "ReadableStreamBYOBReader", "ReadableStreamBYOBRequest", "ReadableStreamDefaultController", "ReadableStreamDefaultReader",
  "TextDecoderStream", "TextEncoderStream", "TransformStream", "TransformStreamDefaultController", "WritableStream",
  "WritableStreamDefaultController", "WritableStreamDefaultWriter",
]);

/** @returns {typeof globalThis} The classes, by name. */
export function streams() {
  return load(FILE);
}

/**
 * @param {unknown} value
 * @returns {value is ReadableStream}
 */
export function isStream(value) {
  return loaded(FILE) !== undefined && value instanceof streams().ReadableStream;
}
