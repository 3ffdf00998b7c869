//! Asks for approval on the controlling terminal.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::OFlags;
use rustix::termios::{QueueSelector, tcflush};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Mutex;

use super::approval::{Consent, Scope};

#[derive(Default)]
pub struct Terminal(Mutex<()>);

impl Terminal {
    pub fn is_asking(&self) -> bool {
        self.0.try_lock().is_err()
    }

    /// Dropping the future leaves no reader behind.
    pub async fn ask(&self, question: &str, scope: Scope) -> Consent {
        let always = match scope {
            Scope::Call => "[a]lways this tool, ",
            Scope::Session => "",
        };
        let _alone = self.0.lock().await;
        let answer = converse(&format!("\n{question}\nAllow it? [y]es, {always}[N]o: ")).await;
        match answer.unwrap_or_default().trim().to_lowercase().as_str() {
            "y" | "yes" => Consent::Once,
            "a" | "always" => Consent::Always,
            _ => Consent::No,
        }
    }
}

async fn converse(prompt: &str) -> io::Result<String> {
    let flags = OFlags::NONBLOCK.bits() as i32;
    let file = File::options()
        .read(true)
        .write(true)
        .custom_flags(flags)
        .open("/dev/tty")?;
    // SAFETY: the file owns its descriptor, and is neither closed nor replaced while it is registered.
    let terminal = unsafe { AsyncFd::register(file) }?;
    // What was typed before the question does not answer it.
    tcflush(&terminal, QueueSelector::IFlush)?;
    let mut unwritten = prompt.as_bytes();
    while !unwritten.is_empty() {
        let written = terminal
            .async_io(Interest::WRITABLE, |mut file| file.write(unwritten))
            .await?;
        unwritten = &unwritten[written..];
    }
    let mut line = [0; 256];
    let length = terminal
        .async_io(Interest::READABLE, |mut file| file.read(&mut line))
        .await?;
    Ok(String::from_utf8_lossy(&line[..length]).into_owned())
}
