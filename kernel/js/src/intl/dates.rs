//! Dates and times in the Gregorian calendar.
//!
//! ICU4X picks a pattern for a set of fields. prelude/intl/dates.js then sets each field's width.

use icu_calendar::{Date, Gregorian};
use icu_datetime::fieldsets::builder::{DateFields, FieldSetBuilder, ZoneStyle};
use icu_datetime::fieldsets::enums::CompositeFieldSet;
use icu_datetime::options::{Length, TimePrecision, YearStyle};
use icu_datetime::pattern::{DateTimePattern, FixedCalendarDateTimeNames};
use icu_datetime::preferences::HourCycle;
use icu_datetime::{DateTimeFormatterPreferences, FixedCalendarDateTimeFormatter};
use icu_locale::Locale;
use icu_time::zone::models::AtTime;
use icu_time::zone::{UtcOffset, ZoneNameTimestamp};
use icu_time::{Time, TimeZoneInfo, ZonedDateTime};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Deserialize;
use writeable::TryWriteable;

use super::Result;
use super::parts::{Collector, LITERAL, Parts};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Fields {
    /// Some of the letters `YMDE`, for year, month, day and weekday.
    date: String,
    /// The smallest unit of the time, if there is one.
    time: Option<String>,
    length: String,
    has_zone: bool,
    has_era: bool,
    has_full_year: bool,
    hour_cycle: Option<String>,
}

impl Fields {
    pub fn pattern(&self, locale: &Locale) -> Result<String> {
        let mut builder = FieldSetBuilder::new();
        builder.date_fields = match &*self.date {
            "" => None,
            "D" => Some(DateFields::D),
            "DE" => Some(DateFields::DE),
            "E" => Some(DateFields::E),
            "M" => Some(DateFields::M),
            "MD" => Some(DateFields::MD),
            "MDE" => Some(DateFields::MDE),
            "Y" => Some(DateFields::Y),
            "YM" => Some(DateFields::YM),
            "YMD" => Some(DateFields::YMD),
            _ => Some(DateFields::YMDE),
        };
        builder.time_precision = self.time.as_deref().map(|unit| match unit {
            "hour" => TimePrecision::Hour,
            "minute" => TimePrecision::Minute,
            _ => TimePrecision::Second,
        });
        builder.length = Some(match &*self.length {
            "long" => Length::Long,
            "medium" => Length::Medium,
            _ => Length::Short,
        });
        builder.zone_style = self.has_zone.then_some(ZoneStyle::SpecificShort);
        builder.year_style = match (self.has_era, self.has_full_year) {
            _ if !self.date.contains('Y') => None,
            (true, _) => Some(YearStyle::WithEra),
            (false, true) => Some(YearStyle::Full),
            (false, false) => None,
        };
        let mut preferences = DateTimeFormatterPreferences::from(locale);
        preferences.hour_cycle = match self.hour_cycle.as_deref() {
            Some("h11" | "h12") => Some(HourCycle::H12),
            Some(_) => Some(HourCycle::H23),
            None => preferences.hour_cycle,
        };
        let fields = builder.build_composite()?;
        let formatter =
            FixedCalendarDateTimeFormatter::<Gregorian, _>::try_new(preferences, fields)?;
        // A year of this century, with which ICU4X adds neither an era nor a century unasked.
        let sample = zoned(1_700_000_000_000, &TimeZone::UTC)?;
        Ok(formatter.format(&sample).pattern().to_string())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Moment {
    pattern: String,
    milliseconds: i64,
    time_zone: Option<String>,
}

impl Moment {
    pub fn format(&self, locale: &Locale) -> Result<Parts> {
        let moment = zoned(self.milliseconds, &zone(self.time_zone.as_deref())?)?;
        let pattern: DateTimePattern = self.pattern.parse()?;
        let mut names =
            FixedCalendarDateTimeNames::<Gregorian, CompositeFieldSet>::try_new(locale.into())?;
        let formatted = names.include_for_pattern(&pattern)?.format(&moment);
        let mut collector = Collector::new("datetime", LITERAL);
        (formatted.try_write_to_parts(&mut collector)?).map_err(|error| error.to_string())?;
        Ok(collector.parts)
    }
}

/// For a language that it lacks, ICU4X falls back on a root locale whose months are `M01` to `M12`.
pub(super) fn has_names(locale: &Locale) -> Result<bool> {
    let january = Moment {
        pattern: "LLLL".into(),
        milliseconds: 0,
        time_zone: Some("UTC".into()),
    };
    Ok(january.format(locale)? != [("month", "M01".to_owned())])
}

pub(super) fn zone(name: Option<&str>) -> Result<TimeZone> {
    match name {
        None => Ok(TimeZone::try_system().unwrap_or(TimeZone::UTC)),
        Some(name) => (TimeZone::get(name))
            .map_err(|_| format!("Invalid time zone specified: {name:.100}").into()),
    }
}

fn zoned(
    milliseconds: i64,
    zone: &TimeZone,
) -> Result<ZonedDateTime<Gregorian, TimeZoneInfo<AtTime>>> {
    let moment = Timestamp::from_millisecond(milliseconds)
        .map_err(|_| "Only the years from -9999 to 9999 can be formatted")?;
    let (offset, clock) = (zone.to_offset(moment), zone.to_datetime(moment));
    let id = icu_time::TimeZone::from_iana_id(zone.iana_name().unwrap_or_default());
    let [month, day, hour, minute, second] = [
        clock.month(),
        clock.day(),
        clock.hour(),
        clock.minute(),
        clock.second(),
    ]
    .map(|it| it as u8);
    Ok(ZonedDateTime {
        date: Date::try_new_gregorian(clock.year().into(), month, day)?,
        time: Time::try_new(hour, minute, second, clock.subsec_nanosecond() as u32)?,
        zone: (id.with_offset(UtcOffset::try_from_seconds(offset.seconds()).ok()))
            .with_zone_name_timestamp(ZoneNameTimestamp::from_epoch_seconds(moment.as_second())),
    })
}
