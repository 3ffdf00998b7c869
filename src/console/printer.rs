//! Prints a command's result and its remarks.

use std::io::{self, Write};

use serde::Serialize;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Failure;
use super::terminal::{safe, safe_json};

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

/// `text` made safe, and ending in a line feed unless it is empty.
pub fn lines(text: &str) -> String {
    let mut text = safe(text);
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text
}
