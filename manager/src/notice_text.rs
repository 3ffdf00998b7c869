//! A settled cell as its notice tells of it: short, and with a way to the rest.

use std::fmt::Write;

use crate::output::{HeadAndTail, NOTICE_BYTES};
use crate::view::render::{Part, passages};
use crate::wording::{cut, quote};
use crate::{Cause, Cell, screen};

/// A notice quotes this much of a value or an error.
const RESULT_BYTES: usize = 2048;

pub(crate) fn notice(cell: &Cell, output: &HeadAndTail) -> String {
    report(cell, output.ending(), output.total_bytes()) + &cell.verdict().unwrap_or_default()
}

/// A settled cell's notice with its output as a terminal would show it, and a verdict only if that is news.
pub fn short_notice(cell: &Cell) -> String {
    // What comes before a gap is not the end, even if the tail has overwritten itself to little.
    let after_gap = (cell.truncated.as_ref()).and_then(|_| cell.output.rsplit_once(" ...]\n"));
    let shown = screen(after_gap.map_or(&cell.output, |(_, tail)| tail));
    let ending = &shown[shown.ceil_char_boundary(shown.len().saturating_sub(NOTICE_BYTES))..];
    let total = match &cell.truncated {
        Some(truncated) => truncated.total_bytes,
        None if ending.len() < shown.len() => cell.output.len() as u64,
        None => ending.len() as u64,
    };
    let verdict = Part::Verdict.of(cell).map(|passage| passage.text);
    report(cell, ending, total) + &verdict.unwrap_or_default()
}

/// All that the cell wrote is quoted line by line, so none of it can pass for the notice's own words.
fn report(cell: &Cell, ending: &str, total: u64) -> String {
    let mut text = cell.headline() + "\n";
    for passage in passages(
        cell,
        &[
            Part::FreshKernel,
            Part::Stderr,
            Part::Value,
            Part::ErrorLine,
        ],
    ) {
        let words = cut(passage.text.into_owned(), RESULT_BYTES);
        match passage.label {
            Some(label) => quote(&mut text, label, &words),
            None => text.extend([&words, "\n"]),
        }
    }
    if (ending.len() as u64) < total {
        quote(
            &mut text,
            &format!("Output, the last {} of {total} bytes:", ending.len()),
            ending,
        );
        let _ = writeln!(
            text,
            "Use output with cell_id \"{}\" to read the rest.",
            cell.run_id
        );
    } else if total > 0 {
        quote(&mut text, "Output:", ending);
    }
    let has_frames = cell.cause == Some(Cause::Error);
    if has_frames
        || !cell.displays.is_empty()
        || cell
            .value
            .as_ref()
            .is_some_and(|it| it.len() > RESULT_BYTES)
    {
        let more = if has_frames {
            "traceback"
        } else if cell.displays.is_empty() {
            "whole value"
        } else {
            "displays"
        };
        let _ = writeln!(
            text,
            "Use peek with cell_id \"{}\" for its {more}.",
            cell.run_id
        );
    }
    text
}
