//! Repairs what common JSON writers emit and serde_json refuses.

/// What Python's `json` writes for numbers that JSON does not have.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];
const ESCAPE_BYTES: usize = r"\u0000".len();

/// Bytes that are not UTF-8 and halves of surrogate pairs become U+FFFD. Numbers that are not
/// finite become null.
pub fn repair(line: &[u8]) -> String {
    let text = String::from_utf8_lossy(line);
    let mut rest = text.trim_start_matches('\u{FEFF}').trim();
    let mut mended = String::with_capacity(rest.len());
    let mut in_string = false;
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let mut replacement = None;
        match first {
            '"' => in_string = !in_string,
            '\\' => match (escaped(rest), rest.get(ESCAPE_BYTES..).and_then(escaped)) {
                (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => length = 2 * ESCAPE_BYTES,
                (Some(0xD800..0xE000), _) => {
                    (length, replacement) = (ESCAPE_BYTES, Some("\u{FFFD}"));
                }
                _ => length = rest.ceil_char_boundary(2),
            },
            _ if in_string => length = rest.find(['"', '\\']).unwrap_or(rest.len()),
            _ => {
                if let Some(word) = NOT_FINITE.iter().find(|word| rest.starts_with(**word)) {
                    (length, replacement) = (word.len(), Some("null"));
                }
            }
        }
        mended += replacement.unwrap_or(&rest[..length]);
        rest = &rest[length..];
    }
    mended
}

/// The code unit of the `\uXXXX` that starts `text`.
fn escaped(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix(r"\u")?.get(..4)?, 16).ok()
}
