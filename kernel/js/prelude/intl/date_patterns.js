// The pattern for a date's options, in Unicode's letters such as `MMM d, y`.
//
// ICU4X knows three lengths for a set of fields, where Intl asks for each field's own width.

import { ask, unsupported } from "./service.js";

/** @import { Options } from "./service.js" */

const FIELD = /'[^']*'|([a-zA-Z])\1*/g;
/** @type {Record<string, number>} */
const WIDTHS = { numeric: 1, "2-digit": 2, short: 3, long: 4, narrow: 5 };
/** @type {Record<string, string>} */
const ZONES = { short: "z", long: "zzzz", shortOffset: "O", longOffset: "OOOO", shortGeneric: "v", longGeneric: "vvvv" };
/** Their short style pads day and month with zeros, and their numeric date does not. */
const UNPADDED = /^(?:de|ja|nl(?!-BE))\b/;

/** @type {(locale: string, fields: Options, options: Options) => string} */
function basePattern(locale, fields, { hourCycle, era }) {
  return ask(locale, { datePattern: { date: "", hasZone: false, hasFullYear: false, hasEra: !!era, hourCycle, ...fields } });
}

/** @type {(locale: string, options: Options) => string} */
function styledPattern(locale, options) {
  const { dateStyle, timeStyle } = options;
  const fields = {
    date: dateStyle === undefined ? "" : dateStyle === "full" ? "YMDE" : "YMD",
    time: timeStyle && (timeStyle === "short" ? "minute" : "second"),
    length: dateStyle === "full" ? "long" : (dateStyle ?? "medium"),
    hasZone: timeStyle === "full" || timeStyle === "long",
  };
  return basePattern(locale, fields, options).replace(FIELD, (field) => (field === "z" && timeStyle === "full" ? "zzzz" : field));
}

/** @type {(locale: string, options: Options) => string} */
function unadjustedPattern(locale, options) {
  const { year, month, day, weekday, hour, minute, second, fractionalSecondDigits } = options;
  const date = `${year ? "Y" : ""}${month ? "M" : ""}${day ? "D" : ""}${weekday ? "E" : ""}`;
  if (!/^(?:Y?MD|D)?E?$|^Y?M?$/.test(date)) throw unsupported("A date with a gap among its year, month, day and weekday");
  // A zone is joined to a date as a time would be, so it gets one that is then taken out.
  const time = second || fractionalSecondDigits ? "second" : minute ? "minute" : hour ? "hour" : options.timeZoneName && "minute";
  const length = month === "long" ? "long" : WIDTHS[month] >= 3 ? "medium" : "short";
  /** @type {(changes: Options) => string} */
  const variant = (changes) => basePattern(locale, { date, length, hasFullYear: true, ...changes }, options);
  let dateOnly = date && variant({});
  // Some locales name the month only in their long style.
  if (length === "medium" && !/MMM|LLL/.test(dateOnly)) dateOnly = variant({ length: "long" });
  if (!time) return dateOnly;
  // ICU4X joins a time only to a day, so the date that was asked for then takes that one's place.
  const withDay = /^Y?M?$/.test(date) ? date && "YMD" : date;
  let pattern = variant({ date: withDay, time, hasZone: !!options.timeZoneName });
  if (date) pattern = pattern.replace(variant({ date: withDay }), () => dateOnly);
  if (!hour) pattern = pattern.replace(/'[^']*'|[hHK]+[^a-zA-Z']*|\s*[aB]+\s*/g, (part) => (part[0] === "'" ? part : ""));
  if (!hour && !minute) pattern = pattern.replace(/m+[^a-zA-Z']*/, "");
  return pattern;
}

/** @type {(field: string, locale: string, options: Options) => string} */
function adjusted(field, locale, options) {
  const letter = field[0];
  /** @type {(asked: string, keepsPadding: boolean) => string} */
  const digits = (asked, keepsPadding) => letter.repeat(asked === "2-digit" ? 2 : keepsPadding ? field.length : 1);
  const { month, hour, minute, second, fractionalSecondDigits: fraction } = options;
  switch (letter) {
    case "G":
      return letter.repeat(WIDTHS[options.era ?? "short"]);
    case "y":
      return digits(options.year, false);
    case "M":
    case "L":
      if (field.length >= 3) return letter.repeat(WIDTHS[month]);
      return digits(month, !UNPADDED.test(locale));
    case "d":
      return digits(options.day, !UNPADDED.test(locale) && WIDTHS[month] < 3);
    case "E":
    case "c":
      return letter.repeat(WIDTHS[options.weekday]);
    case "h":
    case "H":
    case "K":
      return digits(hour, minute !== "2-digit" || options.hourCycle === "h23").replaceAll("h", options.hourCycle === "h11" ? "K" : "h");
    case "m":
      return hour || second ? field : letter;
    case "s":
      return (minute ? field : letter) + (fraction ? `.${"S".repeat(fraction)}` : "");
    case "z":
      return ZONES[options.timeZoneName];
    default:
      return field;
  }
}

/** @type {(locale: string, options: Options) => string} */
export function patternFor(locale, options) {
  if (options.dateStyle || options.timeStyle) return styledPattern(locale, options);
  return unadjustedPattern(locale, options).replace(FIELD, (field) => adjusted(field, locale, options));
}

/**
 * The hour cycle that a pattern shows, if it has hours.
 * @param {string} pattern
 */
export function hourCycleOf(pattern) {
  const letter = /[hHK]/.exec(pattern.replace(/'[^']*'/g, ""))?.[0];
  return letter && { h: "h12", H: "h23", K: "h11" }[letter];
}
