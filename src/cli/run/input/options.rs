//! A cell's options, as a fence, a marker or a notebook's metadata gives them.

use std::time::Duration;

use cellkeep::{CopyFiles, OnTimeout, Run, Settings};
use serde_json::Value;

const NAMES: [&str; 9] = [
    "timeout",
    "on_timeout",
    "hard_limit",
    "expect",
    "reset",
    "scratch",
    "undo",
    "skip",
    "summary",
];

/// What site generators, Pandoc and knitr put on a fence, folded. None bears on running the code.
const FOREIGN: &str = "cache caption class collapse collapsed copy del echo exec file filename \
    filepath frame highlight highlightlines hllines icon id include ins label lang linenos \
    linenostart linenumbers linenums lines live mark message name nocopy numberlines output result \
    results session showlinenumbers source startfrom startline startlinenumber theme twoslash \
    warning wrap";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Options {
    timeout: Option<Duration>,
    on_timeout: Option<OnTimeout>,
    hard_limit: Option<Duration>,
    reset: bool,
    scratch: bool,
    pub undoes: bool,
    pub skip: bool,
    pub expects_error: bool,
    pub summary: Option<String>,
}

/// `name=value`, or a name alone.
struct Word<'a> {
    name: &'a str,
    value: Option<&'a str>,
    written: &'a str,
}

impl Options {
    /// From what follows a fence's label, and from Quarto's `#|` lines in its code.
    pub fn of_fence(text: &str, code: &str) -> Result<Self, String> {
        let mut options = Self::default();
        for Word { name, value, .. } in words(text) {
            // A file's name, a range of lines, a class or a chunk's label.
            let is_decoration = !name
                .chars()
                .all(|letter| letter.is_alphabetic() || "_-".contains(letter))
                || (value.is_none() && text.ends_with('}'));
            if is_decoration && matches!(name, "scratch" | "undo") {
                continue;
            }
            let is_foreign = FOREIGN.split(' ').any(|foreign| foreign == folded(name));
            if !(options.set(name, value)? || is_decoration || is_foreign) {
                return Err(unknown(name));
            }
        }
        for line in code.lines().map_while(|line| line.strip_prefix("#|")) {
            if let Some((name @ ("eval" | "error"), value)) = line.trim().split_once(':') {
                options.set(name, value.split_whitespace().next())?;
            }
        }
        Ok(options)
    }

    /// From what follows `# %%`, where all that is not an option is the cell's title.
    pub fn of_marker(text: &str) -> Result<Self, String> {
        let (mut options, mut title) = (Self::default(), Vec::new());
        let words = words(text);
        let is_switch = |word: &Word| matches!(word.name, "reset" | "skip");
        let has_title = words
            .iter()
            .any(|word| word.value.is_none() && !is_switch(word));
        for Word {
            name,
            value,
            written,
        } in words
        {
            // In a title, `error=0.1` is not knitr's option.
            let is_option = if value.is_some() {
                !matches!(name, "error" | "eval")
            } else {
                !has_title
            };
            if is_option && options.set(name, value)? {
                continue;
            }
            if value.is_some() && nearest(name).is_some() {
                return Err(unknown(name));
            }
            // Jupytext keeps a cell's metadata here, as JSON.
            if !value.is_some_and(|value| value.starts_with(['{', '[', '"'])) {
                title.push(written);
            }
        }
        options.summary = options
            .summary
            .or((!title.is_empty()).then(|| title.join(" ")));
        Ok(options)
    }

    /// From a notebook cell's tags and its `cellkeep` object.
    pub fn of_metadata(metadata: &Value) -> Result<Self, String> {
        let mut options = Self::default();
        options.take_tags(
            metadata["tags"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        )?;
        for (name, value) in metadata["cellkeep"].as_object().into_iter().flatten() {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            if !options.set(name, Some(&text))? {
                return Err(unknown(name));
            }
        }
        Ok(options)
    }

    pub fn apply(&self, run: Run) -> Run {
        let run = self.timeout.into_iter().fold(run, Run::timeout);
        let run = self.on_timeout.into_iter().fold(run, Run::on_timeout);
        let run = self.hard_limit.into_iter().fold(run, Run::hard_limit);
        let run = self.summary.iter().fold(run, Run::summary);
        let run = if self.scratch {
            run.scratch(CopyFiles::Shared)
        } else {
            run
        };
        if self.reset { run.reset() } else { run }
    }

    /// False if there is no option of this name.
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<bool, String> {
        let text = unquoted(value.unwrap_or_default());
        let bad = |wanted: &str| match value {
            Some(_) => format!("{name} cannot be \"{text:.40}\". Give {wanted}."),
            None => format!("{name} needs a value. Give {wanted}, after \"{name}=\"."),
        };
        let lower = text.to_ascii_lowercase();
        let switch = || match lower.as_str() {
            _ if value.is_none() => Ok(true),
            "true" | "t" | "yes" | "1" => Ok(true),
            "false" | "f" | "no" | "0" => Ok(false),
            _ => Err(bad("true or false")),
        };
        match folded(name).as_str() {
            "timeout" => {
                self.timeout =
                    Some(duration(&lower).ok_or_else(|| bad("seconds, 0 or more, such as 2.5"))?)
            }
            "hardlimit" => {
                let limit = duration(&lower).filter(|limit| !limit.is_zero());
                self.hard_limit =
                    Some(limit.ok_or_else(|| bad("seconds, more than 0, such as 2.5"))?);
            }
            "ontimeout" if lower == "detach" => self.on_timeout = Some(OnTimeout::Detach),
            "ontimeout" if lower == "error" => self.on_timeout = Some(OnTimeout::Error),
            "ontimeout" => return Err(bad("detach or error")),
            "expect" if lower == "error" => self.expects_error = true,
            "expect" => return Err(bad("error")),
            "reset" => self.reset = switch()?,
            "scratch" => self.scratch = switch()?,
            "undo" => self.undoes = switch()?,
            "skip" => self.skip = switch()?,
            "summary" | "title" if value.is_some() => self.summary = Some(text.into()),
            "eval" => self.skip = !switch()?,
            "error" => self.expects_error = switch()?,
            "tags" => {
                self.take_tags(text.split(['[', ']', ',']).map(|tag| unquoted(tag.trim())))?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_tags<'a>(&mut self, tags: impl Iterator<Item = &'a str>) -> Result<(), String> {
        for tag in tags {
            self.expects_error |= tag == "raises-exception";
            self.skip |= tag == "skip-execution";
            if let Some((name, value)) =
                tag.split_once('=').filter(|(name, _)| NAMES.contains(name))
            {
                self.set(name, Some(value))?;
            }
        }
        Ok(())
    }
}

fn words(text: &str) -> Vec<Word<'_>> {
    let separates = |character: char| character.is_whitespace() || "{},".contains(character);
    let (mut words, mut rest) = (Vec::new(), text.trim_start_matches(separates));
    while !rest.is_empty() {
        let name = rest
            .split(|character| separates(character) || character == '=')
            .next()
            .unwrap_or(rest);
        let (value, after) = match rest[name.len()..]
            .trim_start()
            .strip_prefix('=')
            .map(str::trim_start)
        {
            Some(tail) => {
                let (value, after) = tail.split_at(value_length(tail));
                (Some(value), after)
            }
            None => (None, &rest[name.len()..]),
        };
        words.push(Word {
            name,
            value,
            written: &rest[..rest.len() - after.len()],
        });
        rest = after.trim_start_matches(separates);
    }
    words
}

/// A value ends at the first separator outside quotes and brackets. A decimal comma is none, so
/// that `0,5` is refused and not read as 0.
fn value_length(text: &str) -> usize {
    let (mut quote, mut depth) = (None, 0);
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' if quote.is_some() => _ = characters.next(),
            _ if quote.is_some() => quote = quote.filter(|open| *open != character),
            '"' | '\'' if at == 0 || depth > 0 => quote = Some(character),
            '[' | '{' | '(' => depth += 1,
            ']' | '}' | ')' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            ',' if text[at + 1..].starts_with(|next: char| next.is_ascii_digit()) => {}
            _ if character.is_whitespace() || "},".contains(character) => return at,
            _ => {}
        }
    }
    text.len()
}

fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(text)
}

fn duration(text: &str) -> Option<Duration> {
    Settings::seconds("", crate::config::duration::parse(text)?).ok()
}

/// Makes `on_timeout`, `on-timeout` and `onTimeout` one name.
fn folded(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], "")
}

fn nearest(name: &str) -> Option<&'static str> {
    let name = folded(name);
    NAMES
        .into_iter()
        .find(|known| strsim::osa_distance(&folded(known), &name) <= known.len() / 6)
}

fn unknown(name: &str) -> String {
    match nearest(name) {
        Some(known) => format!("unknown option \"{name}\". Did you mean {known}?"),
        None => format!(
            "unknown option \"{name:.40}\". There are: {}.",
            NAMES.join(", ")
        ),
    }
}
