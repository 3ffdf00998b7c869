// `display()`: rich output beside a cell's text.

import { mediaOf } from "./blocks.js";
import {
  Object, String, TypeError, Uint8Array, detach, every, forEach, getPrototypeOf, isArray, keys, pattern, startsWith, table, toJson,
} from "./builtins.js";
import { inspect } from "./inspect.js";
import { native } from "./native.js";

const JSON_TYPE = "application/json";
const MIME_TYPE = pattern(/^[\w.+-]+\/[\w.+-]+$/);
const TEXT_TYPE = pattern(/^text\/|[+/](xml|json|javascript)$/);
const BASE64 = pattern(/^[A-Za-z0-9+/]*={0,2}$/);
/** The host's JSON reader refuses more. */
const MAX_DEPTH = 100;
const IMAGE_SIGNS = table()
  .set("image/png", pattern(/^\x89PNG\r\n/))
  .set("image/jpeg", pattern(/^\xff\xd8\xff/))
  .set("image/gif", pattern(/^GIF8[79]a/))
  .set("image/webp", pattern(/^RIFF.{4}WEBP/s));

const { fromCharCode } = String;
const { TextDecoder, TextEncoder } = globalThis;
const toBase64 = detach(/** @type {any} */ (Uint8Array.prototype).toBase64);

/**
 * @param {any} value
 * @returns {Uint8Array | undefined}
 */
function bytesOf(value) {
  const kind = native.className(value);
  if (kind === "ArrayBuffer") return new Uint8Array(value);
  return kind === "Uint8Array" ? value : undefined;
}

/** @param {Uint8Array} bytes */
function imageType(bytes) {
  let start = "";
  for (let index = 0; index < 12 && index < bytes.length; index++) start += fromCharCode(bytes[index]);
  /** @type {string | undefined} */
  let found;
  IMAGE_SIGNS.forEach((sign, type) => {
    if (sign.test(start)) found = type;
  });
  return found;
}

/**
 * Whether JSON tells the truth about the value. A cycle runs into the depth.
 * @param {any} value
 * @returns {boolean}
 */
function isPlain(value, depth = 0) {
  if (typeof value === "number") return value - value === 0;
  if (typeof value !== "object" || value === null) {
    return value === null || typeof value === "string" || typeof value === "boolean" || (value === undefined && depth > 0);
  }
  if (depth > MAX_DEPTH) return false;
  if (typeof value.toJSON === "function") return true;
  if (isArray(value)) return every(value, (item) => isPlain(item, depth + 1));
  const prototype = getPrototypeOf(value);
  return (prototype === null || prototype === Object.prototype) && every(keys(value), (key) => isPlain(value[key], depth + 1));
}

/**
 * @param {unknown} value
 * @param {string} mimeType
 */
function encode(value, mimeType) {
  if (typeof mimeType !== "string" || !MIME_TYPE.test(mimeType)) {
    throw new TypeError(`${inspect(mimeType)} is not a MIME type, such as 'text/html'`);
  }
  if (mimeType === JSON_TYPE) return toJson(value) ?? "null";
  const bytes = bytesOf(value);
  if (TEXT_TYPE.test(mimeType)) {
    if (bytes) return new TextDecoder().decode(bytes);
    return typeof value === "string" ? value : startsWith(mimeType, "text/") ? inspect(value) : toJson(value);
  }
  if (bytes) return toBase64(bytes);
  if (typeof value === "string" && BASE64.test(value)) return value;
  if (typeof value === "string" && !startsWith(mimeType, "image/")) return toBase64(new TextEncoder().encode(value));
  throw new TypeError(`${mimeType} needs a Uint8Array or base64 text`);
}

/** @param {unknown} value */
function naturalType(value) {
  if (typeof value === "string") return "text/markdown";
  const bytes = bytesOf(value);
  return (bytes && imageType(bytes)) ?? (isPlain(value) ? JSON_TYPE : "text/plain");
}

/**
 * @param {any} value
 * @param {string} [mimeType]
 */
function displayOne(value, mimeType) {
  if (mimeType === undefined && typeof value?.mimeType === "string" && value.data !== undefined) {
    ({ mimeType, data: value } = value);
  }
  mimeType ??= naturalType(value);
  if (!native.display(mimeType, encode(value, mimeType))) native.display("text/plain", inspect(value));
}

/**
 * Shows the images and sounds in a tool's result, and says whether it has any.
 * @param {unknown} value
 */
export function displayMedia(value) {
  const media = mediaOf(value);
  forEach(media, (block) => displayOne(block));
  return media.length > 0;
}

/**
 * Shows plain data as JSON, text as Markdown, an image's bytes, or `{ mimeType, data }`.
 * `display(data, { mimeType })` says the same as that last form.
 * @param {any[]} values
 */
export function display(...values) {
  const options = values.length === 2 ? values[1] : undefined;
  if (options?.mimeType !== undefined && options.data === undefined) displayOne(values[0], options.mimeType);
  else forEach(values, (value) => displayMedia(value) || displayOne(value));
}
