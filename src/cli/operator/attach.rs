//! `attach`: replays a cell's output, then follows it.

use std::time::SystemTime;

use cellkeep::{Cell, EventKind, OutputPage};
use serde_json::{Value, json};

use super::cell_text;
use super::cells::{Target, left_running};
use crate::console::terminal::safe;
use crate::console::{Failure, Printer, until_interrupted};
use crate::daemon::client::Client;
use crate::daemon::connection::CallError;

const PAGE_BYTES: usize = 1024 * 1024;

struct Follower {
    client: Client,
    printer: Printer,
    cell: Cell,
    /// Bytes of output shown so far.
    offset: u64,
    is_mid_line: bool,
}

pub async fn run(target: Target) -> Result<u8, Failure> {
    let (client, cell) = target.find().await?;
    let parting = left_running(&cell);
    let follower = Follower {
        client,
        printer: target.printer,
        cell,
        offset: 0,
        is_mid_line: false,
    };
    until_interrupted(&parting, follower.run()).await
}

impl Follower {
    async fn run(mut self) -> Result<u8, Failure> {
        while !self.cell.is_settled() {
            match self.follow().await {
                // The daemon died, or it cut us off while our own reader stalled.
                Err(CallError::Lost | CallError::Absent) => {
                    self.client.disconnect();
                    self.cell = self
                        .client
                        .ask("peek", json!({ "cellId": self.cell.run_id }))
                        .await?;
                }
                followed => followed?,
            }
        }
        let cell = self.cell.clone();
        match &cell.truncated {
            Some(whole) if self.offset < whole.total_bytes => self.catch_up().await?,
            Some(_) => {}
            None => self.show(0, &cell.output).await?,
        }
        let end = self.event("cell_end", json!({ "cell": cell }));
        let text = || {
            String::from(if self.is_mid_line { "\n" } else { "" })
                + &cell_text::displays_and_value(&cell)
        };
        self.printer.show(&end, text).await?;
        Ok(self.printer.ending(&cell).await)
    }

    /// Subscribes before it looks, so that nothing falls between the replay and the events.
    async fn follow(&mut self) -> Result<(), CallError> {
        let connection = self.client.connection().await?;
        connection
            .follow(&self.cell.session, &self.cell.run_id)
            .await?;
        self.cell = connection
            .call("peek", &json!({ "cellId": self.cell.run_id }))
            .await?;
        let mut is_behind = true;
        while !self.cell.is_settled() {
            if is_behind {
                let params = self.next_page();
                let page = self
                    .client
                    .connection()
                    .await?
                    .call("output", &params)
                    .await?;
                is_behind = self.show_page(page).await?;
                continue;
            }
            match self.client.connection().await?.next_event().await? {
                EventKind::Output { offset, text, .. } if offset <= self.offset => {
                    self.show(offset, &text).await?;
                }
                EventKind::CellEnd { cell, .. } => self.cell = *cell,
                _ => is_behind = true,
            }
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), Failure> {
        loop {
            let page = self.client.ask("output", self.next_page()).await?;
            if !self.show_page(page).await? {
                return Ok(());
            }
        }
    }

    /// `fields` as one of the protocol's events.
    fn event(&self, kind: &str, mut fields: Value) -> Value {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        fields["type"] = kind.into();
        fields["timestamp"] = json!(now.as_millis() as u64);
        fields["session"] = json!(self.cell.session);
        fields["cellId"] = json!(self.cell.cell_id);
        fields["runId"] = json!(self.cell.run_id);
        fields
    }

    fn next_page(&self) -> Value {
        json!({ "cellId": self.cell.run_id, "offset": self.offset, "limit": PAGE_BYTES })
    }

    /// Says whether there is more.
    async fn show_page(&mut self, page: OutputPage) -> Result<bool, Failure> {
        self.show(self.offset, &page.text).await?;
        // The text may be a note that stands for bytes that were not kept.
        self.offset = page.next_offset;
        Ok(page.next_offset < page.total_bytes)
    }

    /// Shows what is new of `text`, which starts at byte `start` of the output.
    async fn show(&mut self, start: u64, text: &str) -> Result<(), Failure> {
        let text = text
            .get((self.offset - start) as usize..)
            .unwrap_or_default();
        if text.is_empty() {
            return Ok(());
        }
        let event = self.event("output", json!({ "offset": self.offset, "text": text }));
        self.printer.show(&event, || safe(text)).await?;
        self.offset += text.len() as u64;
        self.is_mid_line = !text.ends_with(['\n', '\r']);
        Ok(())
    }
}
