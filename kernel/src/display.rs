//! A cell's rich output.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde::ser::SerializeStruct;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::JsonText;

const JSON: &str = "application/json";

static KEEPS_TEXT: AtomicBool = AtomicBool::new(false);

/// From now on, JSON displays stay text and their `data` is null. They serialise as ever, so this
/// is for a process that only passes displays on. The library never calls it.
pub fn keep_displays_as_text() {
    KEEPS_TEXT.store(true, Ordering::Relaxed);
}

pub fn are_displays_kept_as_text() -> bool {
    KEEPS_TEXT.load(Ordering::Relaxed)
}

/// An image, a table or other rich output of a cell.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Display {
    /// Such as `image/png`.
    pub mime_type: String,
    /// Base64 for binary types, any JSON for `application/json`, else text.
    pub data: Value,
    /// The same thing as plain text, where `data` is markup and its object has such a form.
    pub text: Option<String>,
    /// It stands in for `data`, and all copies of the cell share it.
    unparsed: Option<Arc<JsonText>>,
}

impl Display {
    #[doc(hidden)]
    pub fn new(mime_type: impl Into<String>, data: Value) -> Self {
        Self {
            mime_type: mime_type.into(),
            data,
            text: None,
            unparsed: None,
        }
    }

    /// `None` if a kernel's `text` is not JSON that can be passed on.
    #[doc(hidden)]
    pub fn json(text: &[u8]) -> Option<Self> {
        if !are_displays_kept_as_text() {
            return Some(Self::new(JSON, serde_json::from_slice(text).ok()?));
        }
        Some(Self {
            unparsed: Some(Arc::new(JsonText::new(text).ok()?)),
            ..Self::new(JSON, Value::Null)
        })
    }

    /// The JSON that stands in for `data`, where displays are kept as text.
    #[doc(hidden)]
    pub fn unparsed(&self) -> Option<&str> {
        self.unparsed.as_deref().map(JsonText::as_str)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields<Data> {
    mime_type: String,
    data: Data,
    text: Option<String>,
}

impl<'de> Deserialize<'de> for Display {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let (display, text) = if are_displays_kept_as_text() {
            let fields = Fields::<Box<RawValue>>::deserialize(reader)?;
            let data = fields.data.get();
            let display = match fields.mime_type.as_str() {
                JSON => Self::json(data.as_bytes()),
                other => (serde_json::from_str(data).ok()).map(|data| Self::new(other, data)),
            };
            let display = display.ok_or_else(|| de::Error::custom("unreadable display data"))?;
            (display, fields.text)
        } else {
            let fields = Fields::<Value>::deserialize(reader)?;
            (Self::new(fields.mime_type, fields.data), fields.text)
        };
        Ok(Self { text, ..display })
    }
}

impl Serialize for Display {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let count = 2 + usize::from(self.text.is_some());
        let mut fields = serializer.serialize_struct("Display", count)?;
        fields.serialize_field("mimeType", &self.mime_type)?;
        match &self.unparsed {
            Some(json) => fields.serialize_field("data", &**json)?,
            None => fields.serialize_field("data", &self.data)?,
        }
        match &self.text {
            Some(text) => fields.serialize_field("text", text)?,
            None => fields.skip_field("text")?,
        }
        fields.end()
    }
}
