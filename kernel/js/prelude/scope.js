// The global scope across cells: the run-time half of the rewrite.
//
// A cell's top-level `let`, `const` and `class` are real global lexical declarations. The engine
// keeps those as properties of a hidden object and finds them by name at each use. Deleting one
// lets the name be declared again, and earlier functions then see the new binding.

import {
  SyntaxError,
  TypeError,
  define,
  deleteProperty,
  every,
  forEach,
  getOwnPropertyDescriptor,
  global,
  hasOwn,
  is,
  parseJson,
  push,
  table,
  toJson,
} from "./builtins.js";
import { native } from "./native.js";

/** @type {Record<string, unknown>} */
const lexicals = /** @type {any} */ (native.lexicals());

/** The properties of the global object that a `var`, a function or an import put there. */
const declaredGlobals = table();

/** @param {string} name */
export const isDeclaredGlobal = (name) => declaredGlobals.has(name);

/** Where the names that cells imported came from, with each one's getter. */
const imports = table();

/**
 * @typedef {object} Declared
 * @property {string} name
 * @property {boolean} lexical How this cell declares it.
 * @property {PropertyDescriptor | undefined} replaced The lexical binding that had to go.
 * @property {{ value: unknown } | undefined} earlier What the name stood for before.
 */

/** @type {Declared[]} */
let declared = [];
/** Whether the engine accepted the cell, if it redeclares anything. */
let begun = false;

/** Thrown to end a cell that ran a top-level `return`. */
const exit = { __proto__: null };
/** @type {unknown} */
let returnValue;

/** @param {string} name */
function isPermanent(name) {
  const property = getOwnPropertyDescriptor(global, name);
  return property !== undefined && !property.configurable && property.writable === true;
}

/**
 * @param {string} name
 * @param {boolean} lexical
 */
function makeRoom(name, lexical) {
  const replaced = getOwnPropertyDescriptor(lexicals, name);
  const isGlobal = declaredGlobals.has(name) && hasOwn(global, name);
  const earlier = replaced || isGlobal ? { value: replaced ? replaced.value : read(name) } : undefined;
  deleteProperty(lexicals, name);
  push(declared, { name, lexical, replaced, earlier });
  if (lexical) return;
  // The engine would make a global that can never be deleted, but leaves one that exists as it is.
  if (earlier || !hasOwn(global, name)) {
    define(global, name, {
      value: earlier?.value,
      writable: true,
      enumerable: true,
      configurable: !isPermanent(name),
    });
  }
  declaredGlobals.set(name, true);
}

/** @param {string} name */
function read(name) {
  return /** @type {Record<string, unknown>} */ (global)[name];
}

/**
 * Makes room for the names of the cell that runs next.
 * @param {string} declarations
 * @returns {string} What the rewrite needs to know to finish the script.
 */
export function declare(declarations) {
  /** @type {{ lexical: string[][], hoisted: string[] }} */
  const { lexical, hoisted } = parseJson(declarations);
  const seen = table();
  let asVar = "";
  declared = [];
  begun = false;
  /** @type {(names: string[], asLexical: boolean) => void} */
  const take = (names, asLexical) =>
    forEach(names, (name) => {
      if (!seen.has(name)) makeRoom(name, asLexical);
      seen.set(name, true);
    });
  forEach(lexical, (names, index) => {
    const isFree = every(names, (name) => !isPermanent(name));
    if (!isFree) asVar += asVar ? `,${index}` : index;
    take(names, isFree);
  });
  take(hoisted, false);
  const isAllNew = every(declared, (it) => !(it.lexical ? it.earlier : it.replaced));
  return `{"redeclares":${!isAllNew},"asVar":[${asVar}]}`;
}

/**
 * Leaves no name unusable after the cell: one whose declaration never ran is as it was before.
 * @param {boolean} completed
 */
export function settle(completed) {
  forEach(declared, ({ name, lexical, replaced, earlier }) => {
    if (!lexical) {
      if (replaced && !begun) define(lexicals, name, replaced);
      return;
    }
    // The engine's mark for the dead zone is of no type that the language knows.
    // oxlint-disable-next-line valid-typeof
    const isUnset = !hasOwn(lexicals, name) || /** @type {string} */ (typeof lexicals[name]) === "unknown";
    if (isUnset || (!completed && earlier && is(lexicals[name], earlier.value))) {
      deleteProperty(lexicals, name);
      if (replaced) define(lexicals, name, replaced);
    } else if (declaredGlobals.delete(name)) {
      deleteProperty(global, name);
    }
  });
  declared = [];
}

/**
 * The cell's value, if what it threw only carries a top-level `return`.
 * @param {unknown} thrown
 */
export function returned(thrown) {
  if (thrown !== exit) return undefined;
  const value = returnValue;
  returnValue = undefined;
  return { value };
}

/**
 * @param {string} name
 * @param {() => unknown} get
 */
function bindImport(name, get) {
  deleteProperty(lexicals, name);
  if (hasOwn(global, name) && (!declaredGlobals.has(name) || isPermanent(name))) {
    // A builtin is only hidden. A lexical cannot follow the module's later assignments.
    define(lexicals, name, { value: get(), writable: false, configurable: true });
    return;
  }
  const set = () => {
    throw new TypeError(`'${name}' is an import, and read-only`);
  };
  define(global, name, { get, set, enumerable: false, configurable: true });
  declaredGlobals.set(name, true);
}

/** What rewritten code calls. */
const runtime = {
  /** A redeclared name has its earlier value, not a dead zone, until its declaration runs. */
  begin() {
    begun = true;
    forEach(declared, ({ name, lexical, earlier }) => {
      if (lexical && earlier) define(lexicals, name, { value: earlier.value });
    });
  },

  /**
   * @param {Record<string, unknown>} module
   * @param {string} source
   * @param {[local: string, exported: string | null][]} bindings
   */
  link(module, source, bindings) {
    forEach(bindings, ({ 1: exported }) => {
      if (exported === null || exported in module) return;
      const advice = exported === "default" ? `. Use import * as name from ${toJson(source)}` : "";
      throw new SyntaxError(`The module ${toJson(source)} has no export named '${exported}'${advice}`);
    });
    forEach(bindings, ({ 0: local, 1: exported }) => {
      const get = () => (exported === null ? module : module[exported]);
      imports.set(local, { module, source, exported, get });
      bindImport(local, get);
    });
  },

  /** @param {unknown} value */
  hold(value) {
    returnValue = value;
  },

  exit: () => exit,
};

/**
 * @param {string} name
 * @param {PropertyDescriptor} property What the name stands for now.
 * @returns {{ source: string, exported: string | null } | undefined}
 */
export function importOf(name, property) {
  const found = imports.get(name);
  return found && property.get === found.get ? found : undefined;
}

/** By specifier. */
export function importedModules() {
  const modules = table();
  imports.forEach(({ source, module }) => modules.set(source, module));
  return modules;
}

/**
 * Binds a name from a save as a cell's declaration would.
 * @param {string} name
 * @param {string} scope `let`, `const`, `var` or `import`.
 * @param {any} value For an import: the module, its specifier and the export's name.
 */
export function bindSaved(name, scope, value) {
  if (scope === "import") return runtime.link(value[0], value[1], [[name, value[2]]]);
  deleteProperty(lexicals, name);
  if (scope !== "var" && !isPermanent(name)) return define(lexicals, name, { value, writable: scope === "let", configurable: true });
  define(global, name, { value, writable: true, enumerable: true, configurable: !isPermanent(name) });
  declaredGlobals.set(name, true);
}

define(lexicals, "__cellkeep", { value: global.Object.freeze(runtime) });
