//! The texts and images that a model reads.

use std::path::PathBuf;

use cellkeep::{Cause, Cell, CellHandle, Display, Error, KernelState, Manager, OutputPage};
use cellkeep_manager::{quote, screen};
use rmcp::model::ContentBlock;

use super::images;
pub use crate::render::draft::clip;
use crate::render::draft::{Draft, Quotation};
use crate::render::{displays, spelling};

pub const HEAD_BYTES: usize = 4 * 1024;
pub const TAIL_BYTES: usize = 12 * 1024;
const COLUMNS: usize = 768;
/// A cell that is still running shows only this much of its latest output.
const LATEST_BYTES: usize = 2 * 1024;
/// For all text displays of one cell.
const DISPLAYS_BYTES: usize = 16 * 1024;
/// How much of each end of the output is read, since progress bars may leave little of it.
const PLAYED_BYTES: usize = 1024 * 1024;
/// A page is never cut, so once quoted it must fit beside any notices.
const QUOTED_PAGE_BYTES: usize = 18 * 1024;
const SAVED_AT_MOST: usize = 10;
pub const LISTED_CELLS: usize = 20;

/// What a call answers, before any news is added.
#[derive(Default)]
pub struct Reply {
    pub text: Draft,
    pub images: Vec<ContentBlock>,
    pub is_error: bool,
    /// The run id of the settled cell whose result this is.
    pub result_of: Option<String>,
}

impl Reply {
    fn saying(line: String) -> Self {
        let mut reply = Self::default();
        reply.text.say(line);
        reply
    }

    pub fn refusal(message: String) -> Self {
        Self {
            is_error: true,
            ..Self::saying(message)
        }
    }

    /// `awaits_user` says that the cell has a question open.
    pub async fn cell(manager: &Manager, cell: Cell, awaits_user: bool) -> Self {
        let cell = spelling::with_flags(cell);
        let mut reply = Self::saying(cell.headline());
        let text = &mut reply.text;
        if let Some(reason) = &cell.kernel_replaced {
            let reason: Vec<_> = reason.split_whitespace().collect();
            text.say(format!("It got a fresh kernel. {}", reason.join(" ")));
        }
        if let Some(late) = &cell.late_output {
            let label = "Output since the previous cell:";
            text.quote(Quotation::new(label, screen(late), (0, LATEST_BYTES)));
        }
        if !cell.is_settled() {
            write_progress(text, &cell, awaits_user);
            reply.is_error = cell.state.is_terminal();
            return reply;
        }
        write_output(text, manager, &cell).await;
        write_outcome(text, &cell);
        reply.images = write_displays(text, manager, &cell).await;
        if let Some(verdict) = cell.verdict().filter(|_| cell.was_state_in_doubt()) {
            text.say(verdict);
        }
        if let (Some(reason), Some(KernelState::Kept)) = (&cell.no_checkpoint, cell.kernel_state) {
            let label = "While this lasts, a crash loses all variables:";
            text.quote(Quotation::new(label, reason, (LATEST_BYTES, 0)));
        }
        reply.is_error = cell.cause.is_some();
        reply.result_of = Some(cell.run_id);
        reply
    }

    pub fn page(cell: &Cell, handle: &CellHandle, offset: u64) -> Self {
        let mut limit = HEAD_BYTES + TAIL_BYTES;
        let (mut text, page) = loop {
            let page = handle.output(offset, Some(limit));
            let text = quoted_page(&cell.run_id, offset, &page);
            if text.len() <= QUOTED_PAGE_BYTES {
                break (text, page);
            }
            limit = limit * 3 / 4;
        };
        let (id, next) = (&cell.run_id, page.next_offset);
        text += &if next < page.total_bytes {
            format!("Use output with cell_id \"{id}\" and offset {next} for more.")
        } else if cell.is_settled() {
            "That is the end.".into()
        } else {
            format!("That is all so far. {}", next_move(id))
        };
        Self::saying(text)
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
        Self::saying(lines.join("\n"))
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::refusal(spelling::as_flags(&error.message))
    }
}

pub fn next_move(id: &str) -> String {
    format!("Use wait or stop with cell_id \"{id}\"; do not run it again.")
}

/// It keeps each frame of a progress bar, as the only way to see what was overwritten.
fn quoted_page(id: &str, offset: u64, page: &OutputPage) -> String {
    let (next, total) = (page.next_offset, page.total_bytes);
    let first = offset.min(total);
    let label = format!("Output of cell {id}, bytes {first} to {next} of {total}:");
    let frames: Vec<_> = page.text.split('\r').map(screen).collect();
    let mut text = String::new();
    quote(&mut text, &label, &frames.join("\r"));
    text
}

fn write_progress(text: &mut Draft, cell: &Cell, awaits_user: bool) {
    let output = Some(screen(&cell.output)).filter(|output| !output.is_empty());
    let unsafe_label = "It has no checkpoint, so a kill would lose all variables:";
    for (label, told) in [
        ("Phase:", &cell.phase),
        ("Output so far:", &output),
        ("It is at:", &cell.stack),
        (unsafe_label, &cell.no_checkpoint),
    ] {
        if let Some(latest) = told.as_ref().map(|told| clip(told, 0, LATEST_BYTES)) {
            text.quote(Quotation::new(label, latest, (0, 2 * LATEST_BYTES)));
        }
    }
    let id = &cell.run_id;
    text.say(if cell.state.is_terminal() {
        format!(
            "It is being stopped. Use wait with cell_id \"{id}\" to learn what became of the variables."
        )
    } else if awaits_user {
        let question = "It needs an answer from the user, who is asked while you wait.";
        format!("{question} {}", next_move(id))
    } else {
        next_move(id)
    });
}

async fn write_output(text: &mut Draft, manager: &Manager, cell: &Cell) {
    let total = (cell.truncated.as_ref()).map_or(cell.output.len() as u64, |it| it.total_bytes);
    let id = &cell.run_id;
    let remedy = format!(
        "That is clipped from {total} bytes. Use output with cell_id \"{id}\" to read the rest."
    );
    let handle = manager.cell(id).ok();
    let (shown, is_whole) = match handle.filter(|_| cell.truncated.is_some()) {
        Some(handle) if has_usual_bounds(manager) => {
            let played = tokio::task::spawn_blocking(move || play(&handle, total));
            played.await.unwrap_or_default()
        }
        _ => (screen(&cell.output), cell.truncated.is_none()),
    };
    if !shown.is_empty() {
        text.quote(Quotation {
            columns: COLUMNS,
            remedy: if is_whole {
                remedy.clone()
            } else {
                String::new()
            },
            ..Quotation::new("Output:", shown, (HEAD_BYTES, TAIL_BYTES))
        });
    }
    if !is_whole {
        text.say(remedy);
    }
}

/// Bounds that the user has chosen hold even for output that would fit.
fn has_usual_bounds(manager: &Manager) -> bool {
    manager.sessions().iter().all(|session| {
        let given = &session.settings;
        [given.head_bytes, given.tail_bytes, given.max_columns]
            == [HEAD_BYTES, TAIL_BYTES, COLUMNS].map(Some)
    })
}

/// What a terminal would show of the output, and whether that covers all of it.
fn play(handle: &CellHandle, total: u64) -> (String, bool) {
    let start = handle.output(0, Some(PLAYED_BYTES));
    let rest = start
        .next_offset
        .max(total.saturating_sub(PLAYED_BYTES as u64));
    let end = handle.output(rest, Some(PLAYED_BYTES)).text;
    match rest - start.next_offset {
        0 if start.text.len() + end.len() == total as usize => (screen(&(start.text + &end)), true),
        _ => (
            format!("{}\n[...]\n{}", screen(&start.text), screen(&end)),
            false,
        ),
    }
}

fn write_outcome(text: &mut Draft, cell: &Cell) {
    if let Some(value) = &cell.value {
        text.quote(Quotation {
            remedy: "The value is clipped. Print the part that you need.".into(),
            ..Quotation::new("Value:", screen(value), (HEAD_BYTES, TAIL_BYTES))
        });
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
        text.quote(Quotation::new(
            "Error:",
            screen(report),
            (HEAD_BYTES, HEAD_BYTES),
        ));
    }
}

/// Writes the displays that are text, saves those that are only HTML, and returns the images.
async fn write_displays(text: &mut Draft, manager: &Manager, cell: &Cell) -> Vec<ContentBlock> {
    let shown = displays::beside_value(cell).cloned();
    let (pictures, others): (Vec<_>, Vec<_>) = shown.partition(images::is_supported);
    let (mut left_out, mut saved, share) = (Vec::new(), 0, DISPLAYS_BYTES / others.len().max(1));
    for display in others {
        if display.mime_type == "application/json" {
            text.quote(Quotation::new(
                "Display:",
                display.data.to_string(),
                (share, 0),
            ));
        } else if let Some(plain) = displays::as_text(&display) {
            text.quote(Quotation::new("Display:", screen(&plain), (share, 0)));
        } else if saved < SAVED_AT_MOST
            && let Some(path) = save(manager, cell, saved + 1, &display).await
        {
            saved += 1;
            text.say(format!(
                "An HTML display is saved as {path:?} until the session ends."
            ));
        } else {
            left_out.push(display.mime_type);
        }
    }
    let (images, remarks) = images::prepare(pictures).await;
    if !left_out.is_empty() {
        let kinds = clip(&left_out.join(", "), 200, 0).into_owned();
        text.quote(Quotation::new(
            "Displays that are not shown:",
            kinds,
            (300, 0),
        ));
    }
    remarks.into_iter().for_each(|remark| text.say(remark));
    images
}

async fn save(manager: &Manager, cell: &Cell, number: usize, display: &Display) -> Option<PathBuf> {
    let page = display
        .data
        .as_str()
        .filter(|_| display.mime_type == "text/html")?;
    let (session, page) = (manager.session(&cell.session), page.to_owned());
    let path = format!("local://display-{}-{number}.html", cell.run_id);
    let written = tokio::task::spawn_blocking(move || session.write_file(&path, page.as_bytes()));
    written.await.ok()?.ok()
}
