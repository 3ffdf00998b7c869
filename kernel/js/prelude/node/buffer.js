// Buffer. The library turns text into bytes and back a character at a time, so the engine does that instead.

import { ArrayBuffer, Object, TextDecoder, TextEncoder, Uint8Array, apply, customInspect, global, max, setPrototypeOf } from "../builtins.js";
import { load } from "../lazy.js";
import { wrongType } from "./errors.js";

const library = load("library/buffer.js").default;
export const { Buffer } = library;
const { byteLength, from, isEncoding } = Buffer;
const { toString, write } = Buffer.prototype;
/** @type {any} */
const { fromBase64, fromHex } = Uint8Array;
const encoder = new TextEncoder();
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

/** @param {unknown} encoding */
const named = (encoding) => (typeof encoding === "string" && encoding !== "" ? encoding.toLowerCase().replace("-", "") : "utf8");

/**
 * The same memory, as a Buffer.
 * @param {Uint8Array} bytes No one else may hold it.
 * @returns {any}
 */
export const asBuffer = (bytes) => setPrototypeOf(bytes, Buffer.prototype);

/**
 * Node passes over what does not belong, where the engine would throw.
 * @type {(text: string, encoding: unknown) => Uint8Array}
 */
function encode(text, encoding) {
  switch (named(encoding)) {
    case "utf8":
      return encoder.encode(text);
    case "base64":
    case "base64url": {
      const letters = text.split("=", 1)[0].replaceAll("-", "+").replaceAll("_", "/").replace(/[^A-Za-z\d+/]+/g, "");
      return fromBase64(letters.length % 4 === 1 ? letters.slice(0, -1) : letters);
    }
    case "hex": {
      const end = text.search(/[^\da-fA-F]/);
      return fromHex(text.slice(0, (end < 0 ? text.length : end) & ~1));
    }
    default:
      return from(text, encoding);
  }
}

/**
 * The bytes of what Node's functions take as data. Those of a view are not copied.
 * @type {(data: unknown, encoding?: unknown) => Uint8Array}
 */
export function bytesOf(data, encoding) {
  if (typeof data === "string") return encode(data, encoding);
  if (ArrayBuffer.isView(data)) return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  throw wrongType("data", "of type string or an instance of Buffer, TypedArray, or DataView", data);
}

/**
 * As text if there is an encoding, and else as a Buffer.
 * @type {(bytes: Uint8Array, encoding?: string | null) => any}
 */
export const decoded = (bytes, encoding) => (encoding && encoding !== "buffer" ? asBuffer(bytes).toString(encoding) : asBuffer(bytes));

Object.assign(Buffer, {
  /** @type {(value: unknown, encodingOrOffset?: unknown, length?: number) => Uint8Array} */
  from(value, encodingOrOffset, length) {
    if (typeof value === "string") return asBuffer(encode(value, encodingOrOffset));
    return value instanceof Uint8Array ? asBuffer(new Uint8Array(value)) : from(value, encodingOrOffset, length);
  },
  /** @type {(value: unknown, encoding?: string) => number} */
  byteLength: (value, encoding) => (typeof value === "string" && Buffer.isEncoding(named(encoding)) ? encode(value, encoding).length : byteLength(value)),
  isEncoding: (/** @type {unknown} */ encoding) => named(encoding) === "base64url" || isEncoding(encoding),
});

Object.assign(Buffer.prototype, {
  /** @type {(this: any, encoding?: string, start?: number, end?: number) => string} */
  toString(encoding, start = 0, end = Infinity) {
    const part = start === 0 && end === Infinity ? this : this.subarray(max(start, 0), max(end, 0));
    switch (named(encoding)) {
      case "utf8":
        return decoder.decode(part);
      case "base64":
        return part.toBase64();
      case "base64url":
        return part.toBase64({ alphabet: "base64url", omitPadding: true });
      case "hex":
        return part.toHex();
      default:
        return apply(toString, part, [encoding]);
    }
  },
  /** @param {unknown[]} args */
  write(...args) {
    // The library reads both alphabets, but knows only one name.
    return apply(write, this, args.map((arg, index) => (index > 0 && named(arg) === "base64url" ? "base64" : arg)));
  },
  /** @this {any} */
  [customInspect]() {
    const hidden = this.length - library.INSPECT_MAX_BYTES;
    const shown = this.toString("hex", 0, library.INSPECT_MAX_BYTES).replace(/..(?!$)/g, "$& ");
    return `<Buffer ${shown}${hidden > 0 ? ` ... ${hidden} more byte${hidden > 1 ? "s" : ""}` : ""}>`;
  },
});

const { Blob, File } = load("web/blob.js");
const constants = { MAX_LENGTH: library.kMaxLength, MAX_STRING_LENGTH: 2 ** 30 - 1 };

export default Object.assign(library, { Blob, File, atob: global.atob, btoa: global.btoa, constants });
