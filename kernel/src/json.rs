//! A kernel's JSON, kept as text, since parsed it takes up to a hundred times the room.

use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// JSON on one line, whose depth, numbers and strings fit a [`Value`]. It serialises as that JSON.
#[derive(Debug, Clone, Serialize)]
#[serde(transparent)]
pub struct JsonText(Box<RawValue>);

impl JsonText {
    /// Checks untrusted text and writes it anew, without building its tree.
    pub fn new(text: &[u8]) -> serde_json::Result<Self> {
        let mut copy = Vec::with_capacity(text.len());
        let mut reader = serde_json::Deserializer::from_slice(text);
        Copier(&mut copy).deserialize(&mut reader)?;
        reader.end()?;
        let copy = String::from_utf8(copy).map_err(de::Error::custom)?;
        RawValue::from_string(copy).map(Self)
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn parse(&self) -> serde_json::Result<Value> {
        serde_json::from_str(self.as_str())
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
