//! The texts and images that a model reads.
//!
//! All that a cell chose is quoted line by line, as in a notice, so that it cannot pass for our words.

use std::borrow::Cow;
use std::fmt::Write;

use cellkeep::{Cause, Cell, CellState, Display, Error, KernelState, OutputPage};
use cellkeep_manager::quote;
use rmcp::model::ContentBlock;

use super::images;

pub const HEAD_BYTES: usize = 4 * 1024;
pub const TAIL_BYTES: usize = 12 * 1024;
/// A cell that is still running shows only this much of its latest output.
const LATEST_BYTES: usize = 2 * 1024;
/// For all text displays of one cell.
const DISPLAYS_BYTES: usize = 16 * 1024;
pub const LISTED_CELLS: usize = 20;

/// What a call answers, before any news is added.
pub struct Reply {
    pub content: Vec<ContentBlock>,
    pub is_error: bool,
    /// The run id of the settled cell whose result this is.
    pub result_of: Option<String>,
}

impl Reply {
    fn text(text: String) -> Self {
        Self {
            content: vec![ContentBlock::text(text.trim_end())],
            is_error: false,
            result_of: None,
        }
    }

    pub fn refusal(message: String) -> Self {
        Self {
            is_error: true,
            ..Self::text(message)
        }
    }

    /// `awaits_user` says that the cell has a question open.
    pub async fn cell(cell: Cell, awaits_user: bool) -> Self {
        let mut text = cell.headline() + "\n";
        if let Some(reason) = &cell.kernel_replaced {
            let reason: Vec<_> = reason.split_whitespace().collect();
            let _ = writeln!(text, "It got a fresh kernel. {}", reason.join(" "));
        }
        if let Some(late) = &cell.late_output {
            quote(
                &mut text,
                "Output since the previous cell:",
                &clip(late, 0, LATEST_BYTES),
            );
        }
        if !cell.is_settled() {
            write_progress(&mut text, &cell, awaits_user);
            return Self {
                is_error: cell.state.is_terminal(),
                ..Self::text(text)
            };
        }
        write_outcome(&mut text, &cell);
        let images = write_displays(&mut text, &cell).await;
        let is_plain =
            cell.state == CellState::Completed && cell.kernel_state == Some(KernelState::Kept);
        if !is_plain || cell.interrupt_note.is_some() {
            text.extend(cell.verdict());
        }
        if let Some(reason) =
            (cell.no_checkpoint.as_ref()).filter(|_| cell.kernel_state == Some(KernelState::Kept))
        {
            quote(
                &mut text,
                "While this lasts, a crash loses all variables:",
                reason,
            );
        }
        let mut reply = Self::text(text);
        reply.content.extend(images);
        Self {
            is_error: cell.state != CellState::Completed,
            result_of: Some(cell.run_id),
            ..reply
        }
    }

    pub fn page(cell: &Cell, offset: u64, page: &OutputPage) -> Self {
        let (id, next, total) = (&cell.run_id, page.next_offset, page.total_bytes);
        let mut text = String::new();
        let label = format!(
            "Output of cell {id}, bytes {} to {next} of {total}:",
            offset.min(total)
        );
        quote(&mut text, &label, &page.text);
        if next < total {
            let _ = write!(
                text,
                "Use output with cell_id \"{id}\" and offset {next} for more."
            );
        } else if cell.is_settled() {
            text += "That is the end.";
        } else {
            let _ = write!(text, "That is all so far. {}", next_move(id));
        }
        Self::text(text)
    }

    /// Given more than [`LISTED_CELLS`], it says that there are more.
    pub fn list(cells: &[Cell]) -> Self {
        let mut lines: Vec<_> = cells
            .iter()
            .take(LISTED_CELLS)
            .map(Cell::headline)
            .collect();
        if cells.is_empty() {
            lines.push("No cell has run yet.".into());
        } else if cells.len() > LISTED_CELLS {
            lines.push("Older cells are not listed.".into());
        }
        Self::text(lines.join("\n"))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::refusal(error.message)
    }
}

pub fn next_move(id: &str) -> String {
    format!("Use wait or stop with cell_id \"{id}\"; do not run it again.")
}

fn write_progress(text: &mut String, cell: &Cell, awaits_user: bool) {
    if let Some(phase) = &cell.phase {
        quote(text, "Phase:", phase);
    }
    if !cell.output.is_empty() {
        quote(text, "Output so far:", &clip(&cell.output, 0, LATEST_BYTES));
    }
    if let Some(stack) = &cell.stack {
        quote(text, "It is at:", &clip(stack, 0, LATEST_BYTES));
    }
    if let Some(reason) = &cell.no_checkpoint {
        quote(
            text,
            "It has no checkpoint, so a kill would lose all variables:",
            reason,
        );
    }
    let id = &cell.run_id;
    if cell.state.is_terminal() {
        let _ = write!(
            text,
            "It is being stopped. Use wait with cell_id \"{id}\" to learn what became of the variables."
        );
        return;
    }
    if awaits_user {
        *text += "It needs an answer from the user, who is asked while you wait. ";
    }
    *text += &next_move(id);
}

fn write_outcome(text: &mut String, cell: &Cell) {
    if !cell.output.is_empty() {
        quote(text, "Output:", &cell.output);
    }
    if let Some(truncated) = &cell.truncated {
        let (total, id) = (truncated.total_bytes, &cell.run_id);
        let _ = writeln!(
            text,
            "That is clipped from {total} bytes. Use output with cell_id \"{id}\" to read the rest."
        );
    }
    if let Some(value) = &cell.value {
        quote(text, "Value:", &clip(value, HEAD_BYTES, TAIL_BYTES));
        if value.len() > HEAD_BYTES + TAIL_BYTES {
            *text += "The value is clipped. Print the part that you need.\n";
        }
    }
    if let Some(error) = &cell.error {
        let is_raised = cell.cause == Some(Cause::Error);
        let report = if error.traceback.is_empty()
            || !(is_raised || error.traceback.contains(&error.message))
        {
            &format!("{}: {}", error.name, error.message)
        } else {
            &error.traceback
        };
        quote(text, "Error:", &clip(report, HEAD_BYTES, HEAD_BYTES));
    }
}

/// Writes the displays that are text, names those that cannot be shown, and returns the images.
async fn write_displays(text: &mut String, cell: &Cell) -> Vec<ContentBlock> {
    let mut left_out = Vec::new();
    let displays = crate::displays::beside_value(cell).cloned();
    let (pictures, others): (Vec<_>, Vec<_>) = displays.partition(images::is_supported);
    let mut room = DISPLAYS_BYTES;
    for display in others {
        match as_text(&display).filter(|_| room > 0) {
            Some(shown) => {
                quote(text, "Display:", &clip(&shown, room, 0));
                room = room.saturating_sub(shown.len());
            }
            None => left_out.push(display.mime_type),
        }
    }
    let (images, remarks) = images::prepare(pictures).await;
    if !left_out.is_empty() {
        quote(
            text,
            "Displays that are not shown:",
            &clip(&left_out.join(", "), 200, 0),
        );
    }
    text.extend(remarks.iter().flat_map(|remark| [remark, "\n"]));
    images
}

fn as_text(display: &Display) -> Option<Cow<'_, str>> {
    if display.mime_type == "application/json" {
        return Some(display.data.to_string().into());
    }
    display
        .data
        .as_str()
        .filter(|_| display.mime_type.starts_with("text/"))
        .map(Cow::from)
}

/// The first `head` and last `tail` bytes of `text`, with a mark for what lies between.
pub fn clip(text: &str, head: usize, tail: usize) -> Cow<'_, str> {
    if text.len() <= head + tail {
        return text.into();
    }
    let (end, start) = (
        text.floor_char_boundary(head),
        text.ceil_char_boundary(text.len() - tail),
    );
    format!(
        "{}[... {} bytes omitted ...]{}",
        &text[..end],
        start - end,
        &text[start..]
    )
    .into()
}
