//! The command that `notices --exec` runs for a notice.

use std::process::Stdio;

use cellkeep::Notice;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::console::Failure;
use crate::console::terminal::safe_json;

/// The notice goes to standard input, so that no text of a cell is ever read by the shell.
pub async fn run(command: &str, notice: &Notice) -> Result<(), Failure> {
    let line = safe_json(notice).map_err(std::io::Error::from)? + "\n";
    let mut child = Command::new("/bin/sh")
        .args(["-c", command])
        .env("CELLKEEP_NOTICE_SEQ", notice.seq.to_string())
        .env("CELLKEEP_NOTICE_RUN", &notice.cell.run_id)
        .stdin(Stdio::piped())
        .spawn()
        .map_err(|error| Failure::new(format!("Cannot start /bin/sh: {error}.")))?;
    // A command need not read its input, so only its exit status counts.
    let feeding = child
        .stdin
        .take()
        .map(|mut input| tokio::spawn(async move { input.write_all(line.as_bytes()).await }));
    let status = child.wait().await?;
    feeding.inspect(|task| task.abort());
    match status.success() {
        true => Ok(()),
        false => Err(Failure::new(format!(
            "The command failed ({status}), so notice {} stays.",
            notice.seq
        ))),
    }
}
