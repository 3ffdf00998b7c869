//! Standard output of the operators' commands. Whatever a cell chose is made safe here.

use std::io::{self, IsTerminal, Write};

use cellkeep::{Cell, CellState, Display, OutputPage, Truncated};
use cellkeep_manager::screen;
use serde::Serialize;
use serde_json::json;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::peer::Peer;
use super::transcript::Transcript;
use crate::cli::Failure;
use crate::cli::terminal::{safe, safe_json, safe_line};
use crate::{displays, spelling};

/// The exit code for a cell that has not ended.
const STILL_RUNNING: u8 = 3;
pub const PAGE_BYTES: usize = 1024 * 1024;

#[derive(clap::Args, Clone, Copy)]
pub struct Printer {
    /// Print the result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

impl Printer {
    /// Prints `result` with `--json`, else what `text` gives, which must be safe already.
    pub async fn show(
        self,
        result: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<(), Failure> {
        if !self.json {
            return print(&text()).await;
        }
        let line = safe_json(result)
            .map_err(|error| Failure::new(format!("Cannot write JSON: {error}.")))?;
        print(&(line + "\n")).await
    }

    /// What the cell gave goes to standard output, and how it ended to standard error, unless it
    /// simply completed. Returns the exit code for that ending.
    /// With a `transcript` the output is whole, and without one it is clipped.
    pub async fn result(
        self,
        peer: &mut Peer,
        mut cell: Cell,
        transcript: Option<Transcript>,
    ) -> Result<u8, Failure> {
        if !self.json {
            cell = spelling::with_flags(cell);
            if let Some(transcript) = transcript {
                return self.whole_result(peer, &cell, transcript).await;
            }
            remark(&preamble(&cell)).await;
            // Without a spill file, only its long lines were cut.
            let is_small = |it: &Truncated| it.path.is_none() && it.dropped_bytes.is_none();
            if cell.truncated.as_ref().is_some_and(is_small) {
                let params = json!({ "cellId": cell.run_id, "limit": PAGE_BYTES });
                let page: OutputPage = peer.ask("output", params).await?;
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
        peer: &mut Peer,
        cell: &Cell,
        mut transcript: Transcript,
    ) -> Result<u8, Failure> {
        transcript.erase_preview().await?;
        remark(&preamble(cell)).await;
        transcript.finish(peer, cell).await?;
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

/// From another thread, so that a reader who has stalled cannot keep Ctrl-C from working.
pub async fn print(text: &str) -> Result<(), Failure> {
    write(tokio::io::stdout(), text)
        .await
        .map_err(Failure::of_output)
}

/// Says something on standard error.
pub async fn remark(text: &str) {
    let _ = write(tokio::io::stderr(), &lines(text)).await;
}

async fn write(mut stream: impl AsyncWrite + Unpin, text: &str) -> io::Result<()> {
    stream.write_all(text.as_bytes()).await?;
    stream.flush().await
}

/// Does `work`, unless Ctrl-C comes first. That prints `parting` and exits 130.
pub async fn until_interrupted(
    parting: &str,
    work: impl Future<Output = Result<u8, Failure>>,
) -> Result<u8, Failure> {
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => {
            let said = tokio::task::spawn_blocking({
                let parting = lines(parting);
                move || write!(io::stderr(), "\n{parting}")
            });
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), said).await;
            Ok(130)
        }
        code = work => code,
    }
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

/// `text` made safe, and ending in a line feed unless it is empty.
pub fn lines(text: &str) -> String {
    let mut text = safe(text);
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text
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
