//! Makes text that a cell chose safe to put on a terminal.
//!
//! Libraries that strip escape codes drop every code, with its payload. A reader must see that a
//! cell tried to set the title or the clipboard, so only harmless codes are dropped here.

use std::fmt::Write;

use serde::Serialize;

/// `text` with no control character but line feeds and tabs. The codes of colours and progress
/// bars are dropped, a carriage return starts a new line, and the rest are spelled out, as `\x1b`.
///
/// Pieces of one stream may be passed one by one: no piece can complete another's sequence.
pub fn safe(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match character {
            '\n' | '\t' => shown.push(character),
            '\r' if rest.starts_with('\n') => {}
            '\r' => shown.push('\n'),
            '\x1b' if let Some(after) = after_decoration(rest) => rest = after,
            _ if character.is_control() => _ = write!(shown, "\\x{:02x}", u32::from(character)),
            _ if reorders(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

/// Like [`safe`], for a name or a summary that must stay on its line.
pub fn safe_line(text: &str) -> String {
    safe(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// `value` as one line of JSON, without its line feed. The controls that JSON allows in a string
/// are escaped too, which changes nothing for a parser.
pub fn safe_json(value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    let mut line = String::with_capacity(json.len());
    for character in json.chars() {
        if character.is_control() || reorders(character) {
            let _ = write!(line, "\\u{:04x}", u32::from(character));
        } else {
            line.push(character);
        }
    }
    Ok(line)
}

/// What follows a code that colours, goes up, wipes a line or hides the cursor, given what follows its escape character.
fn after_decoration(text: &str) -> Option<&str> {
    text.strip_prefix('[')?
        .trim_start_matches(|character| matches!(character, '0'..=';' | '?'))
        .strip_prefix(['m', 'A', 'K', 'h', 'l'])
}

/// Separators and direction overrides, which move the text around them.
fn reorders(character: char) -> bool {
    matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_go_and_other_controls_are_spelled_out() {
        assert_eq!(safe("\x1b[1;31mred\x1b[0m\té\r\n"), "red\té\n");
        assert_eq!(safe("\x1b]0;x\x07\u{9b}2J"), r"\x1b]0;x\x07\x9b2J");
        assert_eq!(safe("\x1b\x1b[m[2J"), r"\x1b[2J");
        assert_eq!(safe_line("a\rb\u{202e}"), r"a\nb\u{202e}");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let text = "\x1b\x7f\u{9b}\u{2028}é";
        let line = safe_json(&text).unwrap();
        assert_eq!(line, r#""\u001b\u007f\u009b\u2028é""#);
        assert_eq!(serde_json::from_str::<String>(&line).unwrap(), text);
    }
}
