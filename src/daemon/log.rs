//! The daemon's log: its standard error, which in the background is a file of bounded size.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};

use crate::console::log_queue::LogQueue;
use crate::console::terminal;

const LOG_BYTES: u64 = 1024 * 1024;

/// Writes a line at every log level.
pub fn note(text: &str) {
    let mut time = String::new();
    let _ = SystemTime.format_time(&mut Writer::new(&mut time));
    let line = format!("{time}  INFO {}\n", terminal::safe_line(text));
    let _ = LogQueue.write_all(line.as_bytes());
    let _ = LogQueue.flush();
}

/// Points standard error at `path`. A full log first replaces the one before it.
pub fn write_to(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|log| log.len() > LOG_BYTES) {
        fs::rename(path, path.with_added_extension("1"))?;
    }
    let log = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    Ok(rustix::stdio::dup2_stderr(log)?)
}
