// Intl.Collator and localeCompare.

import { toJson } from "../builtins.js";
import { native } from "../native.js";
import { choice, chooseLocale, keepingLatest, service } from "./service.js";

/** @import { Locales, Options } from "./service.js" */

export const Collator = service(
  class Collator {
    #options;
    #compare;

    constructor(/** @type {Locales} */ locales = undefined, /** @type {Options} */ options = {}) {
      const locale = chooseLocale(locales);
      this.#options = {
        locale,
        usage: choice(options, "usage", "sort search", "sort"),
        sensitivity: choice(options, "sensitivity", "base accent case variant", "variant"),
        ignorePunctuation: !!options.ignorePunctuation,
        collation: /-co-([a-z]+)/.exec(locale)?.[1] ?? "default",
        numeric: !!(options.numeric ?? /-kn(?!-false)/.test(locale)),
        caseFirst: choice(options, "caseFirst", "upper lower false"),
      };
      const extension = options.collation ? `${locale.includes("-u-") ? "" : "-u"}-co-${options.collation}` : "";
      const request = toJson({ ...this.#options, locale: locale + extension });
      this.#compare = (/** @type {unknown} */ one, /** @type {unknown} */ other) => native.compare(request, `${one}`, `${other}`);
    }

    get compare() {
      return this.#compare;
    }

    resolvedOptions() {
      return { ...this.#options, caseFirst: this.#options.caseFirst ?? "false" };
    }
  },
);

const comparison = keepingLatest((locales, options) => new Collator(locales, options).compare);

/** @type {(text: unknown, other: unknown, locales: Locales, options?: Options) => number} */
export function localeCompare(text, other, locales, options) {
  return comparison(locales, options)(text, other);
}
