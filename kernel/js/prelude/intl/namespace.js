// The global Intl.

import { define, install, toStringTag } from "../builtins.js";
import { standIns } from "../node/errors.js";
import { Collator } from "./collation.js";
import { DateTimeFormat } from "./dates.js";
import { NumberFormat } from "./numbers.js";
import { ListFormat, PluralRules, RelativeTimeFormat } from "./phrases.js";
import { getCanonicalLocales } from "./service.js";

export const Intl = {};
define(Intl, toStringTag, { value: "Intl", configurable: true });
install(Intl, { Collator, DateTimeFormat, ListFormat, NumberFormat, PluralRules, RelativeTimeFormat, getCanonicalLocales });
install(Intl, standIns("Intl", "DisplayNames Locale Segmenter supportedValuesOf"));
