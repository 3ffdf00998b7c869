//! `--format json`: the protocol's events, one a line.

use std::time::{Duration, SystemTime};

use cellkeep::{Cell, Closed, Event, Manager};
use serde::Serialize;
use serde_json::{Value, json};

use super::{ImageFolder, Report};
use crate::cli::run::live_cell::LiveCell;
use crate::cli::run::outcome::{Outcome, Standing};
use crate::cli::run::stdout_writer::StdoutWriter;
use crate::console::terminal::safe_json;

pub struct Json {
    writer: StdoutWriter,
    image_folder: ImageFolder,
}

#[derive(Serialize)]
struct OwnEvent<'a> {
    r#type: &'a str,
    #[serde(flatten)]
    fields: Value,
    timestamp: u64,
    session: &'a str,
}

impl Json {
    pub fn begin(writer: StdoutWriter, image_folder: ImageFolder) -> Self {
        let report = Self {
            writer,
            image_folder,
        };
        report.emit(
            "session_start",
            json!({"schemaVersion": "1", "version": env!("CARGO_PKG_VERSION")}),
        );
        report
    }

    fn emit(&self, r#type: &str, fields: Value) {
        let timestamp = SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |since| since.as_millis() as u64);
        self.write(&OwnEvent {
            r#type,
            fields,
            timestamp,
            session: Manager::DEFAULT_SESSION,
        });
    }

    fn write(&self, event: &impl Serialize) {
        match safe_json(event) {
            Ok(line) => self.writer.write(line + "\n"),
            Err(error) => tracing::error!(%error, "an event cannot be written as JSON"),
        }
    }
}

impl Report for Json {
    fn event(&mut self, event: &Event) {
        self.write(event);
    }

    fn output(&mut self, live: &LiveCell, offset: u64, text: &str) {
        self.emit("output", json!({"cellId": live.block.id(), "runId": live.cell.run_id(), "offset": offset, "text": text}));
    }

    fn ended(&mut self, live: &LiveCell, cell: &Cell, _: Standing) -> Result<(), String> {
        // The events hold the images, so files are made only for those who ask.
        for display in &cell.displays {
            if self.image_folder.was_chosen()
                && let Some(path) = self.image_folder.save(&live.block, display)?
            {
                let fields = json!({"cellId": cell.cell_id, "runId": cell.run_id, "path": path.to_string_lossy()});
                self.emit("image_saved", fields);
            }
        }
        Ok(())
    }

    fn synced(&mut self, closed: &Closed) {
        let recovery = closed.recovery.as_ref().map(|it| it.to_string_lossy());
        self.emit(
            "workspace_synced",
            json!({"sync": closed.sync, "recovery": recovery}),
        );
    }

    fn finish(&mut self, outcome: &Outcome, duration: Duration) {
        if let Some(fault) = outcome.cause() {
            self.emit("session_error", json!(fault));
        }
        let error = outcome.cause().map(|fault| &fault.message);
        self.emit(
            "session_complete",
            json!({"durationMs": duration.as_millis() as u64, "error": error}),
        );
    }
}
