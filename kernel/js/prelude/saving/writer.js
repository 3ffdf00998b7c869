// Turns values into records, each object once. Nothing here runs a cell's code.
//
// A record is `[kind, arguments, prototype, properties, isExtensible]`. A reference is a string,
// finite number, boolean or null itself, `[number]` for a record, or `[type, text]` for the rest.

import {
  Array, Date, Error, Map, Object, RegExp, Set, String, Symbol, Uint8Array, detach, getOwnPropertyDescriptor, getPrototypeOf, global, hasOwn, is,
  ownKeys, table,
} from "../builtins.js";
import { native } from "../native.js";
import { isClass, isInSource, sourceOf, takeApart } from "./functions.js";
import { findLandmarks, isKernels } from "./landmarks.js";

const PIECE_BYTES = 3 << 20;
const { URL, Number: { isFinite }, ArrayBuffer: { isView } } = global;
const toBase64 = detach(/** @type {any} */ (Uint8Array.prototype).toBase64);
const timeOf = detach(Date.prototype.getTime);
const BOXES = ["BigInt", "Boolean", "Number", "String"];

export class Writer {
  #emit;
  #landmarks = findLandmarks();
  /** The number of each object's record. */
  #numbers = table();
  #count = 0;
  /** @type {unknown[]} What the value being written has led to. */
  #met = [];
  #boxes = table();
  /** Whether instances of a prototype can be saved, or else why not. */
  #obstacles = table();

  /** @param {(entry: unknown[]) => void} emit */
  constructor(emit) {
    this.#emit = emit;
  }

  /**
   * Emits all that the value leads to, and gives its reference.
   * @param {unknown} value
   */
  write(value) {
    this.#met = [];
    try {
      const reference = this.#refer(value);
      for (const each of this.#met) this.#emit([this.#numbers.get(each), this.#record(each)]);
      return reference;
    } catch (error) {
      // Their records lead to one that is missing, so another variable must not use them.
      for (const each of this.#met) this.#numbers.delete(each);
      throw error;
    }
  }

  /** @type {(value: any) => unknown} */
  #refer = (value) => {
    const type = typeof value;
    if (type === "number") return is(value, -0) ? [type, "-0"] : isFinite(value) ? value : [type, String(value)];
    if (type === "undefined" || type === "bigint") return [type, String(value)];
    if (type === "string" || type === "boolean" || value === null) return value;
    if (!this.#numbers.has(value)) {
      this.#numbers.set(value, this.#count++);
      this.#met.push(value);
    }
    return [this.#numbers.get(value)];
  };

  /** @param {any} value */
  #record(value) {
    if (this.#landmarks.has(value)) return ["landmark", this.#landmarks.get(value)];
    if (typeof value === "symbol") return ["symbol", [value.description ?? null, Symbol.keyFor(value) !== undefined]];
    const kind = native.className(value);
    if (kind === "Proxy") throw new Error("it is or holds a Proxy");
    const maker = getOwnPropertyDescriptor(value, "constructor")?.value;
    const owner = isClass(value) ? value : isClass(maker) && maker.prototype === value ? maker : undefined;
    const [form, parts, listed] = owner && owner !== value ? ["prototype", [this.#refer(owner)]] : this.#contents(value, kind);
    const properties = [];
    // A typed array has a key for each of its items.
    for (const key of isView(value) ? [] : ownKeys(value).slice(listed)) {
      const property = /** @type {PropertyDescriptor} */ (getOwnPropertyDescriptor(value, key));
      if (owner && isInSource(owner, property)) continue;
      const flags = +!property.enumerable | (+!property.configurable << 1) | (+!property.writable << 2);
      const held = hasOwn(property, "value") ? [property.value] : [property.get, property.set];
      properties.push([this.#refer(key), flags, ...held.map(this.#refer)]);
    }
    return [form, parts, this.#refer(getPrototypeOf(value)), properties, Object.isExtensible(value)];
  }

  /**
   * What it holds beside its properties, and how many of its first properties that covers.
   * @type {(value: any, kind: string) => [form: string, parts: unknown[], listed?: number]}
   */
  #contents(value, kind) {
    if (typeof value === "function") return ["function", this.#function(value)];
    const obstacle = this.#obstacle(getPrototypeOf(value), kind);
    if (obstacle) throw new Error(`it is or holds ${obstacle}`);
    switch (kind) {
      case "Object":
      case "Error":
        return [kind, []];
      case "Array": {
        const isDense = ownKeys(value)[value.length] === "length" && Object.isExtensible(value);
        return isDense ? [kind, Array.from(value, this.#refer), value.length + 1] : [kind, []];
      }
      case "Map":
        return [kind, [...Map.prototype.entries.call(value)].flat().map(this.#refer)];
      case "Set":
        return [kind, [...Set.prototype.values.call(value)].map(this.#refer)];
      case "Date":
        return [kind, [this.#refer(timeOf(value))]];
      case "RegExp":
        return [kind, [new RegExp(value).source, new RegExp(value).flags]];
      case "ArrayBuffer":
        return [kind, this.#pieces(new Uint8Array(value))];
    }
    if (value instanceof URL) return ["URL", [value.href]];
    if (BOXES.includes(kind)) return ["box", [this.#refer(/** @type {any} */ (global)[kind].prototype.valueOf.call(value))]];
    if (!isView(value)) throw new Error(`it is or holds an instance of ${kind}`);
    const length = kind === "DataView" ? value.byteLength : /** @type {Uint8Array} */ (value).length;
    return ["view", [kind, this.#refer(value.buffer), value.byteOffset, length]];
  }

  /** @param {Function} value */
  #function(value) {
    const { source, isStrict, captured } = takeApart(value, this.#boxes);
    if (!isClass(value) && /\bsuper\s*[.[]/.test(source) && !/\bclass\b/.test(source)) {
      throw new Error("it is or holds a method that uses super, apart from a class");
    }
    const self = this.#refer(captured.get("this")?.value);
    captured.delete("this");
    const parent = this.#refer(isClass(value) && getPrototypeOf(value.prototype) && getPrototypeOf(value));
    return [source, isStrict, [...captured].map(([name, box]) => [name, this.#refer(box)]), self, parent];
  }

  /**
   * State that no property shows would be lost: that of private members, and of the kernel's own classes.
   * @type {(prototype: object | null, kind: string) => string}
   */
  #obstacle(prototype, kind) {
    if (kind !== "Object" || prototype === null || prototype === Object.prototype) return "";
    if (native.className(prototype) === "Proxy") return "a Proxy";
    if (!this.#obstacles.has(prototype)) {
      const maker = getOwnPropertyDescriptor(prototype, "constructor")?.value;
      const isOpaque = isKernels(this.#landmarks.get(maker)) && native.captured(maker) && maker.name !== "EventEmitter";
      const isPrivate = isClass(maker) && sourceOf(maker).includes("#") && takeApart(maker, this.#boxes).hasPrivateMembers;
      const own = isOpaque ? `an instance of ${maker.name}` : isPrivate ? `an instance of ${maker.name}, which has private members` : "";
      this.#obstacles.set(prototype, own || this.#obstacle(getPrototypeOf(prototype), kind));
    }
    return this.#obstacles.get(prototype);
  }

  /**
   * The length, and then the numbers of the records that hold the bytes.
   * @param {Uint8Array} bytes
   */
  #pieces(bytes) {
    const parts = [bytes.length];
    for (let start = 0; start < bytes.length; start += PIECE_BYTES) {
      parts.push(this.#count);
      this.#emit([this.#count++, toBase64(bytes.subarray(start, start + PIECE_BYTES))]);
    }
    return parts;
  }
}
