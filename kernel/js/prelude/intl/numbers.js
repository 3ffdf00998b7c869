// Intl.NumberFormat, and toLocaleString for numbers.

import { Number, RangeError, TypeError, is, max, min } from "../builtins.js";
import { asObjects, ask, choice, chooseLocale, count, definedOnly, joined, keepingLatest, service, unsupported } from "./service.js";

/** @import { Locales, Options, Parts } from "./service.js" */

const DECIMAL_TEXT = /^-?\d+(?:\.\d+)?$/;
const ROUNDING_MODES = "ceil floor expand trunc halfCeil halfFloor halfExpand halfTrunc halfEven";
/** What stands beside a unit in the text around the digits. */
const NOT_THE_UNIT = /(^[\s\p{Cf}(]+|[\s\p{Cf})]+$|(?<![\p{L}])[-−+])/u;

/**
 * The options for digits and rounding.
 * @type {(options: Options, usualLeast: number, usualMost: number, isCompact?: boolean) => Options}
 */
export function digitOptions(options, usualLeast, usualMost, isCompact = false) {
  if ((options.roundingIncrement ?? 1) !== 1) throw unsupported("The option roundingIncrement");
  let [least, most] = ["minimum", "maximum"].map((end) => count(options, `${end}FractionDigits`, 0, 100));
  let [leastSignificant, mostSignificant] = ["minimum", "maximum"].map((end) => count(options, `${end}SignificantDigits`, 1, 21));
  let roundingPriority = choice(options, "roundingPriority", "auto morePrecision lessPrecision", "auto");
  const hasSignificant = (leastSignificant ?? mostSignificant) !== undefined;
  if (isCompact && !hasSignificant && (least ?? most) === undefined && roundingPriority === "auto") {
    [least, most, mostSignificant, roundingPriority] = [0, 0, 2, "morePrecision"];
  }
  if (hasSignificant || roundingPriority !== "auto") [leastSignificant, mostSignificant] = [leastSignificant ?? 1, mostSignificant ?? 21];
  if (hasSignificant && roundingPriority === "auto") {
    least = most = undefined;
  } else {
    least ??= min(usualLeast, most ?? usualLeast);
    most ??= max(usualMost, least);
  }
  if (least > most || leastSignificant > mostSignificant) throw new RangeError("The most digits are fewer than the least");
  return {
    minimumIntegerDigits: count(options, "minimumIntegerDigits", 1, 21, 1),
    minimumFractionDigits: least,
    maximumFractionDigits: most,
    minimumSignificantDigits: leastSignificant,
    maximumSignificantDigits: mostSignificant,
    roundingMode: choice(options, "roundingMode", ROUNDING_MODES, "halfExpand"),
    roundingPriority,
    trailingZeroDisplay: choice(options, "trailingZeroDisplay", "auto stripIfInteger", "auto"),
  };
}

/** @param {number | bigint | string} value */
export const decimalText = (value) => (is(value, -0) ? "-0" : `${value}`);

/** @param {Options} options */
function currencyOptions(options) {
  if (options.currency === undefined) throw new TypeError("Currency code is required with currency style.");
  return {
    currency: `${options.currency}`.toUpperCase(),
    currencyDisplay: choice(options, "currencyDisplay", "code symbol narrowSymbol name", "symbol"),
    currencySign: choice(options, "currencySign", "standard accounting", "standard"),
  };
}

/**
 * Parts a unit from the signs, spaces and brackets that come with it.
 * @param {Parts[0]} part
 * @returns {Parts}
 */
function separated([type, text]) {
  if (type !== "currency" && type !== "percentSign" && type !== "compact") return [[type, text]];
  return text.split(NOT_THE_UNIT).flatMap((piece, index) => {
    const other = piece === "+" ? "plusSign" : /[-−]/.test(piece) ? "minusSign" : "literal";
    return piece === "" ? [] : [[index % 2 === 0 ? type : other, piece]];
  });
}

export const NumberFormat = service(
  class NumberFormat {
    /** @type {Options} */
    #options;
    #format = (/** @type {any} */ value) => joined(this.#parts(value));

    constructor(/** @type {Locales} */ locales = undefined, /** @type {Options} */ options = {}) {
      const locale = chooseLocale(locales, options);
      const style = choice(options, "style", "decimal percent currency unit", "decimal");
      if (style === "unit") throw unsupported("The style unit");
      const money = style === "currency" ? currencyOptions(options) : undefined;
      const cents = money && ask(locale, { currencyDigits: money.currency });
      const notation = choice(options, "notation", "standard scientific engineering compact", "standard");
      const isCompact = notation === "compact";
      const grouping = options.useGrouping ?? (isCompact ? "min2" : "auto");
      this.#options = definedOnly({
        locale,
        style,
        ...money,
        ...digitOptions(options, cents ?? 0, cents ?? (style === "percent" ? 0 : 3), isCompact),
        useGrouping: grouping === true ? "always" : grouping ? choice(options, "useGrouping", "auto always min2", grouping) : false,
        notation,
        compactDisplay: isCompact ? choice(options, "compactDisplay", "short long", "short") : undefined,
        signDisplay: choice(options, "signDisplay", "auto always exceptZero negative never", "auto"),
      });
    }

    /** @type {(value: string, changes?: Options) => Parts} */
    #ask(value, changes) {
      return ask(this.#options.locale, { number: { ...this.#options, value, ...changes } });
    }

    /**
     * @param {any} value
     * @returns {Parts}
     */
    #parts(value) {
      if (typeof value === "bigint" || (typeof value === "string" && DECIMAL_TEXT.test(value))) return this.#ask(`${value}`);
      const number = Number(value);
      if (Number.isFinite(number)) return this.#ask(decimalText(number));
      // A finite number lends its sign and unit.
      const isNan = Number.isNaN(number);
      const plain = { ...digitOptions({}, 0, 0), notation: "standard", compactDisplay: undefined };
      const parts = this.#ask(isNan ? "0" : number < 0 ? "-2" : "2", plain);
      return parts.map((part) => (part[0] !== "integer" ? part : isNan ? ["nan", "NaN"] : ["infinity", "∞"]));
    }

    get format() {
      return this.#format;
    }

    /** @param {unknown} value */
    formatToParts(value) {
      return asObjects(this.#parts(value).flatMap(separated));
    }

    formatRange() {
      throw unsupported("formatRange");
    }

    resolvedOptions() {
      return { ...this.#options };
    }
  },
);

const formatter = keepingLatest((locales, options) => new NumberFormat(locales, options).format);

/** @type {(number: number | bigint, locales: Locales, options?: Options) => string} */
export function toLocaleString(number, locales, options) {
  return formatter(locales, options)(number.valueOf());
}
