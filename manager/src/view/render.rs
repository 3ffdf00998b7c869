//! The one place that puts a cell into words.
//!
//! A notice, an MCP reply, `run`'s report and the operators' commands each name the [`Part`]s that
//! they show. They lay the passages out, within their own limits, and word nothing themselves.
//! Output is no part, since most of them show it as it comes.

use std::borrow::Cow;

use cellkeep_kernel::{CellError, Display, KernelState, Language, Variable};

use super::cell::{Cause, Cell, CellState};
use crate::screen;
use crate::wording::{DAEMON_DIED, one_line, seconds};

/// Long texts are cut in different places, so only this much of them is compared.
const COMPARED_CHARS: usize = 1000;

/// Something that can be told of a cell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    /// Why the variables of earlier cells were gone when it started.
    FreshKernel,
    LateOutput,
    Phase,
    Stack,
    /// Where streams are split.
    Stderr,
    Value,
    /// The error with its frames.
    Error,
    /// Only the error's name and message.
    ErrorLine,
    /// What became of the variables, if that is news.
    Verdict,
    /// Why its variables would not survive a kill.
    NoCheckpoint,
}

/// A part in words.
pub struct Passage<'a> {
    pub part: Part,
    /// `None` for a sentence of cellkeep's own. Text under a label may be the cell's, so it must
    /// not be able to pass for ours.
    pub label: Option<&'static str>,
    pub text: Cow<'a, str>,
}

impl Part {
    /// `None` if there is nothing to tell.
    pub fn of(self, cell: &Cell) -> Option<Passage<'_>> {
        let (label, text): (_, Cow<str>) = match self {
            Self::FreshKernel => {
                let reason = one_line(cell.kernel_replaced.as_ref()?, 2000);
                (None, format!("It got a fresh kernel. {reason}").into())
            }
            Self::LateOutput => (
                Some("Output since the previous cell:"),
                screen(cell.late_output.as_ref()?).into(),
            ),
            Self::Phase => (Some("Phase:"), cell.phase.as_ref()?.into()),
            Self::Stack => (Some("It is at:"), cell.stack.as_ref()?.into()),
            Self::Stderr => {
                let text = cell.stderr.as_ref().filter(|text| !text.is_empty())?;
                (Some("Standard error:"), screen(text).into())
            }
            Self::Value => (Some("Value:"), cell.value.as_ref()?.into()),
            Self::Error => (
                Some("Error:"),
                error_report(cell.error.as_ref()?, cell.cause),
            ),
            Self::ErrorLine => (Some("Error:"), error_line(cell.error.as_ref()?)),
            Self::Verdict if cell.was_state_in_doubt() => (None, verdict(cell)?.into()),
            Self::Verdict => return None,
            Self::NoCheckpoint => {
                let label = match cell.kernel_state {
                    None => "It has no checkpoint, so a kill would lose all variables:",
                    // A Jupyter kernel never has one, so every reply would repeat this.
                    Some(_) if matches!(cell.language, Language::Added { .. }) => return None,
                    Some(KernelState::Kept) => "While this lasts, a crash loses all variables:",
                    Some(_) => return None,
                };
                (Some(label), cell.no_checkpoint.as_ref()?.into())
            }
        };
        Some(Passage {
            part: self,
            label,
            text,
        })
    }
}

/// Those of `parts` that the cell has, in that order.
pub fn passages<'a>(cell: &'a Cell, parts: &[Part]) -> impl Iterator<Item = Passage<'a>> {
    parts.iter().filter_map(|part| part.of(cell))
}

fn error_line(error: &CellError) -> Cow<'_, str> {
    format!("{}: {}", error.name, error.message).into()
}

fn error_report(error: &CellError, cause: Option<Cause>) -> Cow<'_, str> {
    let names_cause = cause == Some(Cause::Error) || error.traceback.contains(&error.message);
    if names_cause && !error.traceback.is_empty() {
        error.traceback.as_str().into()
    } else {
        error_line(error)
    }
}

/// How the cell stands, as the rest of a sentence. `time` is its duration in words.
pub fn outcome(cell: &Cell, time: &str) -> String {
    let error_name = cell.error.as_ref().map(|error| error.name.as_str());
    match (cell.state, cell.cause) {
        (CellState::Running, _) if cell.queued => "is queued".to_owned(),
        (CellState::Running | CellState::Detached, _) => {
            format!("is still running after {time}")
        }
        (_, None) => format!("completed in {time}"),
        (_, Some(Cause::Error)) => format!("failed after {time}"),
        (_, Some(Cause::Timeout)) => format!("timed out after {time}"),
        (_, Some(Cause::Crash)) if error_name == Some(DAEMON_DIED) => {
            format!("failed after at least {time}: the daemon died")
        }
        (_, Some(Cause::Crash)) => format!("failed after {time}: its kernel died"),
        (_, Some(Cause::Memory)) => format!("ran out of memory after {time}"),
        (_, Some(Cause::Stop)) => match &cell.stop_reason {
            Some(reason) => format!("was stopped after {time}, for the reason {reason:?}"),
            None => format!("was stopped after {time}"),
        },
        (_, Some(Cause::HardLimit)) => {
            format!(
                "was cancelled at its hard limit of {} s",
                cell.hard_limit_seconds.unwrap_or_default()
            )
        }
        (_, Some(Cause::Shutdown)) => {
            format!("was cancelled after {time}, as its session closed")
        }
    }
}

pub(super) fn headline(cell: &Cell) -> String {
    let outcome = outcome(cell, &seconds(cell.duration_ms));
    let own_id = Some(&cell.cell_id).filter(|id| **id != cell.run_id);
    let labels: String = own_id
        .into_iter()
        .chain(&cell.summary)
        .map(|label| format!(", {label:?}"))
        .collect();
    let scratch = if cell.scratch { ", scratch" } else { "" };
    format!(
        "Cell {} ({}{scratch}{labels}) {outcome}.",
        cell.run_id, cell.language
    )
}

/// The state in the manager's own word, then the kernel's note on it.
pub(super) fn verdict(cell: &Cell) -> Option<String> {
    let state = match cell.kernel_state? {
        KernelState::Kept => "kept",
        KernelState::RolledBack => "rolled back",
        KernelState::Lost => "lost",
        _ => "unknown",
    };
    let verdict = format!("{} state: {state}.", cell.language.title());
    Some(match &cell.interrupt_note {
        Some(note) => format!("{verdict} {note}"),
        None => verdict,
    })
}

/// One line for each, with columns apart by two spaces.
pub fn variables(variables: &[Variable]) -> String {
    let line = |it: &Variable| format!("{}  {}  {}", it.name, it.type_name, it.summary);
    variables
        .iter()
        .map(|it| line(it).trim_end().to_owned() + "\n")
        .collect()
}

/// The displays but for the value's own markup, which says the same at many times the length.
pub fn displays(cell: &Cell) -> impl Iterator<Item = &Display> {
    let start = |text: &String| text.chars().take(COMPARED_CHARS).collect::<String>();
    let value = cell.value.as_ref().map(start);
    let is_value = |it: &Display| value.is_some() && it.text.as_ref().map(start) == value;
    let repeat = cell.displays.iter().rposition(is_value);
    let numbered = cell.displays.iter().enumerate();
    numbered.filter_map(move |(index, display)| (Some(index) != repeat).then_some(display))
}

/// `None` for an image, for data other than plain JSON, and for HTML that has no other form.
pub fn display_text(display: &Display) -> Option<Cow<'_, str>> {
    match (display.mime_type.as_str(), &display.text) {
        ("application/json", _) => Some(format!("{:#}", display.data).into()),
        (_, Some(text)) => Some(text.into()),
        ("text/html", _) => None,
        (other, _) if other.starts_with("text/") => display.data.as_str().map(Cow::from),
        _ => None,
    }
}
