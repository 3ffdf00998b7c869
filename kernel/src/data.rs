//! Values that pass between a caller and a kernel as data, and not as code or text to read.

use serde::{Deserialize, Serialize};

use crate::{JsonText, limits};

/// What a kernel does around a cell's code.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bindings {
    /// Variables to set first.
    pub inputs: Vec<(String, JsonText)>,
    /// The same for Python, each with the path of a pickle, which is removed once it is read.
    pub pickles: Vec<(String, String)>,
    /// The host tools that are also plain functions.
    pub bare_tools: Vec<String>,
    /// Whether the last expression is wanted as data.
    pub wants_json: bool,
}

impl Bindings {
    /// `None` for the usual cell, which so costs nothing more.
    pub fn to_json(&self) -> Option<String> {
        (*self != Self::default()).then(|| serde_json::to_string(self).expect("it is all JSON"))
    }
}

/// A cell's result as data, or why it is none.
#[derive(Debug, Clone, PartialEq)]
pub struct Data {
    pub json: Result<JsonText, String>,
    /// Whether the cell gave it to `finish`.
    pub is_finished: bool,
}

impl Data {
    /// Checks what a kernel says.
    pub fn new(json: Result<&str, String>, is_finished: bool) -> Self {
        let check = |json: &str| match json.len() {
            ..=limits::JSON_BYTES => {
                JsonText::exact(json).map_err(|error| format!("it is not usable JSON: {error}"))
            }
            _ => Err(format!(
                "its JSON passes {} MiB; write it to a file",
                limits::JSON_BYTES >> 20
            )),
        };
        let json = json.and_then(check);
        Self { json, is_finished }
    }
}

/// One of the names that a kernel's cells have defined.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variable {
    /// As a cell writes it.
    pub name: String,
    /// The name of its type, such as `DataFrame`.
    #[serde(rename = "type")]
    pub type_name: String,
    /// A short line: a small value itself, or else its size.
    pub summary: String,
}
