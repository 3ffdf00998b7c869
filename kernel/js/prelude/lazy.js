// The parts of the prelude that are not in the image. A kernel pays for each when it first uses it.

import { define, forEach, global, install, table } from "./builtins.js";
import { native } from "./native.js";

const modules = table();
/** The file of each global that `installLazily` made. */
const files = table();

/**
 * The exports of one of the prelude's modules. Those in `library/` come from build.rs.
 * @param {string} file
 * @returns {any}
 */
export function load(file) {
  if (!modules.has(file)) modules.set(file, native.load(file));
  return modules.get(file);
}

/**
 * As `load`, but undefined if nothing has asked for the module yet.
 * @param {string} file
 * @returns {any}
 */
export function loaded(file) {
  return modules.get(file);
}

/**
 * Makes a global of each of these exports, which a cell may replace like any other.
 * @param {string} file
 * @param {string[]} names
 */
export function installLazily(file, names) {
  forEach(names, (name) => files.set(name, file));
  forEach(names, (name) =>
    install(global, {
      get [name]() {
        return load(file)[name];
      },
      /** @param {unknown} value */
      set [name](value) {
        define(global, name, { value, writable: true });
      },
    }),
  );
}

/** Those globals by name, or none if nothing has been loaded, since no cell can then hold one. */
export function lazyGlobals() {
  const values = table();
  if (modules.size > 0) files.forEach((file, name) => values.set(name, load(file)[name]));
  return values;
}
