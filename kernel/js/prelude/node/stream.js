// node:stream: the library's, which lacks the bridges to web streams and the consumers.

import { Object, TextDecoder, parseJson } from "../builtins.js";
import { load } from "../lazy.js";
import { Blob } from "../web/blob.js";
import { streams } from "../web/streams.js";
import { Buffer } from "./buffer.js";
import { standIns } from "./errors.js";

const { Duplex, Readable, Stream, Writable } = load("library/stream.js");

Object.assign(Readable, {
  /** @type {(stream: ReadableStream, options?: object) => object} */
  fromWeb: (stream, options) => Readable.from(stream, { objectMode: false, ...options }),
  toWeb: (/** @type {AsyncIterable<unknown>} */ stream) => /** @type {any} */ (streams().ReadableStream).from(stream),
});
Object.assign(Writable, standIns("Writable", "fromWeb toWeb"));
Object.assign(Duplex, standIns("Duplex", "fromWeb toWeb"));

/** @typedef {AsyncIterable<any>} Source */

/** @param {Source} source */
async function blob(source) {
  const chunks = [];
  for await (const chunk of source) chunks.push(chunk);
  return new Blob(chunks);
}

const arrayBuffer = async (/** @type {Source} */ source) => (await blob(source)).arrayBuffer();
const text = async (/** @type {Source} */ source) => new TextDecoder().decode(await arrayBuffer(source));

export const consumers = {
  arrayBuffer,
  blob,
  text,
  buffer: async (/** @type {Source} */ source) => Buffer.from(await arrayBuffer(source)),
  json: async (/** @type {Source} */ source) => parseJson(await text(source)),
};

export default Stream;
