// Intl.DateTimeFormat, and the toLocale methods of dates.

import { Date, Number, RangeError, TypeError, detach, keys } from "../builtins.js";
import { hourCycleOf, patternFor } from "./date_patterns.js";
import { asObjects, ask, choice, chooseLocale, count, definedOnly, joined, keepingLatest, service, unsupported } from "./service.js";

/** @import { Locales, Options, Parts } from "./service.js" */

const DIGITS = "numeric 2-digit";
const NAMES = "narrow short long";
const STYLES = "full long medium short";
/** @type {Record<string, string>} */
const FIELDS = {
  weekday: NAMES, era: NAMES, year: DIGITS, month: `${DIGITS} ${NAMES}`, day: DIGITS, hour: DIGITS, minute: DIGITS, second: DIGITS,
  timeZoneName: "short long shortOffset longOffset shortGeneric longGeneric",
};
const WHOLE_DATE = { year: "numeric", month: "numeric", day: "numeric" };
const WHOLE_TIME = { hour: "numeric", minute: "numeric", second: "numeric" };
const timeOf = detach(Date.prototype.getTime);

/** @param {Options} options */
const hasDate = ({ weekday, year, month, day, dateStyle }) => !!(weekday || year || month || day || dateStyle);
/** @param {Options} options */
const hasTime = ({ hour, minute, second, fractionalSecondDigits, timeStyle }) => !!(hour || minute || second || fractionalSecondDigits || timeStyle);

/** @param {Options} options */
function shownFields(options) {
  /** @type {Options} */
  const fields = {};
  for (const name of keys(FIELDS)) fields[name] = choice(options, name, FIELDS[name]);
  fields.fractionalSecondDigits = count(options, "fractionalSecondDigits", 1, 3);
  const styles = { dateStyle: choice(options, "dateStyle", STYLES), timeStyle: choice(options, "timeStyle", STYLES) };
  const [field] = keys(definedOnly(fields));
  if (!styles.dateStyle && !styles.timeStyle) return hasDate(fields) || hasTime(fields) ? fields : { ...fields, ...WHOLE_DATE };
  if (field) throw new TypeError(`Can't set option ${field} when dateStyle or timeStyle is used`);
  return styles;
}

export const DateTimeFormat = service(
  class DateTimeFormat {
    /** @type {Options} */
    #options;
    #request;
    // Node too writes an ordinary space before AM and PM, since programs split on it.
    #format = (/** @type {unknown} */ date) => joined(this.#parts(date)).replaceAll("\u202f", " ");

    constructor(/** @type {Locales} */ locales = undefined, /** @type {Options} */ options = {}) {
      const locale = chooseLocale(locales, options);
      const calendar = options.calendar ?? /-u-.*\bca-([a-z]+)/.exec(locale)?.[1] ?? "gregory";
      if (calendar !== "gregory") throw unsupported(`The calendar ${calendar}`);
      if (options.dayPeriod !== undefined) throw unsupported("The option dayPeriod");
      const timeZone = options.timeZone === undefined ? undefined : `${options.timeZone}`;
      const zoneName = ask(locale, { zone: timeZone ?? null }) ?? "UTC";
      const askedCycle = options.hour12 === undefined ? choice(options, "hourCycle", "h11 h12 h23 h24") : options.hour12 ? "h12" : "h23";
      if (askedCycle === "h24") throw unsupported("The hour cycle h24");
      const fields = shownFields(options);
      const pattern = patternFor(locale, { ...fields, hourCycle: askedCycle });
      const hourCycle = hourCycleOf(pattern);
      this.#request = { pattern, timeZone };
      this.#options = definedOnly({
        locale,
        calendar,
        timeZone: zoneName.replace(/^(?:Etc\/)?(?:UTC|GMT)$/, "UTC"),
        hourCycle,
        hour12: hourCycle && hourCycle !== "h23",
        ...fields,
      });
    }

    /**
     * @param {unknown} date
     * @returns {Parts}
     */
    #parts(date = Date.now()) {
      const milliseconds = timeOf(new Date(Number(date)));
      if (Number.isNaN(milliseconds)) throw new RangeError("Invalid time value");
      return ask(this.#options.locale, { date: { ...this.#request, milliseconds } });
    }

    get format() {
      return this.#format;
    }

    /** @param {unknown} [date] */
    formatToParts(date) {
      return asObjects(this.#parts(date));
    }

    formatRange() {
      throw unsupported("formatRange");
    }

    resolvedOptions() {
      return { ...this.#options };
    }
  },
);

/**
 * @param {(options: Options) => Options | false} added The fields to show beside those asked for.
 * @returns {(date: Date, locales: Locales, options?: Options) => string}
 */
function method(added) {
  const formatter = keepingLatest((locales, options = {}) => new DateTimeFormat(locales, { ...options, ...added(options) }).format);
  return (date, locales, options) => (Number.isNaN(timeOf(date)) ? "Invalid Date" : formatter(locales, options)(date));
}

export const toLocaleString = method((options) => !hasDate(options) && !hasTime(options) && { ...WHOLE_DATE, ...WHOLE_TIME });
export const toLocaleDateString = method((options) => !hasDate(options) && WHOLE_DATE);
export const toLocaleTimeString = method((options) => !hasTime(options) && WHOLE_TIME);
