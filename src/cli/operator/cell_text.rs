//! A cell as the operators' commands print it. Whatever a cell chose is made safe here.

use cellkeep::{Cell, CellState, Display, OutputPage, Truncated};
use cellkeep_manager::render::{self, Part, Passage};
use cellkeep_manager::screen;
use serde_json::json;

use super::transcript::Transcript;
use crate::config::flag_names;
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer, lines, print, remark};
use crate::daemon::client::Client;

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
            cell = flag_names::with_flags(cell);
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
        self.show(&cell, || {
            lines(&screen(&cell.output)) + &displays_and_value(&cell)
        })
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
        print(&displays_and_value(cell)).await?;
        let code = self.ending(cell).await;
        if transcript.has_gaps {
            remark("Some of the output was not kept, as marked in it. Raise --spill-mb, or write to a file.").await;
            return Ok(code.max(1));
        }
        Ok(code)
    }

    pub async fn ending(self, cell: &Cell) -> u8 {
        if !self.json && cell.state != CellState::Completed {
            remark(&(parts(cell, &[Part::Error]) + &standing(cell))).await;
        }
        match cell.state {
            CellState::Completed => 0,
            state if state.is_terminal() => 1,
            _ => STILL_RUNNING,
        }
    }
}

/// The parts that the cell has, made safe. Where they are shown, a value and an error need no label.
fn parts(cell: &Cell, parts: &[Part]) -> String {
    let text = |Passage { part, label, text }: Passage| match (part, label) {
        (Part::Value | Part::Error, _) | (_, None) => lines(&text),
        (Part::Phase, Some(label)) => format!("{label} {}\n", safe_line(&text)),
        // It is named for the flag that asks for it.
        (Part::Stack, _) => format!("Stack:\n{}", lines(&text)),
        (_, Some(label)) => format!("{label}\n{}", lines(&text)),
    };
    render::passages(cell, parts).map(text).collect()
}

/// What happened in the kernel before the cell ran.
fn preamble(cell: &Cell) -> String {
    parts(cell, &[Part::FreshKernel, Part::LateOutput])
}

/// A cell's displays and value.
pub fn displays_and_value(cell: &Cell) -> String {
    render::displays(cell).map(display).collect::<String>()
        + &parts(cell, &[Part::Stderr, Part::Value])
}

fn display(display: &Display) -> String {
    match render::display_text(display) {
        Some(text) => lines(&text),
        None => format!(
            "[a display of type {}; --json has its data]\n",
            safe_line(&display.mime_type)
        ),
    }
}

pub fn clipped(cell: &Cell) -> String {
    format!(
        "The output was clipped; `cellkeep attach {}` replays it.\n",
        cell.run_id
    )
}

/// Where the cell stands, and what became of the variables or what to do next.
pub fn standing(cell: &Cell) -> String {
    let next = match Part::Verdict.of(cell) {
        Some(verdict) => verdict.text.into(),
        None if cell.is_settled() => String::new(),
        None => format!("Use `cellkeep wait {}`, or attach or stop.", cell.run_id),
    };
    safe_line(format!("{} {next}", cell.headline()).trim_end()) + "\n"
}

/// All that is known of a cell, for `peek` and `top`.
pub fn details(cell: &Cell) -> String {
    let nudge = cell.nudge.as_ref().map(|it| it.describe(&cell.run_id));
    lines(&cell.output)
        + &displays_and_value(cell)
        + &parts(cell, &[Part::Error, Part::Phase, Part::Stack])
        + &lines(&nudge.unwrap_or_default())
}
