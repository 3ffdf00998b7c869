// node:crypto's hashes and random values. src/callbacks/hashes.rs does the hashing.

import { ArrayBuffer, DataView, Error, Number, RangeError, Uint8Array, define, webCrypto } from "../builtins.js";
import { load } from "../lazy.js";
import { native } from "../native.js";
import { queueMicrotask } from "../timers.js";
import { Buffer, asBuffer, bytesOf, decoded } from "./buffer.js";
import { coded, unavailable, wrongType } from "./errors.js";

/** @type {Record<string, number>} Each algorithm's block, in bytes. */
const BLOCKS = { md5: 64, sha1: 64, sha224: 64, sha256: 64, sha384: 128, sha512: 128 };
const ALGORITHMS = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];
/** The most that `getRandomValues` gives at once. */
const RANDOM_STEP = 1 << 16;
const RANDOM_RANGE = 2 ** 48;
const STREAM_MEMBERS = `_readableState _writableState destroy emit end listenerCount off on once pipe prependListener read readable \
removeListener setEncoding writable write`;

/** @param {unknown} given */
function algorithmOf(given) {
  const name = `${given}`.toLowerCase().replace(/^rsa-|-/g, "");
  if (!ALGORITHMS.includes(name)) throw unavailable(`The digest method ${given}`, `There are ${ALGORITHMS.join(", ")}. `);
  return name;
}

/** It holds its data until the digest is asked for. */
class Hash {
  #algorithm;
  #outer;
  /** @type {Uint8Array[]} */
  #chunks = [];
  #isFinished = false;
  /** @type {any} */
  #stream;
  /** @type {Uint8Array | undefined} The digest that ended the stream. */
  #streamed;

  // A hash is a stream too, but only one that is used so pays for loading the streams.
  static {
    for (const name of STREAM_MEMBERS.split(" ")) {
      define(this.prototype, name, {
        /** @this {Hash} */
        get() {
          const member = (this.#stream ??= this.#makeStream())[name];
          return typeof member === "function" ? member.bind(this.#stream) : member;
        },
      });
    }
  }

  /**
   * @param {string} algorithm
   * @param {Hash} [outer] For an HMAC, what hashes the digest once more.
   */
  constructor(algorithm, outer) {
    this.#algorithm = algorithmOf(algorithm);
    this.#outer = outer;
  }

  #makeStream() {
    return new (load("node/stream.js").default.Transform)({
      /** @type {(chunk: Uint8Array, encoding: string, done: () => void) => void} */
      transform: (chunk, _encoding, done) => (this.update(chunk), done()),
      flush: (/** @type {Function} */ done) => done(null, (this.#streamed = this.digest())),
    });
  }

  #checkOpen() {
    if (this.#isFinished) throw coded(new Error("Digest already called"), "ERR_CRYPTO_HASH_FINALIZED");
  }

  /** @type {(data: unknown, encoding?: string) => this} */
  update(data, encoding) {
    this.#checkOpen();
    const bytes = bytesOf(data, encoding);
    // The caller may fill its buffer again.
    this.#chunks.push(typeof data === "string" ? bytes : bytes.slice());
    return this;
  }

  /** @type {(encoding?: string) => any} */
  digest(encoding) {
    if (this.#streamed) return decoded(this.#streamed, encoding);
    this.#checkOpen();
    this.#isFinished = true;
    const chunks = this.#chunks.splice(0);
    const digest = native.hash(this.#algorithm, chunks.length === 1 ? chunks[0] : Buffer.concat(chunks));
    return decoded(this.#outer?.update(digest).digest() ?? digest, encoding);
  }

  /** @returns {Hash} */
  copy() {
    this.#checkOpen();
    const copy = new Hash(this.#algorithm, this.#outer?.copy());
    copy.#chunks = [...this.#chunks];
    return copy;
  }
}

class Hmac extends Hash {
  /**
   * @param {string} algorithm
   * @param {unknown} key
   */
  constructor(algorithm, key) {
    const block = new Uint8Array(BLOCKS[algorithmOf(algorithm)]);
    const bytes = key instanceof ArrayBuffer ? new Uint8Array(key) : bytesOf(key);
    block.set(bytes.length > block.length ? new Hash(algorithm).update(bytes).digest() : bytes);
    super(algorithm, new Hash(algorithm).update(block.map((byte) => byte ^ 0x5c)));
    this.update(block.map((byte) => byte ^ 0x36));
  }
}

/** @type {(buffer: any, offset?: number, size?: number) => any} */
function randomFillSync(buffer, offset = 0, size = undefined) {
  const unit = buffer.BYTES_PER_ELEMENT ?? 1;
  const all = buffer instanceof ArrayBuffer ? new Uint8Array(buffer) : bytesOf(buffer);
  const bytes = all.subarray(offset * unit, size === undefined ? undefined : (offset + size) * unit);
  for (let start = 0; start < bytes.length; start += RANDOM_STEP) webCrypto.getRandomValues(/** @type {any} */ (bytes.subarray(start, start + RANDOM_STEP)));
  return buffer;
}

/** @param {number} size */
function randomBytes(size) {
  if (typeof size !== "number") throw wrongType("size", "of type number", size);
  return asBuffer(randomFillSync(new Uint8Array(size)));
}

/** @type {(first: number, second?: number) => number} */
function randomInt(first, second) {
  const [least, end] = second === undefined ? [0, first] : [first, second];
  if (!Number.isSafeInteger(least) || !Number.isSafeInteger(end)) throw wrongType("max", "a safe integer", end);
  const range = end - least;
  if (range <= 0 || range >= RANDOM_RANGE) throw coded(new RangeError("max - min must be above 0 and below 2 ** 48"), "ERR_OUT_OF_RANGE");
  for (;;) {
    const view = randomFillSync(new DataView(new ArrayBuffer(6)));
    const drawn = view.getUint16(0) * 2 ** 32 + view.getUint32(2);
    // Those past the last whole multiple would favour the low numbers.
    if (drawn < RANDOM_RANGE - (RANDOM_RANGE % range)) return least + (drawn % range);
  }
}

/** @type {(run: (...args: any[]) => unknown) => (...args: any[]) => unknown} */
const withOptionalCallback = (run) => (...args) => {
  if (typeof args.at(-1) !== "function") return run(...args);
  const [callback, result] = [args.pop(), run(...args)];
  return queueMicrotask(() => callback(null, result));
};

/** @type {(one: unknown, other: unknown) => boolean} */
function timingSafeEqual(one, other) {
  const [left, right] = [bytesOf(one), bytesOf(other)];
  if (left.length !== right.length) throw coded(new RangeError("Input buffers must have the same byte length"), "ERR_CRYPTO_TIMING_SAFE_EQUAL_LENGTH");
  return left.reduce((difference, byte, index) => difference | (byte ^ right[index]), 0) === 0;
}

export default {
  Hash,
  Hmac,
  createHash: (/** @type {string} */ algorithm) => new Hash(algorithm),
  createHmac: (/** @type {string} */ algorithm, /** @type {unknown} */ key) => new Hmac(algorithm, key),
  hash: (/** @type {string} */ algorithm, /** @type {unknown} */ data, encoding = "hex") => new Hash(algorithm).update(data).digest(encoding),
  getHashes: () => [...ALGORITHMS],
  getRandomValues: (/** @type {any} */ array) => webCrypto.getRandomValues(array),
  randomBytes: withOptionalCallback(randomBytes),
  randomFill: withOptionalCallback(randomFillSync),
  randomFillSync,
  randomInt: withOptionalCallback(randomInt),
  randomUUID: () => webCrypto.randomUUID(),
  subtle: webCrypto.subtle,
  timingSafeEqual,
  webcrypto: webCrypto,
};
