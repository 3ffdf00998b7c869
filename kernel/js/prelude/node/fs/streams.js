// A file as one of Node's streams.

import { min } from "../../builtins.js";
import { Buffer } from "../buffer.js";
import Stream from "../stream.js";
import { optionsOf } from "./calls.js";
import { closeSync, openSync, readSync, writeSync } from "./contents.js";

/** @typedef {(error?: unknown) => void} Done */

const CHUNK_BYTES = 64 << 10;

/** @type {(done: Done, work: () => void) => void} */
function attempt(done, work) {
  try {
    work();
  } catch (error) {
    return done(error);
  }
  done();
}

/**
 * What both directions share: the file is opened first and closed last.
 * @type {(Base: any, usualFlags: string) => any}
 */
const ofFile = (Base, usualFlags) =>
  class extends Base {
    #options;

    /**
     * @param {unknown} path
     * @param {Record<string, any>} options
     */
    constructor(path, options) {
      super({ autoDestroy: options.autoClose ?? true, ...options });
      this.#options = options;
      this.path = path;
      this.fd = options.fd?.fd ?? options.fd ?? null;
    }

    /** @param {Done} done */
    ["_construct"](done) {
      if (this.fd !== null) return done();
      attempt(done, () => {
        this.fd = openSync(this.path, this.#options.flags ?? usualFlags, this.#options.mode);
        this.emit("open", this.fd);
        this.emit("ready");
      });
    }

    /** @type {(error: unknown, done: Done) => void} */
    ["_destroy"](error, done) {
      const [fd, handle] = [this.fd, this.#options.fd];
      this.fd = null;
      attempt((failure) => done(error ?? failure), () => (handle?.close ? handle.close() : fd !== null && closeSync(fd)));
    }

    /** @param {() => void} [callback] */
    close(callback) {
      if (callback) Stream.finished(this, callback);
      if (this.writable) this.end();
      else this.destroy();
    }
  };

export class ReadStream extends ofFile(Stream.Readable, "r") {
  bytesRead = 0;

  /**
   * @param {unknown} path
   * @param {unknown} [given]
   */
  constructor(path, given) {
    const options = optionsOf(given);
    super(path, { highWaterMark: CHUNK_BYTES, ...options });
    this.start = options.start;
    this.end = options.end ?? Infinity;
  }

  /** @param {number} size */
  ["_read"](size) {
    const position = (this.start ?? 0) + this.bytesRead;
    const buffer = Buffer.alloc(min(size, this.end + 1 - position));
    const count = readSync(this.fd, buffer, { position: this.start === undefined ? null : position });
    this.bytesRead += count;
    this.push(count > 0 ? buffer.subarray(0, count) : null);
  }
}

export class WriteStream extends ofFile(Stream.Writable, "w") {
  bytesWritten = 0;

  /**
   * @param {unknown} path
   * @param {unknown} [given]
   */
  constructor(path, given) {
    const options = optionsOf(given);
    super(path, { defaultEncoding: options.encoding, ...options });
    this.start = options.start;
  }

  /** @type {(chunk: Uint8Array, encoding: string, done: Done) => void} */
  ["_write"](chunk, _encoding, done) {
    const position = this.start === undefined ? null : this.start + this.bytesWritten;
    attempt(done, () => (this.bytesWritten += writeSync(this.fd, chunk, { position })));
  }
}
