// `require`, and CommonJS modules for `import`. src/callbacks/imports.rs finds and compiles the files.

import { Object, WeakMap, apply, keys, parseJson, table, toJson } from "../builtins.js";
import { load } from "../lazy.js";
import { native } from "../native.js";
import { wrongType } from "./errors.js";
import { builtin, builtinModules } from "./modules.js";

/** What the host adds to a module's name: a file's version, or that a package asks. */
const SUFFIX = /\?v=\d+$|(?<=^node:.*)#package$/;
const IDENTIFIER = /^[\p{ID_Start}$_][\p{ID_Continue}$]*$/u;

/** @type {Record<string, Module | undefined>} By file. */
const cache = Object.create(null);
/** The host's name for the version of its file that each module holds. */
const names = new WeakMap();
/** @type {Module[]} Those whose code is running, outermost first. */
const running = [];
/** What cells have required, by their specifiers. A save names these instead of copying them. */
export const required = table();

/** @param {string} name */
const fileOf = (name) => name.replace(SUFFIX, "");

export class Module {
  static Module = Module;
  static builtinModules = builtinModules;
  static isBuiltin = (/** @type {string} */ name) => builtinModules.includes(name.replace(/^node:/, ""));

  static createRequire = (/** @type {string | URL} */ file) => {
    const path = `${file}`.startsWith("file:") ? load("node/url.js").fileURLToPath(file) : `${file}`;
    return requireFor(path.endsWith("/") ? `${path}index.js` : path, module);
  };

  /**
   * @param {string} name
   * @param {Module | null} parent
   */
  constructor(name, parent) {
    const filename = fileOf(name);
    this.id = filename;
    this.path = filename.replace(/\/[^/]*$/, "");
    /** @type {any} */
    this.exports = {};
    this.filename = filename;
    this.loaded = false;
    Object.defineProperty(this, "parent", { value: parent, writable: true });
    names.set(this, name);
  }

  /** @param {string} specifier */
  require(specifier) {
    return exportsOf(resolve(names.get(this), specifier), this);
  }
}

/** @type {(importer: string, specifier: unknown) => string} */
function resolve(importer, specifier) {
  if (typeof specifier !== "string" || specifier === "") throw wrongType("id", "a non-empty string", specifier);
  return native.resolveModule(importer, specifier);
}

/** @type {(importer: string, parent: Module) => any} */
function requireFor(importer, parent) {
  const require = (/** @type {string} */ specifier) => {
    const found = exportsOf(resolve(importer, specifier), parent);
    if (parent === module) required.set(specifier, found);
    return found;
  };
  return Object.assign(require, {
    resolve(/** @type {string} */ specifier) {
      const file = fileOf(resolve(importer, specifier));
      return file.startsWith("node:") ? specifier : file;
    },
    main: module,
    cache,
  });
}

/**
 * @param {string} name
 * @param {Module} parent
 * @param {Function} [body] The file's code, if the host has compiled it already.
 * @returns {any}
 */
function exportsOf(name, parent, body) {
  const file = fileOf(name);
  if (file.startsWith("node:")) return builtin(file.slice("node:".length), file !== name);
  const cached = cache[file];
  // What a cell put in the cache has no name, and stands for any version.
  if (cached && (names.get(cached) ?? name) === name) return cached.exports;
  const code = body ?? native.compileCommonJs(name);
  const loading = new Module(name, parent);
  if (code === undefined) {
    loading.exports = native.requireModule(name);
    cache[file] = loading;
  } else {
    cache[file] = loading;
    running.push(loading);
    try {
      apply(code, loading.exports, [loading.exports, requireFor(name, loading), loading, file, loading.path]);
    } catch (error) {
      delete cache[file];
      throw error;
    } finally {
      running.pop();
    }
  }
  loading.loaded = true;
  return loading.exports;
}

/** A stop runs no `finally`, and must not leave half a module for later cells. */
export function forgetUnfinished() {
  for (; running.length > 0; running.length--) delete cache[running[running.length - 1].id];
}

/**
 * The code of an ES module that has these exports. It finds the result as `import.meta.facade`.
 * @param {string} name
 * @param {Function} [body]
 */
export function facade(name, body) {
  const exports = exportsOf(name, module, body);
  const values = [exports];
  let code = "const { values } = import.meta.facade; export default values[0];";
  for (const key of Object(exports) === exports ? keys(exports) : []) {
    if (key === "default" || !IDENTIFIER.test(key)) continue;
    const index = values.length;
    try {
      values.push(exports[key]);
      code += `const _${index} = values[${index}]; export { _${index} as ${toJson(key)} };`;
    } catch {
      // A getter that throws is still there on the default export.
    }
  }
  return { code, values };
}

// Cells are one module, as the input of Node's prompt is.
export const module = new Module(`${parseJson(native.system()).workspace}/[cell]`, null);
export const { exports, filename: __filename, path: __dirname } = module;
export const require = requireFor(__filename, module);
