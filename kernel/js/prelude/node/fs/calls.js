// The way to src/callbacks/file_calls.rs, and its failures as Node words them.

import { Error, Object, URL, Uint8Array, parseJson, toJson } from "../../builtins.js";
import { native } from "../../native.js";
import { Buffer } from "../buffer.js";
import { wrongType } from "../errors.js";
import { fileURLToPath } from "../url.js";

/** @type {Record<string, [errno: number, words?: string]>} Without words, the sandbox's own say more. */
const ERRORS = {
  EPERM: [1, "operation not permitted"],
  ENOENT: [2, "no such file or directory"],
  EIO: [5],
  EBADF: [9, "bad file descriptor"],
  EACCES: [13],
  EBUSY: [16, "resource busy or locked"],
  EEXIST: [17, "file already exists"],
  EXDEV: [18],
  ENOTDIR: [20, "not a directory"],
  EISDIR: [21, "illegal operation on a directory"],
  EINVAL: [22],
  EMFILE: [24, "too many open files"],
  EFBIG: [27],
  ENOSPC: [28, "no space left on device"],
  EROFS: [30, "read-only file system"],
  ENAMETOOLONG: [36, "name too long"],
  ENOTEMPTY: [39, "directory not empty"],
  ELOOP: [40, "too many symbolic links encountered"],
  EDQUOT: [122],
};

/** @type {(code: string, syscall: string, where?: { path?: string, dest?: string }, reason?: string) => Error} */
export function failure(code, syscall, where = {}, reason = "") {
  const [errno, words = reason] = ERRORS[code];
  const paths = Object.values(where).map((path) => ` '${path}'`).join(" ->");
  return Object.assign(new Error(`${code}: ${words}, ${syscall}${paths}`), { errno: -errno, code, syscall, ...where });
}

/** @param {unknown} given */
export function pathOf(given) {
  if (typeof given === "string") return given;
  if (given instanceof URL) return fileURLToPath(given);
  if (given instanceof Uint8Array) return `${Buffer.from(given)}`;
  throw wrongType("path", "of type string or an instance of Buffer or URL", given);
}

/**
 * @param {string} syscall What Node names in the error.
 * @param {unknown} given The path.
 * @param {{ call: string, dest?: string, [argument: string]: unknown }} request
 * @param {Uint8Array} [bytes]
 * @returns {any}
 */
export function call(syscall, given, request, bytes) {
  const path = pathOf(given);
  const where = request.dest === undefined ? { path } : { path, dest: request.dest };
  if (path === "" || request.dest === "") throw failure("ENOENT", syscall, where);
  try {
    return parseJson(native.file(toJson({ path, ...request }), bytes));
  } catch (error) {
    const { code, message } = /** @type {any} */ (error);
    throw code in ERRORS ? failure(code, syscall, where, message.replace(`${path}: `, "")) : error;
  }
}

/**
 * What `work` gives, or undefined if it fails with one of these codes.
 * @template T
 * @param {string[]} codes
 * @param {() => T} work
 */
export function unless(codes, work) {
  try {
    return work();
  } catch (error) {
    if (codes.includes(/** @type {any} */ (error)?.code)) return undefined;
    throw error;
  }
}

/**
 * Node's options, for which an encoding alone may stand.
 * @param {any} given
 * @returns {Record<string, any>}
 */
export const optionsOf = (given) => (typeof given === "string" ? { encoding: given } : (given ?? {}));

/** @param {number | string} mode */
export const modeOf = (mode) => (typeof mode === "string" ? +`0o${mode}` : mode);
