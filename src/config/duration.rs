//! Times as people write them: `90`, `1.5s`, `250ms`, `10m` or `2h`.

use cellkeep::Settings;

const UNITS: [(&str, f64); 5] = [
    ("ms", 0.001),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
    ("", 1.0),
];

/// The seconds that `text` stands for, whether or not they are in range.
pub fn parse(text: &str) -> Option<f64> {
    let (number, unit) = UNITS
        .iter()
        .find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    Some(number.parse::<f64>().ok()? * unit)
}

/// Reads the value of a flag.
pub fn seconds(text: &str) -> Result<f64, String> {
    let given = parse(text).ok_or("give a number of seconds, or a time such as 10m")?;
    Ok(Settings::seconds("it", given)
        .map_err(|error| error.message)?
        .as_secs_f64())
}
