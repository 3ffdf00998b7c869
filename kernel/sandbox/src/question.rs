//! Asks one of the user's programs for a short answer, and does not wait for ever.

use std::error::Error;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process_group};

pub(crate) type Failure = Box<dyn Error + Send + Sync>;

pub(crate) fn prepare(command: &mut Command) -> &mut Command {
    command
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
}

pub(crate) fn answer(mut child: Child, patience: Duration) -> Result<String, Failure> {
    let deadline = Instant::now() + patience;
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            return Err(format!("it was still running after {patience:?}").into());
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    if child.wait()?.success() {
        return Ok(written(child.stdout.take()));
    }
    match written(child.stderr.take()).lines().next() {
        Some(complaint) => Err(complaint.into()),
        None => Err(child.wait()?.to_string().into()),
    }
}

/// What is in the pipe now. Its end is not waited for: a process left behind may hold it open.
fn written(pipe: Option<impl Read + std::os::fd::AsFd>) -> String {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let count = pipe.and_then(|mut pipe| {
        fcntl_setfl(&pipe, OFlags::NONBLOCK).ok()?;
        pipe.read(&mut bytes).ok()
    });
    String::from_utf8_lossy(&bytes[..count.unwrap_or(0)]).into_owned()
}
