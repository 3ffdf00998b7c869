// The language's own methods that take a locale. The engine's ignore it.

import { BigInt, Date, Number, String, forEach, install } from "../builtins.js";
import { load } from "../lazy.js";

/** @type {(prototype: object, name: string, file: string) => void} The file's function takes the receiver first. */
function forward(prototype, name, file) {
  install(prototype, {
    /** @type {(first: unknown, second: unknown, third: unknown) => unknown} */
    [name](first, second, third) {
      return load(file)[name](this, first, second, third);
    },
  });
}

forward(String.prototype, "localeCompare", "intl/collation.js");
forward(Number.prototype, "toLocaleString", "intl/numbers.js");
forward(BigInt.prototype, "toLocaleString", "intl/numbers.js");
forEach(["toLocaleString", "toLocaleDateString", "toLocaleTimeString"], (name) => forward(Date.prototype, name, "intl/dates.js"));
