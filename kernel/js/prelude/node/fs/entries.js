// The calls of node:fs on names and folders.

import { Date, Error, Number, Uint8Array, webCrypto } from "../../builtins.js";
import { load } from "../../lazy.js";
import { coded, unavailable } from "../errors.js";
import { call, failure, modeOf, optionsOf, pathOf, unless } from "./calls.js";
import { Dirent, Stats } from "./kinds.js";

/** @typedef {Record<string, any>} Options */

const NAME_LETTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

/** @type {(folder: string, name: string) => string} */
const inside = (folder, name) => (folder.endsWith("/") ? folder + name : `${folder}/${name}`);

/** @type {(name: string) => (path: unknown, options?: Options) => any} */
const statBy = (name) => (path, options) => {
  if (options?.bigint) throw unavailable(`The option bigint of fs.${name}`);
  return unless(options?.throwIfNoEntry === false ? ["ENOENT", "ENOTDIR"] : [], () => new Stats(call(name, path, { call: name })));
};

export const statSync = statBy("stat");
export const lstatSync = statBy("lstat");

/** @type {(path: unknown, mode?: number) => void} */
export const accessSync = (path, mode = 0) => void call("access", path, { call: "access", mode });

/** @param {unknown} path */
export function existsSync(path) {
  try {
    accessSync(path);
    return true;
  } catch {
    return false;
  }
}

/** @type {(path: unknown, options?: unknown) => any[]} */
export function readdirSync(path, options) {
  const { recursive, withFileTypes } = optionsOf(options);
  const found = [];
  const folders = [{ folder: pathOf(path), prefix: "" }];
  for (const { folder, prefix } of folders) {
    for (const [name, mode] of call("scandir", folder, { call: "list" })) {
      const entry = new Dirent(name, folder, mode);
      found.push(withFileTypes ? entry : prefix + name);
      if (recursive && entry.isDirectory()) folders.push({ folder: inside(folder, name).replace(/^\.\//, ""), prefix: `${prefix}${name}/` });
    }
  }
  return found;
}

/** @type {(path: unknown, options?: Options | number | string) => string | undefined} With `recursive`, the first that it made. */
export function mkdirSync(given, options) {
  const { recursive = false, mode = 0o777 } = typeof options === "object" ? (options ?? {}) : { mode: options };
  const path = pathOf(given);
  const make = () => (call("mkdir", path, { call: "mkdir", mode: modeOf(mode) }), path);
  if (!recursive) return void make();
  if (existsSync(path) && statSync(path).isDirectory()) return undefined;
  const parent = path.replace(/\/*[^/]+\/*$/, "");
  const first = parent === "" || parent === "local:" || existsSync(parent) ? undefined : mkdirSync(parent, options);
  // A last part such as `..` exists once its parent does.
  if (first === undefined) return make();
  unless(["EEXIST"], make);
  return first;
}

/** @param {unknown} prefix */
export function mkdtempSync(prefix) {
  const letters = [...webCrypto.getRandomValues(new Uint8Array(6))].map((byte) => NAME_LETTERS[byte % NAME_LETTERS.length]);
  const path = pathOf(prefix) + letters.join("");
  call("mkdtemp", path, { call: "mkdir", mode: 0o700 });
  return path;
}

/** @type {(syscall: string, path: unknown, isFolder: boolean) => void} */
function remove(syscall, path, isFolder) {
  if (new Stats(call(syscall, path, { call: "lstat" })).isDirectory() !== isFolder) {
    throw failure(isFolder ? "ENOTDIR" : "EISDIR", syscall, { path: pathOf(path) });
  }
  call(syscall, path, { call: "remove" });
}

/** @param {unknown} path */
export const unlinkSync = (path) => remove("unlink", path, false);

/** @type {(path: unknown, options?: Options) => void} */
export const rmdirSync = (path, options) => (options?.recursive ? rmSync(path, options) : remove("rmdir", path, true));

/** @type {(path: unknown, options?: Options) => void} */
export function rmSync(given, { force = false, recursive = false } = {}) {
  const path = pathOf(given);
  const stats = lstatSync(path, { throwIfNoEntry: !force });
  if (!stats) return;
  if (stats.isDirectory()) {
    if (!recursive) throw coded(new Error(`Path is a directory: rm returned EISDIR (is a directory) ${path}`), "ERR_FS_EISDIR");
    for (const name of readdirSync(path)) rmSync(inside(path, name), { force: true, recursive });
  }
  call("rm", path, { call: "remove" });
}

/** @type {(from: unknown, to: unknown, options?: Options) => void} */
export function cpSync(fromGiven, toGiven, options = {}) {
  const [from, to] = [pathOf(fromGiven), pathOf(toGiven)];
  const { dirname, resolve } = load("library/path.js");
  if (options.filter && !options.filter(from, to)) return;
  const stats = options.dereference ? statSync(from) : lstatSync(from);
  if (inside(resolve(to), "").startsWith(inside(resolve(from), ""))) throw coded(new Error(`Cannot copy ${from} into itself`), "ERR_FS_CP_EINVAL");
  if (stats.isDirectory()) {
    if (!options.recursive) throw coded(new Error(`Recursive option is required to copy a directory: ${from}`), "ERR_FS_EISDIR");
    mkdirSync(to, { recursive: true });
    for (const name of readdirSync(from)) cpSync(inside(from, name), inside(to, name), options);
    return;
  }
  if (options.force === false && existsSync(to)) {
    if (options.errorOnExist) throw coded(new Error(`${to} already exists`), "ERR_FS_CP_EEXIST");
    return;
  }
  mkdirSync(dirname(to), { recursive: true });
  if (stats.isSymbolicLink()) {
    rmSync(to, { force: true });
    symlinkSync(options.verbatimSymlinks ? readlinkSync(from) : resolve(dirname(from), readlinkSync(from)), to);
  } else {
    load("node/fs/contents.js").copyFileSync(from, to);
    if (options.preserveTimestamps) utimesSync(to, stats.atime, stats.mtime);
  }
}

/** @param {unknown} time */
const secondsOf = (time) => (time instanceof Date ? time.getTime() / 1000 : Number(time));

/** @type {(path: unknown, accessed: unknown, modified: unknown) => void} */
export const utimesSync = (path, accessed, modified) => void call("utime", path, { call: "utimes", accessed: secondsOf(accessed), modified: secondsOf(modified) });
/** @type {(from: unknown, to: unknown) => void} */
export const renameSync = (from, to) => void call("rename", from, { call: "rename", dest: pathOf(to) });
/** @type {(target: unknown, path: unknown) => void} */
export const symlinkSync = (target, path) => void call("symlink", path, { call: "symlink", target: pathOf(target) });
/** @type {(path: unknown) => string} */
export const readlinkSync = (path) => call("readlink", path, { call: "readlink" });
/** @type {(path: unknown) => string} */
export const realpathSync = (path) => call("realpath", path, { call: "realpath" });
/** @type {(path: unknown, mode: number | string) => void} */
export const chmodSync = (path, mode) => void call("chmod", path, { call: "chmod", mode: modeOf(mode) });
