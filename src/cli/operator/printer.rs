//! Standard output of the operators' commands. Whatever a cell chose is made safe here.

use std::io::{self, IsTerminal};

use cellkeep::{Cell, CellState, Display, OutputPage, Truncated};
use cellkeep_manager::screen;
use serde_json::json;

use super::transcript::Transcript;
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer, lines, print, remark};
use crate::daemon::client::Client;
use crate::render::{displays, spelling};

/// The exit code for a cell that has not ended.
const STILL_RUNNING: u8 = 3;
pub const PAGE_BYTES: usize = 1024 * 1024;

impl Printer {
    /// What the cell gave goes to standard output, and how it ended to standard error, unless it
    /// simply completed. Returns the exit code for that ending.
    /// With a `transcript` the output is whole, and without one it is clipped.
    pub async fn result(
        self,
        client: &mut Client,
        mut cell: Cell,
        transcript: Option<Transcript>,
    ) -> Result<u8, Failure> {
        if !self.json {
            cell = spelling::with_flags(cell);
            if let Some(transcript) = transcript {
                return self.whole_result(client, &cell, transcript).await;
            }
            remark(&preamble(&cell)).await;
            // Without a spill file, only its long lines were cut.
            let is_small = |it: &Truncated| it.path.is_none() && it.dropped_bytes.is_none();
            if cell.truncated.as_ref().is_some_and(is_small) {
                let params = json!({ "cellId": cell.run_id, "limit": PAGE_BYTES });
                let page: OutputPage = client.ask("output", params).await?;
                if page.next_offset == page.total_bytes {
                    (cell.output, cell.truncated) = (page.text, None);
                }
            }
        }
        self.show(&cell, || lines(&screen(&cell.output)) + &products(&cell))
            .await?;
        if !self.json && cell.truncated.is_some() {
            remark(&clipped(&cell)).await;
        }
        Ok(self.ending(&cell).await)
    }

    async fn whole_result(
        self,
        client: &mut Client,
        cell: &Cell,
        mut transcript: Transcript,
    ) -> Result<u8, Failure> {
        transcript.erase_preview().await?;
        remark(&preamble(cell)).await;
        transcript.finish(client, cell).await?;
        print(&products(cell)).await?;
        let code = self.ending(cell).await;
        if transcript.has_gaps {
            remark("Some of the output was not kept, as marked in it. Raise --spill-mb, or write to a file.").await;
            return Ok(code.max(1));
        }
        Ok(code)
    }

    pub async fn ending(self, cell: &Cell) -> u8 {
        if !self.json && cell.state != CellState::Completed {
            remark(&(error(cell) + &standing(cell))).await;
        }
        match cell.state {
            CellState::Completed => 0,
            state if state.is_terminal() => 1,
            _ => STILL_RUNNING,
        }
    }
}

/// What happened in the kernel before the cell ran.
fn preamble(cell: &Cell) -> String {
    let mut text = String::new();
    if let Some(reason) = &cell.kernel_replaced {
        text += &format!("This cell ran in a fresh kernel. {reason}\n");
    }
    if let Some(late) = &cell.late_output {
        text += &format!("Output since the previous cell:\n{}", screen(late));
    }
    text
}

pub fn wants_colour() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

#[derive(Clone, Copy)]
pub enum Tone {
    Good = 32,
    Busy = 33,
    Bad = 31,
}

impl Tone {
    pub fn paint(self, text: &str) -> String {
        if wants_colour() {
            format!("\x1b[{}m{text}\x1b[0m", self as u8)
        } else {
            text.to_owned()
        }
    }
}

/// A cell's displays and value.
pub fn products(cell: &Cell) -> String {
    let displays = displays::beside_value(cell).map(display);
    displays.chain(cell.value.as_deref().map(lines)).collect()
}

fn display(display: &Display) -> String {
    match displays::as_text(display) {
        _ if display.mime_type.ends_with("json") => lines(&format!("{:#}", display.data)),
        Some(text) => lines(&text),
        None => format!(
            "[a display of type {}; --json has its data]\n",
            safe_line(&display.mime_type)
        ),
    }
}

pub fn error(cell: &Cell) -> String {
    cell.error
        .as_ref()
        .map_or_else(String::new, |error| lines(&error.traceback))
}

pub fn clipped(cell: &Cell) -> String {
    format!(
        "The output was clipped; `cellkeep attach {}` replays it.\n",
        cell.run_id
    )
}

/// Where the cell stands, and what became of the variables or what to do next.
pub fn standing(cell: &Cell) -> String {
    let next = match cell.verdict() {
        Some(_) if !cell.was_state_in_doubt() => String::new(),
        Some(verdict) => verdict,
        None => format!("Use `cellkeep wait {}`, or attach or stop.", cell.run_id),
    };
    safe_line(format!("{} {next}", cell.headline()).trim_end()) + "\n"
}

/// All that is known of a cell, for `peek` and `top`.
pub fn portrait(cell: &Cell) -> String {
    let mut text = lines(&cell.output) + &products(cell) + &error(cell);
    if let Some(phase) = &cell.phase {
        text += &format!("Phase: {}\n", safe_line(phase));
    }
    if let Some(stack) = &cell.stack {
        text += &format!("Stack:\n{}", lines(stack));
    }
    text
}
