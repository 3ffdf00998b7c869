//! A kernel's JSON, kept as text, since parsed it takes up to a hundred times the room.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// From this many digits on, an integer may not fit 64 bits.
const LONG_DIGITS: usize = 19;
/// Past this many, it may not even fit a float.
const FLOAT_DIGITS: usize = 300;

/// JSON on one line, kept as text so that its integers stay exact. It serialises as that JSON.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct JsonText(Box<RawValue>);

impl JsonText {
    /// Checks untrusted text and writes it anew, without building its tree.
    #[doc(hidden)]
    pub fn new(text: &[u8]) -> serde_json::Result<Self> {
        let mut copy = Vec::with_capacity(text.len());
        let mut reader = serde_json::Deserializer::from_slice(text);
        Copier(&mut copy).deserialize(&mut reader)?;
        reader.end()?;
        let copy = String::from_utf8(copy).map_err(de::Error::custom)?;
        RawValue::from_string(copy).map(Self)
    }

    /// Like `new`, but integers keep all their digits.
    #[doc(hidden)]
    pub fn exact(text: &str) -> serde_json::Result<Self> {
        if !has_long_number(text) {
            return Self::new(text.as_bytes());
        }
        Self::new(rounded(text).as_bytes())?;
        let kept =
            outside_strings(text).filter(|(it, is_outside)| !(*is_outside && it.is_whitespace()));
        RawValue::from_string(kept.map(|(it, _)| it).collect()).map(Self)
    }

    /// The JSON itself.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Its tree, in which an integer beyond 64 bits is rounded.
    pub fn parse(&self) -> serde_json::Result<Value> {
        match has_long_number(self.as_str()) {
            true => serde_json::from_str(&rounded(self.as_str())),
            false => serde_json::from_str(self.as_str()),
        }
    }

    /// Makes it say just what `tree`, which was parsed from it, does: of two fields with one name,
    /// that has only the last. Long integers stay exact unless there are such fields.
    #[doc(hidden)]
    pub fn match_tree(&mut self, tree: Value) {
        let fields = |json: &Self| {
            outside_strings(json.as_str())
                .filter(|it| *it == (':', true))
                .count()
        };
        let written = Self::from(tree);
        if !has_long_number(self.as_str()) || fields(self) != fields(&written) {
            *self = written;
        }
    }
}

/// It may also take digits in a string for a number.
fn has_long_number(text: &str) -> bool {
    let mut runs = text.as_bytes().split(|byte| !byte.is_ascii_digit());
    runs.any(|run| run.len() >= LONG_DIGITS)
}

/// Each character, and whether it stands outside every string.
fn outside_strings(text: &str) -> impl Iterator<Item = (char, bool)> {
    let (mut is_inside, mut is_escaped) = (false, false);
    text.chars().map(move |character| {
        is_inside ^= character == '"' && !is_escaped;
        is_escaped = character == '\\' && !is_escaped;
        (character, !is_inside)
    })
}

/// The text with each number cut to the digits that a float can take.
fn rounded(text: &str) -> String {
    let mut digits = 0;
    let kept = outside_strings(text).filter(|(character, is_outside)| {
        digits = if *is_outside && character.is_ascii_digit() {
            digits + 1
        } else {
            0
        };
        digits <= FLOAT_DIGITS
    });
    kept.map(|(character, _)| character).collect()
}

impl fmt::Display for JsonText {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// By way of a [`Value`], since text cannot be had from inside a tagged enum such as an event.
impl<'de> serde::Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Value::deserialize(reader).map(Self::from)
    }
}

impl PartialEq for JsonText {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl From<Value> for JsonText {
    fn from(value: Value) -> Self {
        Self(serde_json::value::to_raw_value(&value).expect("a Value is always JSON"))
    }
}

/// Appends the value that it visits.
struct Copier<'a>(&'a mut Vec<u8>);

impl Copier<'_> {
    fn write<E: de::Error>(self, scalar: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(self.0, &scalar).map_err(E::custom)
    }

    /// Each member is followed by a comma, and the last must not be.
    fn close(self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Copier<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Copier<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("any JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.write(())
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.write(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.write(value)
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.write(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while items.next_element_seed(Copier(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while fields.next_key_seed(Copier(self.0))?.is_some() {
            self.0.push(b':');
            fields.next_value_seed(Copier(self.0))?;
            self.0.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_text_keeps_integers_and_strings_and_refuses_the_same() {
        let huge = "9".repeat(400);
        let json = JsonText::exact(&format!("{{\"a \\\" {huge}\":\n [ -{huge}, 1 ]}}")).unwrap();
        assert_eq!(json.as_str(), format!("{{\"a \\\" {huge}\":[-{huge},1]}}"));
        let tree = json.parse().unwrap();
        assert_eq!(tree[format!("a \" {huge}")][1], 1);
        for (first, kept) in [
            ("b", format!("{{\"b\":{huge},\"a\":1}}")),
            ("a", "{\"a\":1}".into()),
        ] {
            let mut json = JsonText::exact(&format!("{{\"{first}\":{huge},\"a\":1}}")).unwrap();
            json.match_tree(json.parse().unwrap());
            assert_eq!(json.as_str(), kept);
        }
        for bad in [format!("[{huge} 1]"), format!("[{huge},\"\\ud800\"]")] {
            assert!(JsonText::exact(&bad).is_err());
        }
    }

    #[test]
    fn it_takes_refuses_and_writes_what_a_value_would() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let texts = [
            "{\n\"a,\": [1, -2, 1e3, 18446744073709551616, null, true, \",\"],\r\n\"\": {}}",
            r#"[[], {"b": "\u00e9\n"}]"#,
            r#""\ud800""#,
            "1e999",
            "[1,]",
            "1 2",
            "",
            &nested(127),
            &nested(128),
        ];
        for text in texts {
            let copy = JsonText::new(text.as_bytes()).map(|json| json.as_str().to_owned());
            let parsed = serde_json::from_str::<Value>(text).map(|value| value.to_string());
            assert_eq!(copy.ok(), parsed.ok(), "{text}");
        }
    }
}
