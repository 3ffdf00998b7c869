// The classes of web streams: the library's, and those for text.

import { TextEncoder } from "../builtins.js";
import { load } from "../lazy.js";
import { describeAs, properties } from "./describe.js";
import { TextDecoder } from "./encoding.js";

export const {
  ByteLengthQueuingStrategy, CountQueuingStrategy, ReadableByteStreamController, ReadableStream, ReadableStreamBYOBReader,
  ReadableStreamBYOBRequest, ReadableStreamDefaultController, ReadableStreamDefaultReader, TransformStream,
  TransformStreamDefaultController, WritableStream, WritableStreamDefaultController, WritableStreamDefaultWriter,
} = /** @type {typeof globalThis} */ (load("library/web-streams.js"));

describeAs(ReadableStream, properties("locked"));
describeAs(WritableStream, properties("locked"));
describeAs(TransformStream, properties("readable", "writable"));

/** @type {(controller: TransformStreamDefaultController, chunk: string | Uint8Array) => void} */
const pass = (controller, chunk) => (chunk.length > 0 ? controller.enqueue(chunk) : undefined);

export class TextDecoderStream extends TransformStream {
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

export class TextEncoderStream extends TransformStream {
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
