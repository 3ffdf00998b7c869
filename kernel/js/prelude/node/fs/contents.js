// The calls of node:fs on what a file holds.
//
// A descriptor is a path and a position, kept here. So it costs the host nothing, and a rollback restores it.

import { ArrayBuffer, Map, Number, Uint8Array, max } from "../../builtins.js";
import { bytesOf, decoded } from "../buffer.js";
import { unavailable, wrongType } from "../errors.js";
import { process } from "../process.js";
import { call, failure, modeOf, optionsOf, pathOf } from "./calls.js";
import { statSync } from "./entries.js";
import { constants } from "./kinds.js";

/** @typedef {{ path: string, flags: number, position: number }} OpenFile */

const OPEN_FILES = 1024;
const FIRST_DESCRIPTOR = 3;
const COPY_STEP = 1 << 20;
const { O_APPEND, O_CREAT, O_EXCL, O_RDONLY, O_RDWR, O_TRUNC, O_WRONLY } = constants;
const ACCESS = O_WRONLY | O_RDWR;

/** @type {Map<number, OpenFile>} */
const descriptors = new Map();

/** @param {string | number} given */
function flagsOf(given) {
  if (typeof given === "number") return given;
  if (!/^(?:rs?|[wa][xs]?)\+?$/.test(given)) throw wrongType("flags", "one such as 'r', 'w', 'a', 'wx' or 'r+'", given);
  const start = { r: O_RDONLY, w: O_CREAT | O_TRUNC, a: O_CREAT | O_APPEND }[given[0]] ?? 0;
  return start | (given.includes("x") ? O_EXCL : 0) | (given.includes("+") ? O_RDWR : start ? O_WRONLY : 0);
}

/** @type {(given: unknown, flags: string | number, mode?: number | string | null) => OpenFile} */
function open(given, flagsGiven, mode) {
  const [path, flags] = [pathOf(given), flagsOf(flagsGiven)];
  const how = { create: !!(flags & O_CREAT), exclusive: !!(flags & O_EXCL), truncate: !!(flags & O_TRUNC), mode: modeOf(mode ?? 0o666) };
  call("open", path, flags & ACCESS ? { call: "prepare", ...how } : { call: "read", position: 0 });
  return { path, flags, position: 0 };
}

/** @type {(fd: number, syscall: string) => OpenFile} */
function fileOf(fd, syscall) {
  if (fd === 0) throw unavailable("Standard input", "Read a file instead. ");
  const file = descriptors.get(fd);
  if (!file) throw failure("EBADF", syscall);
  return file;
}

/**
 * Without a position, these two use the file's own and move it.
 * @type {(file: OpenFile, bytes: Uint8Array, position?: number) => number}
 */
function read(file, bytes, position) {
  if (file.flags & O_WRONLY) throw failure("EBADF", "read");
  let filled = 0;
  for (let count = 1; count > 0 && filled < bytes.length; filled += count) {
    count = call("read", file.path, { call: "read", position: (position ?? file.position) + filled }, bytes.subarray(filled));
  }
  if (position === undefined) file.position += filled;
  return filled;
}

/** @type {typeof read} */
function write(file, bytes, position) {
  if (!(file.flags & ACCESS)) throw failure("EBADF", "write");
  for (let written = 0; written < bytes.length; ) {
    const at = file.flags & O_APPEND ? null : (position ?? file.position) + written;
    written += call("write", file.path, { call: "write", position: at }, bytes.subarray(written));
  }
  if (position === undefined) file.position += bytes.length;
  return bytes.length;
}

/** @param {unknown} given */
const positionOf = (given) => ((typeof given === "number" || typeof given === "bigint") && given >= 0 ? Number(given) : undefined);

/** @type {(path: unknown, flags?: string | number | null, mode?: number | string) => number} */
export function openSync(path, flags, mode) {
  if (descriptors.size >= OPEN_FILES) throw failure("EMFILE", "open", { path: pathOf(path) });
  let fd = FIRST_DESCRIPTOR;
  while (descriptors.has(fd)) fd++;
  descriptors.set(fd, open(path, flags ?? "r", mode));
  return fd;
}

/** @param {number} fd */
export function closeSync(fd) {
  if (!descriptors.delete(fd)) throw failure("EBADF", "close");
}

/**
 * The part of a buffer, and the position, from their arguments or from an object of options.
 * @type {(buffer: unknown, rest: any[]) => [Uint8Array, number | undefined]}
 */
function portion(buffer, rest) {
  if (!ArrayBuffer.isView(buffer)) throw wrongType("buffer", "an instance of Buffer, TypedArray, or DataView", buffer);
  const { offset, length, position } = typeof rest[0] === "object" && rest[0] !== null ? rest[0] : { offset: rest[0], length: rest[1], position: rest[2] };
  return [bytesOf(buffer).subarray(offset ?? 0).subarray(0, length ?? undefined), positionOf(position)];
}

/** @type {(fd: number, buffer: unknown, ...rest: any[]) => number} */
export const readSync = (fd, buffer, ...rest) => read(fileOf(fd, "read"), ...portion(buffer, rest));

/** @type {(fd: number, data: unknown, ...rest: any[]) => number} */
export function writeSync(fd, data, ...rest) {
  const [bytes, position] = typeof data === "string" ? [bytesOf(data, rest[1]), positionOf(rest[0])] : portion(data, rest);
  if (fd !== 1 && fd !== 2) return write(fileOf(fd, "write"), bytes, position);
  (fd === 1 ? process.stdout : process.stderr).write(bytes);
  return bytes.length;
}

/** @type {(path: unknown, options?: unknown) => any} */
export function readFileSync(path, options) {
  const { encoding, flag = "r" } = optionsOf(options);
  const file = typeof path === "number" ? fileOf(path, "read") : open(path, flag);
  const bytes = new Uint8Array(max(statSync(file.path).size - file.position, 0));
  const filled = read(file, bytes);
  return decoded(filled === bytes.length ? bytes : bytes.slice(0, filled), encoding);
}

/** @type {(path: unknown, data: unknown, options?: unknown) => void} */
export function writeFileSync(path, data, options) {
  const { encoding, flag = "w", mode } = optionsOf(options);
  const bytes = bytesOf(data, encoding);
  if (typeof path === "number") writeSync(path, bytes);
  else write(open(path, flag, mode), bytes);
}

/** @type {typeof writeFileSync} */
export const appendFileSync = (path, data, options) => writeFileSync(path, data, { flag: "a", ...optionsOf(options) });

/** @type {(from: unknown, to: unknown, mode?: number) => void} */
export function copyFileSync(from, to, mode = 0) {
  const [source, stats, existing] = [open(from, "r"), statSync(from), statSync(to, { throwIfNoEntry: false })];
  const isExclusive = mode & constants.COPYFILE_EXCL;
  // Opening the target would empty the source.
  if (!isExclusive && existing?.ino === stats.ino && existing.dev === stats.dev) return;
  const target = open(to, isExclusive ? "wx" : "w", 0o600);
  const buffer = new Uint8Array(stats.size < COPY_STEP ? stats.size : COPY_STEP);
  for (let count = read(source, buffer); count > 0; count = read(source, buffer)) write(target, buffer.subarray(0, count));
  call("copyfile", to, { call: "chmod", mode: stats.mode });
}

/** @type {(path: unknown, length?: number) => void} */
export const truncateSync = (path, length = 0) => void call("open", path, { call: "truncate", length });
/** @type {(fd: number, length?: number) => void} */
export const ftruncateSync = (fd, length) => truncateSync(fileOf(fd, "ftruncate").path, length);
/** @param {number} fd */
export const fstatSync = (fd) => statSync(fileOf(fd, "fstat").path);
/** @param {number} fd */
export const fsyncSync = (fd) => void call("fsync", fileOf(fd, "fsync").path, { call: "sync" });
