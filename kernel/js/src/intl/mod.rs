//! What `Intl` asks of ICU4X and jiff. Each request stands alone, so a kernel has no state here.
//!
//! prelude/intl checks the options, fills in their defaults, and sends them by the same names.

mod collation;
mod dates;
mod numbers;
mod parts;
mod phrases;

use std::error::Error;

use icu_locale::Locale;
use serde::Deserialize;
use serde_json::json;

pub(crate) use collation::compare;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Question {
    /// The tag's usual spelling, and whether there is data for it.
    Locale(()),
    /// A zone's usual spelling. Without a name, the manager's zone.
    Zone(Option<String>),
    DatePattern(dates::Fields),
    Date(dates::Moment),
    Number(numbers::Number),
    CurrencyDigits(String),
    Plural(phrases::Plural),
    RelativeTime(phrases::RelativeTime),
    List(phrases::List),
}

/// Request and answer are JSON. The request is a pair of a locale and a question.
pub(crate) fn answer(request: &str) -> Result<String> {
    let (tag, question): (String, Question) = serde_json::from_str(request)?;
    let locale = parse_locale(&tag)?;
    let answer = match question {
        Question::Locale(()) => json!([locale.to_string(), dates::has_names(&locale)?]),
        Question::Zone(name) => json!(dates::zone(name.as_deref())?.iana_name()),
        Question::DatePattern(fields) => json!(fields.pattern(&locale)?),
        Question::Date(moment) => json!(moment.format(&locale)?),
        Question::Number(number) => json!(number.format(&locale)?),
        Question::CurrencyDigits(code) => json!(numbers::currency_digits(&code)?),
        Question::Plural(plural) => json!(plural.select(&locale)?),
        Question::RelativeTime(time) => json!(time.format(&locale)?),
        Question::List(list) => json!(list.format(&locale)?),
    };
    Ok(answer.to_string())
}

fn parse_locale(tag: &str) -> Result<Locale> {
    (tag.parse()).map_err(|_| format!("Incorrect locale information provided: {tag:.100}").into())
}
