//! A tool's result as a cell gets it: what the server's function returned, where that can be told.

use rmcp::model::{CallToolResult, JsonObject, Tool};
use serde_json::Value;

use super::secrets::Secrets;

/// How a tool's server may have packed a return value. No server says so, but its schemas hint at it.
#[derive(Clone, Copy)]
pub enum Packing {
    /// The tool builds its own result.
    Plain,
    /// The Python SDK and FastMCP send a value that is not an object as `{"result": value}`.
    Wrapped,
    /// Without a precise return type, the Python SDK sends only blocks: one for each item of a
    /// list, and a dict as JSON text. Its older versions indent that text.
    Untyped { may_indent: bool },
}

impl Packing {
    pub fn of(tool: &Tool) -> Self {
        // The TypeScript SDK names its schemas' dialect, and the Python SDK does not.
        if tool.input_schema.contains_key("$schema") {
            return Self::Plain;
        }
        let title = tool.input_schema.get("title").and_then(Value::as_str);
        match (&tool.output_schema, title) {
            (Some(schema), _) if is_wrapper(schema) => Self::Wrapped,
            (None, None) => Self::Untyped { may_indent: false },
            (None, Some(title)) if title.ends_with("Arguments") => {
                Self::Untyped { may_indent: true }
            }
            _ => Self::Plain,
        }
    }

    /// The structured result if it says more than the text, else the text, else the blocks.
    pub fn unpack(self, result: CallToolResult, secrets: &Secrets) -> Value {
        let text = text_of(&result).map(Value::from);
        let value = match (self, result.structured_content) {
            (Self::Wrapped, Some(mut fields)) if wraps(&fields, text.as_ref()) => {
                fields["result"].take()
            }
            (_, Some(fields)) => match (only_key(&fields), text) {
                (Some(key), Some(text)) if fields[key] == text => text,
                _ => fields,
            },
            (_, None) if result.content.is_empty() => Value::Null,
            // The Python SDK always sends `isError`, which most others leave out of a success.
            (Self::Untyped { may_indent }, None) if text.is_some() && result.is_error.is_some() => {
                // A credential of digits would be a number afterwards, which is not masked.
                let mut items: Vec<_> = (result.content.iter())
                    .filter_map(|block| block.as_text())
                    .map(|block| dict_or_text(secrets.mask(block.text.clone()), may_indent))
                    .collect();
                match items.len() {
                    1 => items.remove(0),
                    _ => items.into(),
                }
            }
            (_, None) => text.unwrap_or_else(|| serde_json::json!(result.content)),
        };
        secrets.mask_json(value)
    }
}

fn is_wrapper(schema: &JsonObject) -> bool {
    !schema.contains_key("$schema") && schema.get("properties").and_then(only_key) == Some("result")
}

/// When `result` is a field of the returned value, the text shows it too. A wrapper's does not.
fn wraps(fields: &Value, text: Option<&Value>) -> bool {
    let shown = text.and_then(|text| serde_json::from_str::<Value>(text.as_str()?).ok());
    only_key(fields) == Some("result") && shown.is_none_or(|shown| shown != *fields)
}

fn only_key(fields: &Value) -> Option<&str> {
    let fields = fields.as_object().filter(|fields| fields.len() == 1)?;
    fields.keys().next().map(String::as_str)
}

/// JSON in a layout other than the SDK's, such as that of `json.dumps` or of a file, was a string.
fn dict_or_text(text: String, may_indent: bool) -> Value {
    let is_compact = (text.split_once("\":")).is_none_or(|(_, rest)| !rest.starts_with(' '));
    let is_dict = text.ends_with('}') && (is_compact || may_indent && text.starts_with("{\n  \""));
    let dict = is_dict.then(|| serde_json::from_str(&text).ok());
    dict.flatten().unwrap_or(text.into())
}

/// The result's text, if it has some and nothing else.
pub fn text_of(result: &CallToolResult) -> Option<String> {
    let texts: Option<Vec<_>> = result
        .content
        .iter()
        .map(|block| Some(block.as_text()?.text.as_str()))
        .collect();
    texts
        .filter(|texts| !texts.is_empty())
        .map(|texts| texts.join("\n"))
}
