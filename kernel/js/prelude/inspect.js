// Shows a value as Node's `util.inspect` does, within a budget that no value can exceed.

import {
  String,
  apply,
  customInspect,
  every,
  forEach,
  getOwnPropertyDescriptor,
  getPrototypeOf,
  hasOwn,
  includes,
  indexOf,
  min,
  ownKeys,
  pop,
  privateSet,
  push,
  repeat,
  sort,
} from "./builtins.js";
import { inColumns, onOneLine, stacked } from "./inspect/layout.js";
import { constructorName, tagOf, title } from "./inspect/naming.js";
import { shapeOf } from "./inspect/shapes.js";
import { clipped, indented, keyText, primitiveText, stringText } from "./inspect/text.js";
import { native } from "./native.js";
import { headline } from "./stack.js";

/**
 * Node's options of the same names, and `budget`: after about that many characters, what is still
 * open is only counted.
 * @typedef {object} Options
 * @property {number} depth
 * @property {number} maxArrayLength
 * @property {number} maxStringLength
 * @property {number} breakLength
 * @property {number} compact
 * @property {boolean} showHidden
 * @property {boolean} sorted
 * @property {boolean} customInspect
 * @property {number} budget
 *
 * @typedef {{ [Name in keyof Options]?: Options[Name] | boolean | null }} Request
 */

/** Even with `depth: null`, so that a long linked list overflows no stack. */
const DEEPEST = 200;
const BUDGET = 1 << 20;

/**
 * @param {Request} request
 * @returns {Options}
 */
function resolve(request) {
  /** @param {keyof Options} name */
  const given = (name) => (hasOwn(request, name) ? request[name] : undefined);
  /** @type {(name: keyof Options, usual: number) => number} */
  const limit = (name, usual) => (given(name) === null ? 1 / 0 : +(given(name) ?? usual));
  const budget = min(limit("budget", BUDGET), BUDGET);
  return {
    depth: min(limit("depth", 2), DEEPEST),
    maxArrayLength: limit("maxArrayLength", 100),
    maxStringLength: min(limit("maxStringLength", 10_000), budget),
    breakLength: limit("breakLength", 80),
    compact: given("compact") === true ? DEEPEST : limit("compact", 3),
    showHidden: !!given("showHidden"),
    sorted: !!given("sorted"),
    customInspect: given("customInspect") !== false,
    budget,
  };
}

const USUAL = resolve({});

/** @param {unknown} value */
const isObject = (value) => (typeof value === "object" && value !== null) || typeof value === "function";

const wanted = privateSet();

/**
 * Has plain data shown at any depth, unless an inspection asks for a depth of its own.
 * @template T
 * @param {T} data
 */
export function shownWhole(data) {
  if (isObject(data)) {
    wanted.add(data);
    forEach(ownKeys(/** @type {object} */ (data)), (key) => shownWhole(/** @type {any} */ (data)[key]));
  }
  return data;
}

/** One inspection in progress. */
export class Walk {
  /** @type {object[]} The objects being shown, outermost first. */
  #ancestors = [];
  /** @type {object[]} Those that turned out to hold themselves. */
  #circular = [];
  /** The level of the object that was opened last. */
  #lastOpened = 0;
  #spent = 0;
  /** @type {Options} */
  options;

  /** @param {Options} options */
  constructor(options) {
    this.options = options;
  }

  margin() {
    return repeat("  ", this.#ancestors.length);
  }

  /** @param {string[]} entries The items of a collection so far. */
  hasRoom(entries) {
    return entries.length < this.options.maxArrayLength && this.#spent < this.options.budget;
  }

  /** @param {PropertyDescriptor} property */
  property(property) {
    if (!hasOwn(property, "get")) return this.child(property.value);
    if (property.get) return this.#charged(property.set ? "[Getter/Setter]" : "[Getter]");
    return this.#charged(property.set ? "[Setter]" : "undefined");
  }

  /**
   * @param {any} value
   * @returns {string}
   */
  child(value) {
    if (typeof value === "string")
      return this.#charged(stringText(value, 2 * this.#ancestors.length, this.options));
    if (!isObject(value)) return this.#charged(clipped(primitiveText(value), this.options.budget));

    // A proxy shows its target, and none of its traps run.
    let target = value;
    let kind = native.className(target);
    while (kind === "Proxy") {
      target = native.proxyTarget(target);
      if (!isObject(target)) return this.#charged("<Revoked Proxy>");
      kind = native.className(target);
    }
    return this.#selfDescribed(target, value) ?? this.#object(target, kind);
  }

  /** @param {string} text */
  #charged(text) {
    this.#spent += text.length + 2 * this.#ancestors.length + 4;
    return text;
  }

  /**
   * @param {any} target
   * @param {object} receiver
   */
  #selfDescribed(target, receiver) {
    const describe = this.options.customInspect && target[customInspect];
    if (typeof describe !== "function" || target.constructor?.prototype === target) return undefined;
    const depth = this.options.depth - this.#ancestors.length;
    const budget = this.options.budget - this.#spent;
    const options = {
      ...this.options,
      depth,
      budget: budget > 0 ? budget : 0,
      stylize: (/** @type {string} */ text) => text,
    };
    const described = apply(describe, receiver, [depth, options, inspectOrThrow]);
    if (described === receiver) return undefined;
    if (isObject(described)) return this.child(described);
    return this.#charged(indented(clipped(String(described), this.options.budget), this.margin()));
  }

  /**
   * @param {object} value
   * @returns {string | null}
   */
  #maker(value) {
    const prototype = getPrototypeOf(value);
    if (prototype === null) return null;
    const name = constructorName(value);
    if (name !== undefined) return name;
    if (this.#ancestors.length > this.options.depth) return "Object <Complex prototype>";
    const inherited =
      getPrototypeOf(prototype) === null
        ? inspectOrThrow(prototype, { depth: -1, customInspect: false })
        : "Complex prototype";
    return `Object <${inherited}>`;
  }

  /**
   * @param {any} value
   * @param {string} kind
   */
  #object(value, kind) {
    const ancestors = this.#ancestors;
    if (indexOf(ancestors, value) !== -1) {
      return this.#charged(
        `[Circular *${indexOf(this.#circular, value) + 1 || push(this.#circular, value)}]`,
      );
    }
    const { options } = this;
    const identity = { maker: this.#maker(value), tag: tagOf(value) };
    const { heading, open, keys, contents, isList } = shapeOf(value, identity, this, kind);
    const close = isList ? "]" : "}";
    if (keys.length === 0 && !contents) return this.#charged(heading || open + close);

    const level = ancestors.length;
    if (level > (options.depth === USUAL.depth && wanted.has(value) ? DEEPEST : options.depth)) {
      if (kind === "RegExp") return this.#charged(heading);
      const name = title(identity, identity.tag === "Module" ? "Module" : kind);
      return this.#charged(identity.maker === null ? name : `[${name}]`);
    }

    this.#charged(heading + open);
    this.#lastOpened = level;
    push(ancestors, value);
    const entries = contents ? contents() : [];
    this.#addProperties(entries, value, keys);
    pop(ancestors);
    if (options.sorted && !isList) sort(entries);

    const number = indexOf(this.#circular, value) + 1;
    const label = number === 0 ? heading : `<ref *${number}>${heading && " "}${heading}`;
    const indent = 2 * level;
    let rows = entries;
    if (isList && entries.length > 6 && options.compact >= 1) {
      const isNumeric = every(entries, (_, index) => {
        const item = getOwnPropertyDescriptor(value, index)?.value;
        return typeof item === "number" || typeof item === "bigint";
      });
      rows = inColumns(entries, isNumeric, indent, options);
    }
    const mayJoin =
      rows.length === entries.length && this.#lastOpened - level < options.compact && !includes(label, "\n");
    const line = mayJoin
      ? onOneLine(rows, options.breakLength - indent - open.length - label.length)
      : undefined;
    return `${label}${label && " "}${open}${line ?? stacked(rows, indent)}${close}`;
  }

  /**
   * @param {string[]} entries
   * @param {object} value
   * @param {(string | symbol)[]} keys
   */
  #addProperties(entries, value, keys) {
    for (let index = 0; index < keys.length; index++) {
      if (this.#spent >= this.options.budget) {
        push(entries, `... ${keys.length - index} more`);
        return;
      }
      const property = getOwnPropertyDescriptor(value, keys[index]);
      if (!property) continue;
      const name = keyText(
        keys[index],
        !!property.enumerable,
        this.options.maxStringLength || this.options.budget,
      );
      this.#spent += name.length + ": ".length;
      push(entries, `${name}: ${this.property(property)}`);
    }
  }
}

/**
 * @param {unknown} value
 * @param {Request} [request]
 */
function inspectOrThrow(value, request) {
  return new Walk(request ? resolve(request) : USUAL).child(value);
}

/**
 * Never throws for what a value's own getters and inspectors do.
 * @param {unknown} value
 * @param {Request} [request]
 * @returns {string}
 */
export function inspect(value, request) {
  if (typeof value === "number" || typeof value === "boolean") return primitiveText(value);
  try {
    return inspectOrThrow(value, request);
  } catch (thrown) {
    return `[${native.className(value) || typeof value}: inspecting it threw ${describeThrown(thrown)}]`;
  }
}

/** @param {any} thrown */
function describeThrown(thrown) {
  try {
    return clipped(isObject(thrown) ? headline(thrown) : String(thrown), 200);
  } catch {
    return "an error";
  }
}
