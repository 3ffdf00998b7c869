// Intl.PluralRules, Intl.RelativeTimeFormat and Intl.ListFormat.

import { Number, RangeError, TypeError } from "../builtins.js";
import { decimalText, digitOptions } from "./numbers.js";
import { asObjects, ask, choice, chooseLocale, definedOnly, joined, service } from "./service.js";

/** @import { Locales, Options, Parts } from "./service.js" */

const STYLES = "long short narrow";

export const PluralRules = service(
  class PluralRules {
    #options;

    constructor(/** @type {Locales} */ locales = undefined, /** @type {Options} */ options = {}) {
      const type = choice(options, "type", "cardinal ordinal", "cardinal");
      this.#options = definedOnly({ locale: chooseLocale(locales), type, ...digitOptions(options, 0, 3) });
    }

    /** @param {unknown} value */
    select(value) {
      const number = Number(value);
      return Number.isFinite(number) ? ask(this.#options.locale, { plural: { ...this.#options, value: decimalText(number) } }) : "other";
    }

    resolvedOptions() {
      return { ...this.#options };
    }
  },
);

export const RelativeTimeFormat = service(
  class RelativeTimeFormat {
    #options;

    constructor(/** @type {Locales} */ locales = undefined, /** @type {Options} */ options = {}) {
      this.#options = {
        locale: chooseLocale(locales, options),
        style: choice(options, "style", STYLES, "long"),
        numeric: choice(options, "numeric", "always auto", "always"),
      };
    }

    /** @type {(value: unknown, unit: string) => { type: string, value: string, unit?: string }[]} */
    formatToParts(value, units) {
      if (!Number.isFinite(Number(value))) throw new RangeError(`Invalid time value: ${value}`);
      const unit = `${units}`.replace(/s$/, "");
      const relativeTime = { ...this.#options, ...digitOptions({}, 0, 3), value: decimalText(Number(value)), unit };
      return asObjects(ask(this.#options.locale, { relativeTime })).map((part) => (part.type === "literal" ? part : { ...part, unit }));
    }

    /** @type {(value: unknown, unit: string) => string} */
    format(value, unit) {
      return this.formatToParts(value, unit).map((part) => part.value).join("");
    }

    resolvedOptions() {
      return { ...this.#options };
    }
  },
);

export const ListFormat = service(
  class ListFormat {
    #options;

    constructor(/** @type {Locales} */ locales = undefined, /** @type {Options} */ options = {}) {
      this.#options = {
        locale: chooseLocale(locales),
        type: choice(options, "type", "conjunction disjunction unit", "conjunction"),
        style: choice(options, "style", STYLES, "long"),
      };
    }

    /**
     * @param {Iterable<unknown>} list
     * @returns {Parts}
     */
    #parts(list = []) {
      const items = [...list];
      if (items.some((item) => typeof item !== "string")) throw new TypeError("The items of a list must be strings");
      return ask(this.#options.locale, { list: { ...this.#options, items } });
    }

    /** @param {Iterable<unknown>} list */
    format(list) {
      return joined(this.#parts(list));
    }

    /** @param {Iterable<unknown>} list */
    formatToParts(list) {
      return asObjects(this.#parts(list));
    }

    resolvedOptions() {
      return { ...this.#options };
    }
  },
);
