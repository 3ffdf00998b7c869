// Makes values from the records of writer.js, each object once and only when a variable needs it.

import {
  BigInt, Date, Error, Map, Number, Object, RegExp, Set, Symbol, Uint8Array, define, deleteProperty, getPrototypeOf, global, setPrototypeOf, table,
} from "../builtins.js";
import { load } from "../lazy.js";
import { putTogether } from "./functions.js";
import { hidden } from "./landmarks.js";

const { URL } = global;
const BEING_MADE = {};

export class Reader {
  /** @type {any[]} */
  #records = [];
  /** By specifier, a module or why it did not load. */
  #modules = table();
  /** By the number of its record. */
  #made = table();
  /** @type {number[]} The records that the value being read has led to. */
  #met = [];

  /** @type {(number: number, record: unknown) => void} */
  add(number, record) {
    this.#records[number] = record;
  }

  /**
   * @param {string[]} sources Those that variables import. Landmarks add theirs.
   * @param {(source: string) => Promise<object>} importAsCell
   */
  async importModules(sources, importAsCell) {
    const starts = Object.values(this.#records).filter((record) => record[0] === "landmark").map((record) => record[1][0]);
    for (const source of new Set([...sources, ...starts.filter((start) => typeof start === "string")])) {
      this.#modules.set(source, await importAsCell(source).then((module) => ({ module }), (error) => ({ error })));
    }
  }

  /** @param {string} source */
  module(source) {
    const { module, error } = this.#modules.get(source);
    if (!module) throw error;
    return module;
  }

  /**
   * The whole value. A class's static parts may call this while another value is being read.
   * @param {unknown} reference
   */
  read(reference) {
    const outer = this.#met;
    const met = (this.#met = /** @type {number[]} */ ([]));
    try {
      const value = this.#resolve(reference);
      for (const number of met) this.#fill(this.#made.get(number), this.#records[number]);
      return value;
    } catch (error) {
      // They may be half filled, so another variable must not use them.
      for (const number of met) this.#made.delete(number);
      throw error;
    } finally {
      this.#met = outer;
    }
  }

  /** @type {(reference: any) => any} */
  #resolve = (reference) => {
    if (typeof reference !== "object" || reference === null) return reference;
    const [number, text] = reference;
    if (typeof number === "string") return number === "number" ? Number(text) : number === "bigint" ? BigInt(text) : undefined;
    if (this.#made.get(number) === BEING_MADE) throw new Error("making a class in it needs that class itself");
    if (!this.#made.has(number)) {
      this.#made.set(number, BEING_MADE);
      this.#met.push(number);
      this.#made.set(number, this.#make(this.#records[number]));
    }
    return this.#made.get(number);
  };

  /**
   * The object, still without what could lead back to it.
   * @type {(record: [string, any[]]) => unknown}
   */
  #make([form, parts]) {
    switch (form) {
      case "Object":
        return {};
      case "Array":
        return [];
      case "Map":
        return new Map();
      case "Set":
        return new Set();
      case "Error": {
        const error = new Error();
        deleteProperty(error, "stack");
        return error;
      }
      case "Date":
        return new Date(this.#resolve(parts[0]));
      case "RegExp":
        return new RegExp(parts[0], parts[1]);
      case "URL":
        return new URL(parts[0]);
      case "box":
        return Object(this.#resolve(parts[0]));
      case "ArrayBuffer":
        return this.#buffer(parts);
      case "view":
        return new /** @type {any} */ (global)[parts[0]](this.#resolve(parts[1]), parts[2], parts[3]);
      case "symbol":
        return parts[1] ? Symbol.for(parts[0]) : Symbol(parts[0] ?? undefined);
      case "landmark":
        return this.#landmark(parts);
      case "prototype":
        return this.#resolve(parts[0]).prototype;
      case "function": {
        const [source, isStrict, boxes, self, parent] = parts;
        const captured = new Map(boxes.map((/** @type {any[]} */ [name, box]) => [name, this.#resolve(box)]));
        return putTogether({ source, isStrict, captured }, this.#resolve(self), this.#resolve(parent));
      }
    }
    throw new Error(`this release cannot load a ${form}`);
  }

  /** @param {number[]} parts */
  #buffer([length, ...pieces]) {
    const bytes = /** @type {any} */ (new Uint8Array(length));
    let start = 0;
    for (const piece of pieces) start += bytes.subarray(start).setFromBase64(this.#records[piece]).written;
    return bytes.buffer;
  }

  /** @param {any[]} way */
  #landmark([start, ...keys]) {
    const builtIn = () => (typeof start === "number" ? [global, hidden][start] : load("node/commonjs.js").require(start[0]));
    const root = typeof start === "string" ? this.module(start) : builtIn();
    const found = keys.reduce((holder, key) => holder?.[key], root);
    if (found === undefined) throw new Error(`there is no ${keys.join(".")} here`);
    return found;
  }

  /** @type {(value: any, record: any[]) => void} */
  #fill(value, [form, parts, prototype, properties, isExtensible]) {
    if (!properties) return;
    if (form === "Array") for (const item of parts) value.push(this.#resolve(item));
    if (form === "Set") for (const item of parts) value.add(this.#resolve(item));
    if (form === "Map") {
      for (let index = 0; index < parts.length; index += 2) value.set(this.#resolve(parts[index]), this.#resolve(parts[index + 1]));
    }
    for (const [key, flags, ...held] of properties) {
      const [first, second] = held.map(this.#resolve);
      const content = held.length === 1 ? { value: first, writable: !(flags & 4) } : { get: first, set: second };
      define(value, this.#resolve(key), { enumerable: !(flags & 1), configurable: !(flags & 2), ...content });
    }
    if (this.#resolve(prototype) !== getPrototypeOf(value)) setPrototypeOf(value, this.#resolve(prototype));
    if (!isExtensible) Object.preventExtensions(value);
  }
}
