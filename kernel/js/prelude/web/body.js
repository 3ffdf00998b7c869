// What requests and responses share: headers, and a body that can be read once.

import { ArrayBuffer, TypeError, Uint8Array, asyncIterator, global, iterator, parseJson } from "../builtins.js";
import { load, loaded } from "../lazy.js";
import { Hop } from "./hop.js";
import { isStream, streams } from "./streams.js";
import { URLSearchParams } from "./url.js";

/**
 * A body becomes a stream only when a cell asks for one.
 * @typedef {Uint8Array | Hop | ReadableStream | null} Content
 */

const BLOB = "web/blob.js";
const { Headers, Promise } = global;
const encoder = new global.TextEncoder();
const decoder = new global.TextDecoder();

/**
 * The engine's constructor takes no iterable but an array.
 * @param {any} init
 */
export function toHeaders(init) {
  return new Headers(typeof init === "object" && init?.[iterator] ? [...init] : (init ?? {}));
}

/**
 * The content for what a cell gave as a body. Adds the type that it implies to `headers`.
 * @param {any} given
 * @param {Headers} headers
 * @returns {Content}
 */
export function toContent(given, headers) {
  if (given === undefined || given === null) return null;
  if (given instanceof ArrayBuffer) return new Uint8Array(given.slice(0));
  if (ArrayBuffer.isView(given)) return new Uint8Array(given.buffer, given.byteOffset, given.byteLength).slice();
  const ofBlob = loaded(BLOB)?.bytesOfBlob(given);
  if (ofBlob) {
    if (given.type !== "" && !headers.has("content-type")) headers.set("content-type", given.type);
    return ofBlob;
  }
  if (isStream(given)) {
    if (given.locked || isDisturbed(given)) throw new TypeError("The stream for the body is locked or has been read");
    return given;
  }
  if (given[asyncIterator]) return /** @type {any} */ (streams().ReadableStream).from(asBytes(given));
  const type = given instanceof URLSearchParams ? "application/x-www-form-urlencoded" : "text/plain";
  if (!headers.has("content-type")) headers.set("content-type", `${type};charset=UTF-8`);
  return encoder.encode(`${given}`);
}

/** @param {AsyncIterable<unknown>} chunks */
async function* asBytes(chunks) {
  for await (const chunk of chunks) yield typeof chunk === "string" ? encoder.encode(chunk) : chunk;
}

/**
 * The standard gives no public way to ask, so this reads the pinned library's own mark.
 * @param {any} stream
 * @returns {boolean}
 */
function isDisturbed(stream) {
  return stream["_disturbed"];
}

/**
 * @param {Uint8Array} bytes
 * @returns {UnderlyingDefaultSource}
 */
function bytesSource(bytes) {
  return {
    start(controller) {
      if (bytes.length > 0) controller.enqueue(bytes.slice());
      controller.close();
    },
  };
}

/**
 * @param {Hop} hop
 * @returns {UnderlyingDefaultSource}
 */
function hopSource(hop) {
  let isReading = false;
  return {
    pull(controller) {
      if (isReading) return;
      isReading = true;
      /** @param {Uint8Array | undefined} chunk */
      const take = (chunk) => {
        isReading = false;
        if (chunk) controller.enqueue(chunk);
        else controller.close();
      };
      hop.read(take, (reason) => controller.error(reason));
    },
    cancel: () => hop.close(),
  };
}

/** @param {Uint8Array | Hop} content */
function toStream(content) {
  // Nothing is read ahead, so a body that a cell leaves alone keeps no request pending.
  return new (streams().ReadableStream)(content instanceof Hop ? hopSource(content) : bytesSource(content), { highWaterMark: 0 });
}

/**
 * All of a body's bytes, which the caller may change.
 * @param {Content} content
 * @param {(size: number) => void} [check] Throws to refuse a body that has grown to this size.
 * @param {import("./events.js").AbortSignal} [signal] Cancels a stream.
 */
export async function gather(content, check, signal) {
  if (content === null || content instanceof Uint8Array) return new Uint8Array(content ?? []);
  const reader = content instanceof Hop ? undefined : content.getReader();
  /** @returns {Promise<{ value?: unknown, done: boolean }>} */
  const read = () =>
    reader?.read() ?? new Promise((resolve, reject) => /** @type {Hop} */ (content).read((value) => resolve({ value, done: !value }), reject));
  /** @param {unknown} reason */
  const cancel = (reason) => void reader?.cancel(reason).catch(() => {});
  const onAbort = () => cancel(signal?.reason);
  const chunks = [];
  let size = 0;
  signal?.addEventListener("abort", onAbort);
  try {
    for (let next = await read(); !next.done; next = await read()) {
      if (!(next.value instanceof Uint8Array)) throw new TypeError("A body's stream must give Uint8Array chunks");
      size += next.value.length;
      check?.(size);
      // A cell's stream may fill the same buffer again.
      chunks.push(reader ? next.value.slice() : next.value);
    }
  } catch (error) {
    cancel(error);
    throw error;
  } finally {
    signal?.removeEventListener("abort", onAbort);
  }
  const bytes = new Uint8Array(size);
  let offset = 0;
  for (const chunk of chunks) {
    bytes.set(chunk, offset);
    offset += chunk.length;
  }
  return bytes;
}

/**
 * Hands a body's content to its one reader.
 * @type {(body: Body) => Content}
 */
export let takeContent;
/**
 * The content for a clone.
 * @type {(body: Body) => Content}
 */
export let copyContent;
/** @type {(body: Body, content: Content) => void} */
export let setContent;
/** @type {(body: Body) => boolean} */
export let hasContent;

export class Body {
  /** @type {Content} */
  #content = null;
  #isTaken = false;

  static {
    takeContent = (body) => {
      body.#checkUnused();
      body.#isTaken = body.#content !== null;
      const content = body.#content;
      // An empty stand-in lets the bytes go when their reader does.
      if (content !== null && !isStream(content)) body.#content = new Uint8Array();
      return content;
    };
    copyContent = (body) => {
      body.#checkUnused();
      if (body.#content === null || body.#content instanceof Uint8Array) return body.#content;
      const [own, other] = /** @type {ReadableStream} */ (body.body).tee();
      body.#content = own;
      return other;
    };
    setContent = (body, content) => void (body.#content = content);
    hasContent = (body) => body.#content !== null;
  }

  #checkUnused() {
    if (this.bodyUsed || (isStream(this.#content) && this.#content.locked)) {
      throw new TypeError("Body is unusable: Body has already been read");
    }
  }

  /** @returns {ReadableStream | null} */
  get body() {
    if (this.#content === null || isStream(this.#content)) return this.#content;
    this.#content = toStream(this.#content);
    if (this.#isTaken) this.#content.getReader();
    return this.#content;
  }

  get bodyUsed() {
    return this.#isTaken || (isStream(this.#content) && isDisturbed(this.#content));
  }

  async bytes() {
    return gather(takeContent(this));
  }

  async arrayBuffer() {
    return (await gather(takeContent(this))).buffer;
  }

  /** @this {Body & { headers: Headers }} */
  async blob() {
    return new (load(BLOB).Blob)([await gather(takeContent(this))], { type: this.headers.get("content-type") });
  }

  async text() {
    return decoder.decode(await gather(takeContent(this)));
  }

  async json() {
    return parseJson(decoder.decode(await gather(takeContent(this))));
  }
}
