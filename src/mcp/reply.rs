//! The texts and images that a model reads.

use std::path::PathBuf;

use cellkeep::{Cell, CellHandle, Display, Error, Language, Manager, OutputPage, Variable};
use cellkeep_manager::render::{self, Part};
use cellkeep_manager::{clip, quote, screen};
use rmcp::model::ContentBlock;

use super::draft::{Draft, Quotation};
use super::images;
use crate::config::flag_names;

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
    pub fn saying(line: String) -> Self {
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
        let cell = flag_names::with_flags(cell);
        let mut reply = Self::saying(cell.headline());
        let text = &mut reply.text;
        write_parts(text, &cell, &[Part::FreshKernel, Part::LateOutput]);
        if !cell.is_settled() {
            write_progress(text, &cell, awaits_user);
            reply.is_error = cell.state.is_terminal();
            return reply;
        }
        write_output(text, manager, &cell).await;
        write_parts(text, &cell, &[Part::Stderr, Part::Value, Part::Error]);
        reply.images = write_displays(text, manager, &cell).await;
        write_parts(text, &cell, &[Part::Verdict, Part::NoCheckpoint]);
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

    pub fn variables(language: Language, variables: &[Variable]) -> Self {
        let mut reply = Self::saying(format!(
            "{} has {} variables.",
            language.title(),
            variables.len()
        ));
        if !variables.is_empty() {
            let (label, lines) = ("Names, types and summaries:", render::variables(variables));
            reply
                .text
                .quote(Quotation::new(label, lines, (TAIL_BYTES, HEAD_BYTES)));
        }
        reply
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
        Self::refusal(flag_names::as_flags(&error.message))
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

/// Adds the parts that the cell has, each with what is left of it in a reply that is too long.
fn write_parts(text: &mut Draft, cell: &Cell, parts: &[Part]) {
    for passage in render::passages(cell, parts) {
        let (Some(label), words) = (passage.label, &passage.text) else {
            text.say(passage.text);
            continue;
        };
        text.quote(match passage.part {
            Part::Value => Quotation {
                remedy: "The value is clipped. Print the part that you need.".into(),
                ..Quotation::new(label, screen(words), (HEAD_BYTES, TAIL_BYTES))
            },
            Part::Error => Quotation::new(label, screen(words), (HEAD_BYTES, HEAD_BYTES)),
            Part::LateOutput | Part::Stderr => Quotation::new(label, &**words, (0, LATEST_BYTES)),
            _ if cell.is_settled() => Quotation::new(label, &**words, (LATEST_BYTES, 0)),
            _ => latest(label, words),
        });
    }
}

fn latest(label: &'static str, words: &str) -> Quotation {
    Quotation::new(label, clip(words, 0, LATEST_BYTES), (0, 2 * LATEST_BYTES))
}

fn write_progress(text: &mut Draft, cell: &Cell, awaits_user: bool) {
    write_parts(text, cell, &[Part::Phase]);
    let output = screen(&cell.output);
    if !output.is_empty() {
        text.quote(latest("Output so far:", &output));
    }
    write_parts(text, cell, &[Part::Stack, Part::NoCheckpoint]);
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
        Some(handle) if has_usual_bounds(manager, cell) => {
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
fn has_usual_bounds(manager: &Manager, cell: &Cell) -> bool {
    (manager.session(&cell.session).settings()).is_none_or(|given| {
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

/// Writes the displays that are text, saves those that are only HTML, and returns the images.
async fn write_displays(text: &mut Draft, manager: &Manager, cell: &Cell) -> Vec<ContentBlock> {
    let shown = render::displays(cell).cloned();
    let (pictures, others): (Vec<_>, Vec<_>) = shown.partition(images::is_supported);
    let (mut left_out, mut saved, share) = (Vec::new(), 0, DISPLAYS_BYTES / others.len().max(1));
    for display in others {
        // Indentation would only cost tokens.
        if display.mime_type == "application/json" {
            let unparsed = display.unparsed().map(str::to_owned);
            let json = unparsed.unwrap_or_else(|| display.data.to_string());
            text.quote(Quotation::new("Display:", json, (share, 0)));
        } else if let Some(plain) = render::display_text(&display) {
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
    let files = manager.session(&cell.session).files().ok()?;
    let path = format!("local://display-{}-{number}.html", cell.run_id);
    files.write(path, page.into()).await.ok()
}
