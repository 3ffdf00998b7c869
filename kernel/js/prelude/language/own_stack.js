// In Node an error has `stack` as its own property. Here it gets one when its properties are asked for.

import { Error, Object, filter, global, hasOwn, install, push, forEach, getOwnPropertyDescriptor, ownKeys } from "../builtins.js";

const { Reflect } = global;
const { defineProperty } = Reflect;
const { getOwnPropertyDescriptor: describeOne, getOwnPropertyDescriptors: describeAll, getOwnPropertyNames: ownNames } = Object;
const { isError } = /** @type {any} */ (Error);

/** @param {any} value */
function withStack(value) {
  if (isError(value) && !hasOwn(value, "stack")) {
    const descriptor = { __proto__: null, value: value.stack, writable: true, configurable: true };
    defineProperty(value, "stack", descriptor);
  }
  return value;
}

/** @type {(value: unknown, list: (value: any) => PropertyKey[]) => PropertyKey[]} */
function stackFirst(value, list) {
  const keys = list(withStack(value));
  if (!isError(value) || !hasOwn(/** @type {object} */ (value), "stack")) return keys;
  /** @type {PropertyKey[]} */
  const ordered = ["stack"];
  forEach(filter(keys, (key) => key !== "stack"), (key) => push(ordered, key));
  return ordered;
}

install(Object, {
  getOwnPropertyNames: (/** @type {unknown} */ value) => stackFirst(value, ownNames),
  getOwnPropertyDescriptors: (/** @type {unknown} */ value) => describeAll(withStack(value)),
  /** @type {(value: unknown, key: PropertyKey) => PropertyDescriptor | undefined} */
  getOwnPropertyDescriptor: (value, key) => describeOne(key === "stack" ? withStack(value) : value, key),
});
install(Reflect, {
  ownKeys: (/** @type {unknown} */ value) => stackFirst(value, ownKeys),
  /** @type {(value: object, key: PropertyKey) => PropertyDescriptor | undefined} */
  getOwnPropertyDescriptor: (value, key) => getOwnPropertyDescriptor(key === "stack" ? withStack(value) : value, key),
});
