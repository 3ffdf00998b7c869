//! The order of texts in a locale.

use std::cell::RefCell;
use std::cmp::Ordering;

use icu_collator::options::{AlternateHandling, CaseLevel, CollatorOptions, Strength};
use icu_collator::preferences::{CollationCaseFirst, CollationNumericOrdering};
use icu_collator::{CollatorBorrowed, CollatorPreferences};
use serde::Deserialize;

use super::{Result, parse_locale};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    locale: String,
    sensitivity: String,
    ignore_punctuation: bool,
    numeric: bool,
    case_first: Option<String>,
}

thread_local! {
    /// A sort asks for the same collator again and again.
    static LATEST: RefCell<Option<(String, CollatorBorrowed<'static>)>> = const { RefCell::new(None) };
}

/// `options` is JSON.
pub(crate) fn compare(options: &str, one: &str, other: &str) -> Result<Ordering> {
    LATEST.with_borrow_mut(|latest| {
        let (_, collator) = match latest {
            Some(latest) if latest.0 == options => latest,
            _ => latest.insert((options.into(), collator(&serde_json::from_str(options)?)?)),
        };
        Ok(collator.compare(one, other))
    })
}

fn collator(asked: &Options) -> Result<CollatorBorrowed<'static>> {
    let mut preferences = CollatorPreferences::from(&parse_locale(&asked.locale)?);
    preferences.numeric_ordering = asked.numeric.then_some(CollationNumericOrdering::True);
    preferences.case_first = match asked.case_first.as_deref() {
        Some("upper") => Some(CollationCaseFirst::Upper),
        Some("lower") => Some(CollationCaseFirst::Lower),
        Some(_) => Some(CollationCaseFirst::False),
        None => preferences.case_first,
    };
    let mut options = CollatorOptions::default();
    options.strength = Some(match &*asked.sensitivity {
        "base" | "case" => Strength::Primary,
        "accent" => Strength::Secondary,
        _ => Strength::Tertiary,
    });
    options.case_level = (asked.sensitivity == "case").then_some(CaseLevel::On);
    options.alternate_handling = (asked.ignore_punctuation).then_some(AlternateHandling::Shifted);
    Ok(CollatorBorrowed::try_new(preferences, options)?)
}
