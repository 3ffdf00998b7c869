//! Reads JSON that holds a display.
//!
//! serde_json stops at 128 levels. A display may use nearly all of them, and a record of the store
//! or an answer of the protocol puts several more around it.

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

/// More levels than any record or answer has above a display's data.
const OUTER_LEVELS: usize = 12;
const UNREADABLE: &str = "[This part was dropped, as it is nested too deeply or cannot be read.]";

/// Like `serde_json::from_slice`, with room for any display. A note stands for what is deeper still.
pub fn parse_deep<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|_| {
        // Raw values are skipped without recursion, at any depth.
        serde_json::from_value(in_parts(serde_json::from_slice(json)?, OUTER_LEVELS))
    })
}

fn in_parts(json: &RawValue, levels: usize) -> Value {
    let text = json.get();
    let part = |json| in_parts(json, levels - 1);
    if let Ok(whole) = serde_json::from_str(text) {
        whole
    } else if levels == 0 {
        UNREADABLE.into()
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        items.into_iter().map(part).collect()
    } else if let Ok(fields) = serde_json::from_str::<IndexMap<String, &RawValue>>(text) {
        let fields = fields.into_iter();
        fields.map(|(name, field)| (name, part(field))).collect()
    } else {
        UNREADABLE.into()
    }
}
