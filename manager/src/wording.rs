//! The texts that the manager writes for a model.

use std::fmt::Write;
use std::time::Duration;

use cellkeep_kernel::{CellError, Display, KernelState, limits};

use crate::output::{Kept, NOTICE_BYTES};
use crate::{Cause, Cell, CellState, screen};

pub(crate) const SESSION_CLOSED: &str =
    "The session closed, and its variables with it. Files and other outside effects stand.";
/// The name of the error of a cell that a dead daemon left running.
pub(crate) const DAEMON_DIED: &str = "DaemonDied";
pub(crate) const DAEMON_RESTARTED: &str =
    "The daemon restarted, so any variables of earlier cells are gone.";
pub(crate) const RESET_AND_STOPPED: &str =
    "All variables are lost, since its reset had already emptied the kernel.";

/// A notice quotes this much of a value or an error.
const RESULT_BYTES: usize = 2048;

pub(crate) fn idled_out(patience: Duration) -> String {
    let seconds = patience.as_secs_f64();
    format!(
        "The session was idle for {seconds} s and closed, so the variables of earlier cells are gone."
    )
}

/// The note on a cell that a dead daemon left, of which only what it had stored is known.
pub(crate) fn cut_off(cell: &Cell) -> String {
    format!(
        "The daemon died before it had stored this cell's result. What the cell did or printed \
         after its first {} is unknown, and displays may be missing. Files and other outside \
         effects stand; define your variables again.",
        seconds(cell)
    )
}

fn seconds(cell: &Cell) -> String {
    format!("{:.1} s", cell.duration_ms as f64 / 1000.0)
}

pub(crate) fn timeout_error(limit_name: &str, limit: Duration) -> CellError {
    let message = format!(
        "The cell was stopped at its {limit_name} of {} s.",
        limit.as_secs_f64()
    );
    CellError::frameless("TimeoutError", message)
}

pub(crate) fn forgotten_displays() -> Vec<Display> {
    let text = "[The displays of this old cell were dropped to save memory.]";
    vec![Display::new("text/plain", text.into())]
}

pub(crate) fn displays_dropped() -> String {
    format!(
        "\n[Displays were dropped: a cell may have {}, of {} MiB each and {} MiB in all.]\n",
        limits::DISPLAY_COUNT,
        limits::DISPLAY_BYTES >> 20,
        limits::DISPLAYS_BYTES >> 20,
    )
}

pub(crate) fn headline(cell: &Cell) -> String {
    let seconds = seconds(cell);
    let error_name = cell.error.as_ref().map(|error| error.name.as_str());
    let outcome = match (cell.state, cell.cause) {
        (CellState::Running, _) if cell.queued => "is queued".to_owned(),
        (CellState::Running | CellState::Detached, _) => {
            format!("is still running after {seconds}")
        }
        (_, None) => format!("completed in {seconds}"),
        (_, Some(Cause::Error)) => format!("failed after {seconds}"),
        (_, Some(Cause::Timeout)) => format!("timed out after {seconds}"),
        (_, Some(Cause::Crash)) if error_name == Some(DAEMON_DIED) => {
            format!("failed after at least {seconds}: the daemon died")
        }
        (_, Some(Cause::Crash)) => format!("failed after {seconds}: its kernel died"),
        (_, Some(Cause::Memory)) => format!("ran out of memory after {seconds}"),
        (_, Some(Cause::Stop)) => match &cell.stop_reason {
            Some(reason) => format!("was stopped after {seconds}, for the reason {reason:?}"),
            None => format!("was stopped after {seconds}"),
        },
        (_, Some(Cause::HardLimit)) => {
            format!(
                "was cancelled at its hard limit of {} s",
                cell.hard_limit_seconds.unwrap_or_default()
            )
        }
        (_, Some(Cause::Shutdown)) => {
            format!("was cancelled after {seconds}, as its session closed")
        }
    };
    let own_id = Some(&cell.cell_id).filter(|id| **id != cell.run_id);
    let labels: String = own_id
        .into_iter()
        .chain(&cell.summary)
        .map(|label| format!(", {label:?}"))
        .collect();
    format!(
        "Cell {} ({}{labels}) {outcome}.",
        cell.run_id, cell.language
    )
}

/// The state in the manager's own word, then the kernel's note on it.
pub(crate) fn verdict(cell: &Cell) -> Option<String> {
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

pub(crate) fn notice(cell: &Cell, output: &Kept) -> String {
    report(cell, output.ending(), output.total_bytes()) + &verdict(cell).unwrap_or_default()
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
    let verdict = verdict(cell).filter(|_| cell.was_state_in_doubt());
    report(cell, ending, total) + &verdict.unwrap_or_default()
}

/// All that the cell wrote is quoted line by line, so none of it can pass for the notice's own words.
fn report(cell: &Cell, ending: &str, total: u64) -> String {
    let mut text = headline(cell) + "\n";
    if let Some(reason) = &cell.kernel_replaced {
        let _ = writeln!(text, "It ran in a fresh kernel. {}", one_line(reason, 500));
    }
    if let Some(value) = &cell.value {
        quote(&mut text, "Value:", &cut(value.clone(), RESULT_BYTES));
    }
    if let Some(error) = &cell.error {
        quote(
            &mut text,
            "Error:",
            &cut(format!("{}: {}", error.name, error.message), RESULT_BYTES),
        );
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

/// Appends `label`, then `quoted` with a mark on each line, whatever a reader takes for a line break.
pub fn quote(text: &mut String, label: &str, quoted: &str) {
    text.extend([label, "\n"]);
    let breaks = [
        '\r', '\u{B}', '\u{C}', '\u{1C}', '\u{1D}', '\u{1E}', '\u{85}', '\u{2028}', '\u{2029}',
    ];
    for line in quoted.lines().flat_map(|line| line.split(breaks)) {
        text.extend(["| ", line, "\n"]);
    }
}

/// `text` within `most` bytes, marked if it was cut.
pub(crate) fn cut(mut text: String, most: usize) -> String {
    if text.len() > most {
        text.truncate(text.floor_char_boundary(most.saturating_sub('…'.len_utf8())));
        text.push('…');
    }
    text
}

/// `text` with its white space folded, within `most` characters.
pub(crate) fn one_line(text: &str, most: usize) -> String {
    let words = text
        .split_whitespace()
        .flat_map(|word| [' '].into_iter().chain(word.chars()));
    words.skip(1).take(most).collect()
}
