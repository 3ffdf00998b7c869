// What the classes of Intl share: locales, options, and the way to src/intl.

import { Array, Number, Object, Proxy, RangeError, Set, TypeError, construct, define, install, parseJson, toJson, toStringTag } from "../builtins.js";
import { native } from "../native.js";
import { unavailable } from "../node/errors.js";

/**
 * @typedef {string | string[] | undefined} Locales
 * @typedef {Record<string, any>} Options
 * @typedef {[type: string, value: string][]} Parts
 */

const USUAL_LOCALE = "en-US";
/** Well-formed, and the name of no language. `default` is the one in use. */
const RESERVED_LANGUAGE = /^[a-z]{5,8}$/i;

/** @type {(locale: string, question: object) => any} */
export function ask(locale, question) {
  try {
    return parseJson(native.intl(toJson([locale, question])));
  } catch (error) {
    const { code, message } = /** @type {any} */ (error);
    throw code === "ERR_INTL" ? new RangeError(message) : error;
  }
}

/**
 * Each tag in its usual spelling, and whether there is data for it.
 * @param {Locales} locales
 * @returns {[tag: string, isKnown: boolean][]}
 */
function lookUp(locales = []) {
  if (locales === null) throw new TypeError("The locales cannot be null");
  const tags = typeof locales === "string" ? [locales] : Array.from(locales, (tag) => `${tag}`);
  return tags.map((tag) => (RESERVED_LANGUAGE.test(tag) ? [tag.toLowerCase(), false] : ask(tag, { locale: null })));
}

/** @param {Locales} locales */
export function getCanonicalLocales(locales) {
  return [...new Set(lookUp(locales).map(([tag]) => tag))];
}

/** @param {Locales} locales */
function supportedLocalesOf(locales) {
  return [...new Set(lookUp(locales).flatMap(([tag, isKnown]) => (isKnown ? [tag] : [])))];
}

/** @type {(locales: Locales, options?: Options) => string} */
export function chooseLocale(locales, options = {}) {
  const locale = supportedLocalesOf(locales)[0] ?? USUAL_LOCALE;
  if (options.numberingSystem === undefined) return locale;
  return `${locale.replace(/-nu-[^-]+/, "").replace(/-u$/, "")}${/-u-(?!nu-[^-]+$)/.test(locale) ? "" : "-u"}-nu-${options.numberingSystem}`;
}

/** @type {(options: Options, name: string, allowed: string, usual?: string) => any} The values are parted by spaces. */
export function choice(options, name, allowed, usual) {
  if (options[name] === undefined) return usual;
  const value = `${options[name]}`;
  if (allowed.split(" ").includes(value)) return value;
  throw new RangeError(`Value ${value} out of range for the option ${name}, which is one of: ${allowed}`);
}

/** @type {(options: Options, name: string, least: number, most: number, usual?: number) => any} */
export function count(options, name, least, most, usual) {
  if (options[name] === undefined) return usual;
  const value = Number(options[name]);
  if (value >= least && value <= most) return value | 0;
  throw new RangeError(`${name} value is out of range: it is from ${least} to ${most}`);
}

/** @param {string} what */
export function unsupported(what) {
  return new RangeError(unavailable(what).message);
}

/** @param {Options} options */
export const definedOnly = (options) => Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
/** @param {Parts} parts */
export const joined = (parts) => parts.map((part) => part[1]).join("");
/** @param {Parts} parts */
export const asObjects = (parts) => parts.map(([type, value]) => ({ type, value }));

/**
 * Completes one of Intl's classes. The older ones may be called without `new`.
 * @template {new (...args: any[]) => object} T
 * @param {T} Class
 */
export function service(Class) {
  define(Class.prototype, toStringTag, { value: `Intl.${Class.name}`, configurable: true });
  install(Class, { supportedLocalesOf });
  return new Proxy(Class, { apply: (_, __, args) => construct(Class, args) });
}

/**
 * Has `make` run only when its arguments differ from the last ones, as a loop's seldom do.
 * @template T
 * @param {(locales: Locales, options?: Options) => T} make
 */
export function keepingLatest(make) {
  /** @type {{ key: string, made: T } | undefined} */
  let latest;
  /** @type {typeof make} */
  return (locales, options) => {
    const key = locales === undefined && options === undefined ? "" : toJson([locales, options]);
    if (latest?.key !== key) latest = { key, made: make(locales, options) };
    return latest.made;
  };
}
