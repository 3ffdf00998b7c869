//! A cell's whole output on standard output, piece by piece, as a terminal would be left showing it.

use cellkeep::{Cell, OutputPage};
use cellkeep_manager::screen;
use serde_json::json;

use super::cell_text::PAGE_BYTES;
use crate::console::colour::wants_colour;
use crate::console::terminal::safe;
use crate::console::{Failure, print};
use crate::daemon::client::Client;
use crate::daemon::connection::CallError;

/// The most text that is held back in case the cell draws over it.
const HELD_BYTES: usize = 1024 * 1024;
const ERASE_LINE: &str = "\r\x1b[2K";
const PREVIEW_CHARS: usize = 500;

#[derive(Default)]
pub struct Transcript {
    /// Bytes of the output taken so far.
    offset: u64,
    /// The manager no longer had some of those bytes.
    pub has_gaps: bool,
    held: String,
    is_mid_line: bool,
    has_preview: bool,
}

impl Transcript {
    pub async fn next_page(
        &self,
        client: &mut Client,
        run_id: &str,
    ) -> Result<OutputPage, CallError> {
        let params = json!({ "cellId": run_id, "offset": self.offset, "limit": PAGE_BYTES });
        client.ask("output", params).await
    }

    /// Prints what is settled of the next page, and says whether there is more.
    pub async fn take(&mut self, page: OutputPage) -> Result<bool, Failure> {
        if page.next_offset <= self.offset {
            return Ok(false);
        }
        self.has_gaps |= page.next_offset - self.offset != page.text.len() as u64;
        self.offset = page.next_offset;
        self.held += &page.text;
        let settled = take_settled(&mut self.held);
        self.write(&settled).await?;
        self.preview().await?;
        Ok(page.next_offset < page.total_bytes)
    }

    /// Prints the rest of what `cell` had written, and ends the last line.
    pub async fn finish(&mut self, client: &mut Client, cell: &Cell) -> Result<(), Failure> {
        match &cell.truncated {
            None => self.held += cell.output.get(self.offset as usize..).unwrap_or_default(),
            // A cell that has detached may write for ever.
            Some(whole) => {
                while self.offset < whole.total_bytes {
                    let page = self.next_page(client, &cell.run_id).await?;
                    if !self.take(page).await? {
                        break;
                    }
                }
            }
        }
        self.flush().await
    }

    /// Prints what is held back, and ends the last line.
    pub async fn flush(&mut self) -> Result<(), Failure> {
        let rest = screen(&std::mem::take(&mut self.held));
        self.write(&rest).await?;
        if self.is_mid_line {
            self.write("\n").await?;
        }
        Ok(())
    }

    pub async fn erase_preview(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.has_preview) {
            print(ERASE_LINE).await?;
        }
        Ok(())
    }

    async fn write(&mut self, text: &str) -> Result<(), Failure> {
        self.erase_preview().await?;
        if !text.is_empty() {
            self.is_mid_line = !text.ends_with('\n');
        }
        print(&safe(text)).await
    }

    /// A terminal shows the newest held line for now, unwrapped so that it can be erased.
    async fn preview(&mut self) -> Result<(), Failure> {
        if self.is_mid_line || !wants_colour() {
            return Ok(());
        }
        let shown = screen(&self.held);
        if let Some(line) = shown.lines().rfind(|line| !line.trim().is_empty()) {
            let line: String = line.chars().take(PREVIEW_CHARS).collect();
            self.has_preview = true;
            print(&format!("\x1b[?7l{}\x1b[?7h", safe(&line))).await?;
        }
        Ok(())
    }
}

/// Takes all up to the last whole line that draws over nothing. What follows it may be a progress
/// bar, which is not done until ordinary output resumes.
fn take_settled(held: &mut String) -> String {
    let is_open = |line: &&str| !line.ends_with('\n') || redraws(line);
    let open = held.split_inclusive('\n').rev().take_while(is_open);
    let end = held.len() - open.map(str::len).sum::<usize>();
    let mut settled = screen(held.drain(..end).as_str());
    if held.len() > HELD_BYTES {
        if let Some(last_frame) = held.rfind('\r') {
            *held = screen(&held[..last_frame]) + &held[last_frame..];
        }
        if held.len() > HELD_BYTES / 2 {
            settled += &screen(&std::mem::take(held));
        }
    }
    settled
}

/// Whether `line` moves the cursor, rather than only adding text and colours.
fn redraws(line: &str) -> bool {
    let is_colour = |code: &str| {
        code.trim_start_matches(|it| matches!(it, '0'..=';'))
            .starts_with('m')
    };
    let line = line.strip_suffix("\r\n").unwrap_or(line);
    line.contains('\r') || !line.split("\x1b[").skip(1).all(is_colour)
}
