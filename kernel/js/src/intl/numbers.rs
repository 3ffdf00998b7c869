//! Numbers, percentages and amounts of money.

use fixed_decimal::{Decimal, Sign, SignDisplay, SignedRoundingMode, UnsignedRoundingMode};
use icu_decimal::options::GroupingStrategy;
use icu_decimal::{CompactDecimalFormatter, DecimalFormatter};
use icu_experimental::dimension::currency::CurrencyType;
use icu_experimental::dimension::currency::formatter::CurrencyFormatter;
use icu_experimental::dimension::currency::options::CurrencyUsage;
use icu_experimental::dimension::percent::formatter::PercentFormatter;
use icu_experimental::dimension::percent::options::Display;
use icu_locale::{Locale, locale};
use serde::Deserialize;

use super::Result;
use super::parts::{Collector, LITERAL, Parts};

/// A number, and how many of its digits to keep.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Digits {
    value: String,
    minimum_integer_digits: u8,
    minimum_fraction_digits: Option<u8>,
    maximum_fraction_digits: Option<u8>,
    minimum_significant_digits: Option<u8>,
    maximum_significant_digits: Option<u8>,
    rounding_mode: String,
    rounding_priority: String,
    trailing_zero_display: String,
}

impl Digits {
    pub fn rounded(&self) -> Result<Decimal> {
        Ok(self.round(self.exact()?))
    }

    fn exact(&self) -> Result<Decimal> {
        // The margin keeps the arithmetic on magnitudes from overflowing.
        let fits = |it: &Decimal| {
            it.magnitude_range()
                .all(|magnitude| magnitude.abs() < 10_000)
        };
        let value = self.value.replace('+', "").parse().ok().filter(fits);
        Ok(value.ok_or("Only a number of under 10,000 digits can be formatted")?)
    }

    fn round(&self, mut value: Decimal) -> Decimal {
        let after_point = |digits: u8| -i16::from(digits);
        let from_start =
            |value: &Decimal, digits: u8| value.nonzero_magnitude_start() + 1 - i16::from(digits);
        let by_fraction = self.maximum_fraction_digits.map(after_point);
        let by_significance = (self.maximum_significant_digits).map(|it| from_start(&value, it));
        let (last, is_by_significance) = match (by_fraction, by_significance) {
            (Some(fraction), Some(significance))
                if (significance <= fraction) != (self.rounding_priority == "morePrecision") =>
            {
                (fraction, false)
            }
            (_, Some(significance)) => (significance, true),
            (fraction, None) => (fraction.unwrap_or(0), false),
        };
        value.round_with_mode(last, self.mode());
        value.trim_start();
        value.trim_end();
        let padded = match is_by_significance {
            true => from_start(&value, self.minimum_significant_digits.unwrap_or(1)),
            false => after_point(self.minimum_fraction_digits.unwrap_or(0)),
        };
        value.pad_end(padded);
        if self.trailing_zero_display == "stripIfInteger" {
            value.trim_end_if_integer();
        }
        value.pad_start(self.minimum_integer_digits.into());
        value
    }

    fn mode(&self) -> SignedRoundingMode {
        SignedRoundingMode::Unsigned(match &*self.rounding_mode {
            "ceil" => return SignedRoundingMode::Ceil,
            "floor" => return SignedRoundingMode::Floor,
            "halfCeil" => return SignedRoundingMode::HalfCeil,
            "halfFloor" => return SignedRoundingMode::HalfFloor,
            "expand" => UnsignedRoundingMode::Expand,
            "trunc" => UnsignedRoundingMode::Trunc,
            "halfTrunc" => UnsignedRoundingMode::HalfTrunc,
            "halfEven" => UnsignedRoundingMode::HalfEven,
            _ => UnsignedRoundingMode::HalfExpand,
        })
    }

    /// The rounded significand and its exponent, which `exponent_for` picks by magnitude.
    fn scale(&self, value: &Decimal, exponent_for: impl Fn(i16) -> i16) -> (Decimal, i16) {
        let scaled = |exponent: i16| {
            let mut significand = value.clone();
            significand.multiply_pow10(-exponent);
            (self.round(significand), exponent)
        };
        // Rounding may carry into the next magnitude, as from 999.9 thousand to a million.
        let (first, exponent) = scaled(exponent_for(value.nonzero_magnitude_start()));
        scaled(exponent_for(first.nonzero_magnitude_start() + exponent))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Number {
    #[serde(flatten)]
    digits: Digits,
    style: String,
    currency: Option<String>,
    currency_display: Option<String>,
    currency_sign: Option<String>,
    /// A strategy's name, or false.
    use_grouping: serde_json::Value,
    notation: String,
    compact_display: Option<String>,
    sign_display: String,
}

impl Number {
    pub fn format(&self, locale: &Locale) -> Result<Parts> {
        let mut value = self.digits.exact()?;
        if self.style == "percent" {
            value.multiply_pow10(2);
        }
        let grouping = match self.use_grouping.as_str() {
            Some("auto") => GroupingStrategy::Auto,
            Some("always") => GroupingStrategy::Always,
            Some(_) => GroupingStrategy::Min2,
            None => GroupingStrategy::Never,
        };
        let compact = match self.compact_display.as_deref() {
            Some("long") => Some(CompactDecimalFormatter::try_new_long(
                locale.into(),
                grouping.into(),
            )?),
            Some(_) => Some(CompactDecimalFormatter::try_new_short(
                locale.into(),
                grouping.into(),
            )?),
            None => None,
        };
        let (mut shown, exponent) =
            self.digits
                .scale(&value, |magnitude| match (&compact, &*self.notation) {
                    (Some(compact), _) => compact.compact_exponent_for_magnitude(magnitude).into(),
                    (None, "scientific") => magnitude,
                    (None, "engineering") => magnitude.div_euclid(3) * 3,
                    (None, _) => 0,
                });
        shown.apply_sign_display(match &*self.sign_display {
            "always" => SignDisplay::Always,
            "exceptZero" => SignDisplay::ExceptZero,
            "negative" => SignDisplay::Negative,
            "never" => SignDisplay::Never,
            _ => SignDisplay::Auto,
        });
        let unit = self.with_unit(locale, &shown)?;
        if unit.is_some() {
            shown.set_sign(Sign::None);
        }

        let plain = DecimalFormatter::try_new(locale.into(), grouping.into())?;
        let mut parts = match &compact {
            Some(compact) => {
                let formatted = compact.format_with_exponent(&shown, exponent.try_into()?);
                Collector::new("decimal", "compact")
                    .collect(&formatted.map_err(|it| it.to_string())?)?
            }
            None => Collector::new("decimal", LITERAL).collect(&plain.format(&shown))?,
        };
        if matches!(&*self.notation, "scientific" | "engineering") {
            parts.push(("exponentSeparator", "E".into()));
            parts.extend((exponent < 0).then(|| ("exponentMinusSign", "-".into())));
            parts.push((
                "exponentInteger",
                plain.format(&exponent.abs().into()).to_string(),
            ));
        }
        if let Some((kind, sample)) = unit {
            let before = sample.split(char::is_numeric).next().unwrap_or_default();
            let after = sample.rsplit(char::is_numeric).next().unwrap_or_default();
            parts.insert(0, (kind, before.into()));
            parts.push((kind, after.into()));
        }
        Ok(parts)
    }

    /// The type of the unit, and the number with it. ICU4X's formatter of money rounds in its own
    /// way, so only what it puts around the digits is used.
    fn with_unit(
        &self,
        locale: &Locale,
        value: &Decimal,
    ) -> Result<Option<(&'static str, String)>> {
        if self.style == "percent" {
            // The formatter adds the plus to a value that has one already.
            let (display, value) = match value.sign() {
                Sign::Positive => (Display::ExplicitSign, &value.clone().with_sign(Sign::None)),
                _ => (Display::Standard, value),
            };
            let formatter = PercentFormatter::try_new(locale.into(), display.into())?;
            return Ok(Some(("percentSign", formatter.format(value).to_string())));
        }
        let Some(code) = &self.currency else {
            return Ok(None);
        };
        let (preferences, code) = (locale.into(), currency(code)?);
        let usage = match self.currency_sign.as_deref() {
            Some("accounting") => CurrencyUsage::Accounting,
            _ => CurrencyUsage::Standard,
        };
        let formatter = match self.currency_display.as_deref() {
            Some("code") => CurrencyFormatter::try_new_code(preferences, code, usage.into()),
            Some("name") => CurrencyFormatter::try_new_name(preferences, code),
            Some("narrowSymbol") => {
                CurrencyFormatter::try_new_symbol_narrow(preferences, code, usage.into())
            }
            _ => CurrencyFormatter::try_new_symbol(preferences, code, usage.into()),
        }?;
        Ok(Some((
            "currency",
            formatter.format_fixed_decimal(value).to_string(),
        )))
    }
}

fn currency(code: &str) -> Result<CurrencyType> {
    CurrencyType::try_from_str(code)
        .map_err(|_| format!("Invalid currency code : {code:.20}").into())
}

/// How many fraction digits an amount in this currency has.
pub(super) fn currency_digits(code: &str) -> Result<usize> {
    let usage = CurrencyUsage::Standard.into();
    let formatter = CurrencyFormatter::try_new_code(locale!("en").into(), currency(code)?, usage)?;
    let one = formatter.format_fixed_decimal(&1.into()).to_string();
    Ok(one.matches('0').count())
}
