//! Plural forms, relative times and lists.

use icu_experimental::relativetime::options::Numeric;
use icu_experimental::relativetime::{
    RelativeTimeFormatter as Relative, RelativeTimeFormatterOptions,
};
use icu_list::ListFormatter;
use icu_list::options::{ListFormatterOptions, ListLength};
use icu_locale::Locale;
use icu_plurals::PluralRules;
use serde::Deserialize;

use super::Result;
use super::numbers::Digits;
use super::parts::{Collector, LITERAL, Parts};

#[derive(Deserialize)]
pub(super) struct Plural {
    #[serde(flatten)]
    digits: Digits,
    r#type: String,
}

impl Plural {
    pub fn select(&self, locale: &Locale) -> Result<String> {
        let rules = match &*self.r#type {
            "ordinal" => PluralRules::try_new_ordinal(locale.into()),
            _ => PluralRules::try_new_cardinal(locale.into()),
        }?;
        let category = rules.category_for(&self.digits.rounded()?);
        Ok(format!("{category:?}").to_lowercase())
    }
}

#[derive(Deserialize)]
pub(super) struct RelativeTime {
    #[serde(flatten)]
    digits: Digits,
    unit: String,
    style: String,
    numeric: String,
}

impl RelativeTime {
    pub fn format(&self, locale: &Locale) -> Result<Parts> {
        let [long, short, narrow] = match &*self.unit {
            "second" => [
                Relative::try_new_long_second,
                Relative::try_new_short_second,
                Relative::try_new_narrow_second,
            ],
            "minute" => [
                Relative::try_new_long_minute,
                Relative::try_new_short_minute,
                Relative::try_new_narrow_minute,
            ],
            "hour" => [
                Relative::try_new_long_hour,
                Relative::try_new_short_hour,
                Relative::try_new_narrow_hour,
            ],
            "day" => [
                Relative::try_new_long_day,
                Relative::try_new_short_day,
                Relative::try_new_narrow_day,
            ],
            "week" => [
                Relative::try_new_long_week,
                Relative::try_new_short_week,
                Relative::try_new_narrow_week,
            ],
            "month" => [
                Relative::try_new_long_month,
                Relative::try_new_short_month,
                Relative::try_new_narrow_month,
            ],
            "quarter" => [
                Relative::try_new_long_quarter,
                Relative::try_new_short_quarter,
                Relative::try_new_narrow_quarter,
            ],
            "year" => [
                Relative::try_new_long_year,
                Relative::try_new_short_year,
                Relative::try_new_narrow_year,
            ],
            unit => return Err(format!("Invalid unit argument for format() '{unit:.20}'").into()),
        };
        let new = match &*self.style {
            "short" => short,
            "narrow" => narrow,
            _ => long,
        };
        let mut options = RelativeTimeFormatterOptions::default();
        options.numeric = (self.numeric == "auto").then_some(Numeric::Auto);
        let mut value = self.digits.rounded()?;
        // ICU4X has no word for minus zero, which Node calls "today" too.
        if options.numeric.is_some() && value.is_zero() {
            value = 0.into();
        }
        let formatter = new(locale.into(), options)?;
        Ok(Collector::new("decimal", LITERAL).collect(&formatter.format(value))?)
    }
}

#[derive(Deserialize)]
pub(super) struct List {
    items: Vec<String>,
    r#type: String,
    style: String,
}

impl List {
    pub fn format(&self, locale: &Locale) -> Result<Parts> {
        let options = ListFormatterOptions::default().with_length(match &*self.style {
            "short" => ListLength::Short,
            "narrow" => ListLength::Narrow,
            _ => ListLength::Wide,
        });
        let formatter = match &*self.r#type {
            "disjunction" => ListFormatter::try_new_or(locale.into(), options),
            "unit" => ListFormatter::try_new_unit(locale.into(), options),
            _ => ListFormatter::try_new_and(locale.into(), options),
        }?;
        Ok(Collector::new("list", LITERAL).collect(&formatter.format(self.items.iter()))?)
    }
}
