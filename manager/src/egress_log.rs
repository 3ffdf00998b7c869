//! The daemon's record of the connections that cells asked for: one `network` event a line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::events::Event;

/// A full log replaces the one before it, `egress.log.1`.
const LOG_BYTES: u64 = 4 * 1024 * 1024;

pub(crate) struct EgressLog(PathBuf);

impl EgressLog {
    pub fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("egress.log"))
    }

    /// It blocks, and only the gateway's one thread calls it.
    pub fn append(&self, event: &Event) -> io::Result<()> {
        if self.0.metadata().is_ok_and(|log| log.len() > LOG_BYTES) {
            fs::rename(&self.0, self.0.with_added_extension("1"))?;
        }
        let mut log = File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&self.0)?;
        log.write_all((serde_json::to_string(event)? + "\n").as_bytes())
    }
}
