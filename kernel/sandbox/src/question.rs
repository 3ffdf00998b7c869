//! Asks one of the user's programs for a short answer, and does not wait for ever.

use std::error::Error;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use landlock::{AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::paths::open_real;
use crate::{Policy, once_writable};

type Failure = Box<dyn Error + Send + Sync>;

/// What `command` prints. It runs unconfined, but can neither read nor run what a cell wrote.
pub fn ask(mut command: Command, policy: &Policy, patience: Duration) -> Result<String, String> {
    let child = start(prepare(&mut command), policy);
    (child.and_then(|child| answer(child, patience))).map_err(|why| why.to_string())
}

fn start(command: &mut Command, policy: &Policy) -> Result<Child, Failure> {
    if !policy.level.confines() {
        return Ok(command.spawn()?);
    }
    // Landlock binds one thread and what it starts, so the rest of this process stays free.
    std::thread::scope(|scope| {
        let blinkered = scope.spawn(|| {
            shut_out_writable_paths(policy)?;
            Ok(command.spawn()?)
        });
        blinkered.join().map_err(|_| "it could not be started")?
    })
}

/// The program is the user's own, but it could go on to run or read what a cell wrote.
fn shut_out_writable_paths(policy: &Policy) -> Result<(), Failure> {
    let access = AccessFs::ReadFile | AccessFs::Execute;
    let mut ruleset = Ruleset::default().handle_access(access)?.create()?;
    let mut ahead = vec![PathBuf::from("/")];
    while let Some(path) = ahead.pop() {
        if once_writable::covers(&path) || policy.hidden.contains(&path) {
            continue;
        }
        if once_writable::touches(&path) || policy.hidden.iter().any(|own| own.starts_with(&path)) {
            let entries = path.read_dir().into_iter().flatten().flatten();
            ahead.extend(entries.map(|entry| entry.path()));
        } else if let Ok(clean) = open_real(&path, OFlags::PATH) {
            ruleset = ruleset.add_rule(PathBeneath::new(clean, access))?;
        }
    }
    ruleset.restrict_self()?;
    Ok(())
}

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
