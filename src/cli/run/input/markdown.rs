//! Markdown, where each fenced block in a language of ours is a cell.

use cellkeep::Language;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use super::{Block, Options, count_lines, language_named};

pub fn parse(
    name: &str,
    text: &str,
    is_wanted: impl Fn(Language) -> bool,
) -> Result<Vec<Block>, String> {
    let front_matter = text
        .strip_prefix("---\n")
        .and_then(|rest| rest.find("\n---"))
        .map_or(0, |end| end + 4);
    let (mut blocks, mut heading) = (Vec::new(), None);
    let (mut line, mut counted) = (1, 0);
    let mut events = Parser::new(text).into_offset_iter();
    while let Some((event, span)) = events.next() {
        let Event::Start(tag) = event else { continue };
        let end = Event::End(tag.to_end());
        let content = events
            .by_ref()
            .map(|(event, _)| event)
            .take_while(|event| *event != end);
        match tag {
            Tag::Heading { .. } if span.start >= front_matter => heading = Some(text_of(content)),
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                let Some((language, rest)) = split_label(&info).filter(|(it, _)| is_wanted(*it))
                else {
                    continue;
                };
                line += count_lines(&text[counted..span.start]);
                counted = span.start;
                let (place, code) = (format!("{name}:{line}"), text_of(content));
                let mut options =
                    Options::of_fence(rest, &code).map_err(|fault| format!("{place}: {fault}"))?;
                options.summary = options.summary.or_else(|| heading.clone());
                blocks.push(Block {
                    first_line: line + 1,
                    ..Block::new(place, language, code, options)
                });
            }
            _ => {}
        }
    }
    Ok(blocks)
}

pub fn last_heading(text: &str) -> Option<String> {
    let (mut events, mut heading) = (Parser::new(text), None);
    while let Some(event) = events.next() {
        if let Event::Start(tag @ Tag::Heading { .. }) = event {
            heading = Some(text_of(
                events
                    .by_ref()
                    .take_while(|event| *event != Event::End(tag.to_end())),
            ));
        }
    }
    heading
}

fn text_of<'a>(events: impl Iterator<Item = Event<'a>>) -> String {
    let mut text = String::new();
    for event in events {
        match event {
            Event::Text(piece) | Event::Code(piece) => text.push_str(&piece),
            Event::SoftBreak => text.push(' '),
            _ => {}
        }
    }
    text
}

/// Takes `py`, Quarto's `{python}`, Pandoc's `{.python}` and MyST's `{code-cell} python`.
fn split_label(info: &str) -> Option<(Language, &str)> {
    let info = info
        .strip_prefix("{code-cell}")
        .unwrap_or(info)
        .trim_start_matches(['{', '.', ' ']);
    let end = info.find(|character: char| character.is_whitespace() || "{},:".contains(character));
    let (label, rest) = info.split_at(end.unwrap_or(info.len()));
    Some((language_named(label)?, rest))
}
