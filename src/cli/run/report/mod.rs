//! The forms in which a run is reported.

mod image_folder;
mod json;
mod layout;
mod plain;

use std::time::Duration;

use cellkeep::{Cell, Closed, Event};
pub use image_folder::ImageFolder;
pub use json::Json;
pub use plain::Plain;

use super::live_cell::LiveCell;
use super::outcome::{Outcome, Standing};

pub trait Report {
    /// Every event but output, before the call that tells of its cell.
    fn event(&mut self, _event: &Event) {}

    fn started(&mut self, _live: &LiveCell) {}

    fn output(&mut self, live: &LiveCell, offset: u64, text: &str);

    fn detached(&mut self, _live: &LiveCell) {}

    /// Fails if an image could not be saved.
    fn ended(&mut self, live: &LiveCell, cell: &Cell, standing: Standing) -> Result<(), String>;

    fn shows_progress(&self) -> bool {
        false
    }

    /// The cells that are running, each with its phase.
    fn progress(&mut self, _cells: &[(&LiveCell, Option<String>)]) {}

    /// What became of a staged workspace's changes.
    fn synced(&mut self, closed: &Closed);

    fn finish(&mut self, outcome: &Outcome, duration: Duration);
}
