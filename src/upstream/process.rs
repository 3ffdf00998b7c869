//! A server's process, with all that it starts.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal, setsid};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::console::stdio::{Input, Output};

/// How long a server has to end after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(400);
const LAST_WORDS_BYTES: usize = 2048;

/// Dropping it kills the server's process group.
pub struct Process {
    child: Child,
    group: Pid,
    last_words: Arc<Mutex<Vec<u8>>>,
    listener: AbortOnDropHandle<()>,
}

impl Process {
    /// Also returns the server's output and input. Call it on the main thread: the death signal
    /// comes when the spawning thread ends.
    pub fn spawn(mut command: Command) -> io::Result<(Self, Input, Output)> {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // SAFETY: between fork and exec this makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                // Its own session keeps it from the terminal and from the user's Ctrl-C.
                setsid()?;
                Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
            });
        }
        let mut child = command.spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        let (Some(group), Some(input), Some(output), Some(errors)) = (
            group,
            child.stdin.take(),
            child.stdout.take(),
            child.stderr.take(),
        ) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let last_words = Arc::default();
        let listener =
            AbortOnDropHandle::new(tokio::spawn(listen(errors, Arc::clone(&last_words))));
        Ok((
            Self {
                child,
                group,
                last_words,
                listener,
            },
            Box::new(output),
            Box::new(input),
        ))
    }

    pub async fn exited(&mut self) {
        let _ = self.child.wait().await;
    }

    /// Ends a server whose input is closed. Returns its status if it ended by itself, and the end
    /// of its standard error.
    pub async fn end(mut self) -> (Option<ExitStatus>, String) {
        let status = timeout(GRACE, self.child.wait())
            .await
            .ok()
            .and_then(Result::ok);
        if status.is_none() {
            let _ = kill_process_group(self.group, Signal::TERM);
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        let _ = kill_process_group(self.group, Signal::KILL);
        let _ = timeout(
            GRACE / 2,
            futures::future::join(self.child.wait(), &mut self.listener),
        )
        .await;
        (
            status,
            String::from_utf8_lossy(&self.last_words.lock()).into_owned(),
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }
}

async fn listen(mut errors: ChildStderr, last_words: Arc<Mutex<Vec<u8>>>) {
    let mut piece = vec![0; LAST_WORDS_BYTES];
    while let Ok(length @ 1..) = errors.read(&mut piece).await {
        let mut kept = last_words.lock();
        kept.extend(&piece[..length]);
        if let Some(excess @ 1..) = kept.len().checked_sub(LAST_WORDS_BYTES) {
            // Whole lines go, since half a credential would not be recognised and masked.
            let line = kept[excess..].iter().position(|byte| *byte == b'\n');
            let end = line.map_or(kept.len(), |line| excess + line + 1);
            kept.drain(..end);
        }
    }
}
