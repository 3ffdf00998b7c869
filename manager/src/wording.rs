//! The manager's fixed sentences, and the ways in which it quotes and shortens a cell's text.

use std::borrow::Cow;
use std::time::Duration;

use cellkeep_kernel::{CellError, Display, limits};

pub(crate) const SESSION_CLOSED: &str =
    "The session closed, and its variables with it. Files and other outside effects stand.";
/// The name of the error of a cell that a dead daemon left running.
pub(crate) const DAEMON_DIED: &str = "DaemonDied";
pub(crate) const DAEMON_RESTARTED: &str =
    "The daemon restarted, so any variables of earlier cells are gone.";
pub(crate) const RESET_AND_STOPPED: &str =
    "All variables are lost, since its reset had already emptied the kernel.";

pub(crate) fn idled_out(patience: Duration) -> String {
    let seconds = patience.as_secs_f64();
    format!(
        "The session was idle for {seconds} s and closed, so the variables of earlier cells are gone."
    )
}

/// The first half of [`DAEMON_RESTARTED`] or of [`idled_out`].
pub(crate) fn cause_of_loss(sentence: &str) -> Option<&str> {
    Some(sentence.split_once(", so ")?.0)
}

/// The note on a cell that a dead daemon left, of which only what it had stored is known.
pub(crate) fn cut_off(duration_ms: u64) -> String {
    format!(
        "The daemon died before it had stored this cell's result. What the cell did or printed \
         after its first {} is unknown, and displays may be missing. Files and other outside \
         effects stand; define your variables again.",
        seconds(duration_ms)
    )
}

pub(crate) fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", milliseconds as f64 / 1000.0)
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

/// The first `head` and last `tail` bytes of `text`, with a mark for what lies between.
pub fn clip(text: &str, head: usize, tail: usize) -> Cow<'_, str> {
    if text.len() <= head + tail {
        return text.into();
    }
    let end = text.floor_char_boundary(head);
    let start = text.ceil_char_boundary(text.len() - tail);
    let (head, tail) = (&text[..end], &text[start..]);
    let gap = if head.ends_with('\n') { "\n" } else { "" };
    format!("{head}[... {} bytes omitted ...]{gap}{tail}", start - end).into()
}
