// node:assert. The library takes `inspect` from util as it loads, so ours must be there first.

import { load } from "../lazy.js";
// oxlint-disable-next-line no-unassigned-import
import "./util.js";

const assert = load("library/assert.js").default;

/** @type {(one: unknown, other: unknown) => boolean} */
export function isDeepStrictEqual(one, other) {
  try {
    // With a message of its own, it spends no time on a diff.
    assert.deepStrictEqual(one, other, "unequal");
    return true;
  } catch (error) {
    if (error instanceof assert.AssertionError) return false;
    throw error;
  }
}

export default assert;
