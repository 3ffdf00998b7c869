// Blob and File, whose bytes are in the kernel's memory.

import { ArrayBuffer, Date, TextDecoder, TextEncoder, TypeError, Uint8Array, iterator } from "../builtins.js";
import { describeAs, properties } from "./describe.js";
import { streams } from "./streams.js";

/**
 * A blob's own bytes, which must not be changed. Undefined for any other value.
 * @type {(value: unknown) => Uint8Array | undefined}
 */
export let bytesOfBlob;

/** @param {any} part */
function bytesOfPart(part) {
  if (part instanceof ArrayBuffer) return new Uint8Array(part);
  if (ArrayBuffer.isView(part)) return new Uint8Array(part.buffer, part.byteOffset, part.byteLength);
  return bytesOfBlob(part) ?? new TextEncoder().encode(`${part}`);
}

export class Blob {
  #bytes;
  #type;

  static {
    bytesOfBlob = (value) => (typeof value === "object" && value !== null && #bytes in value ? value.#bytes : undefined);
  }

  /**
   * @param {Iterable<unknown>} [parts]
   * @param {{ type?: string }} [options]
   */
  constructor(parts = [], options = {}) {
    if (typeof parts !== "object" || !(/** @type {any} */ (parts)?.[iterator])) throw new TypeError("The parts of a Blob must be a list, as in new Blob([text])");
    const chunks = [...parts].map(bytesOfPart);
    this.#bytes = new Uint8Array(chunks.reduce((size, chunk) => size + chunk.length, 0));
    let offset = 0;
    for (const chunk of chunks) {
      this.#bytes.set(chunk, offset);
      offset += chunk.length;
    }
    const type = `${options?.type ?? ""}`;
    this.#type = /^[ -~]*$/.test(type) ? type.toLowerCase() : "";
  }

  get size() {
    return this.#bytes.length;
  }

  get type() {
    return this.#type;
  }

  /** @type {(start?: number, end?: number, type?: string) => Blob} */
  slice(start, end, type) {
    return new Blob([this.#bytes.subarray(start, end)], { type });
  }

  async bytes() {
    return this.#bytes.slice();
  }

  async arrayBuffer() {
    return this.#bytes.slice().buffer;
  }

  async text() {
    return new TextDecoder().decode(this.#bytes);
  }

  stream() {
    return /** @type {any} */ (streams().ReadableStream).from(this.size > 0 ? [this.#bytes.slice()] : []);
  }
}

export class File extends Blob {
  /**
   * @param {Iterable<unknown>} parts
   * @param {string} name
   * @param {{ type?: string, lastModified?: number }} [options]
   */
  constructor(parts, name, options) {
    super(parts, options);
    this.name = `${name}`;
    this.lastModified = options?.lastModified ?? Date.now();
  }
}

describeAs(Blob, properties("size", "type"));
describeAs(File, properties("size", "type", "name", "lastModified"));
