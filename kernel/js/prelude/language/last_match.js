// `RegExp.$1` and its kin. src/prelude.rs loads this before the first source that names one.

import { RegExp, apply, install, map, slice } from "../builtins.js";

const { exec } = RegExp.prototype;
/** @type {(string | undefined)[]} */
let groups = [""];
let input = "";
let index = 0;

// The engine's `test`, `match`, `replace` and `split` all go through a replaced `exec`.
install(RegExp.prototype, {
  /** @param {string} text */
  exec(text) {
    /** @type {RegExpExecArray | null} */
    const match = apply(exec, this, [text]);
    if (match) {
      groups = map(match, (group) => group);
      ({ input, index } = match);
    }
    return match;
  },
});

/** @type {Record<string, () => string | undefined>} */
const readers = {
  "input $_": () => input,
  "lastMatch $&": () => groups[0],
  "lastParen $+": () => (groups.length > 1 ? groups[groups.length - 1] : ""),
  "leftContext $`": () => slice(input, 0, index),
  "rightContext $'": () => slice(input, index + `${groups[0]}`.length),
};
for (let group = 1; group <= 9; group++) readers[`$${group}`] = () => groups[group];

for (const names in readers) {
  for (const name of names.split(" ")) {
    install(RegExp, {
      get [name]() {
        return readers[names]() ?? "";
      },
    });
  }
}
