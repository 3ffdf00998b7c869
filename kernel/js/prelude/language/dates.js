// `Date` with Node's reading of texts (src/callbacks/date_text.rs).

import { Date as EngineDate, String, construct, define, global, install, split } from "../builtins.js";
import { native } from "../native.js";

const { now, parse: parseIso, prototype, UTC } = EngineDate;

/** @param {unknown} text */
function parse(text) {
  const { 0: iso, 1: minutes = "0" } = split(native.isoDate(`${text}`), " ");
  return iso === "" ? NaN : parseIso(iso) - +minutes * 60_000;
}

/** @param {unknown[]} args */
function Date(...args) {
  if (!new.target) return EngineDate();
  if (args.length === 1 && (typeof args[0] === "string" || args[0] instanceof String)) args[0] = parse(args[0]);
  return construct(EngineDate, args, new.target);
}

define(Date, "length", { value: EngineDate.length });
define(Date, "prototype", { value: prototype, writable: false });
install(Date, { now, parse, UTC });
install(prototype, { constructor: Date });
install(global, { Date });
