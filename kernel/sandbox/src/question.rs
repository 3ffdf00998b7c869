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

/// uv's settings include every certificate that it trusts.
const ANSWER_BYTES: usize = 4 << 20;
const COMPLAINT_BYTES: usize = 4096;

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
    let mut printed = Vec::new();
    while child.try_wait()?.is_none() {
        if Instant::now() > deadline {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            return Err(format!("it was still running after {patience:?}").into());
        }
        drain(child.stdout.as_mut(), &mut printed, ANSWER_BYTES);
        std::thread::sleep(Duration::from_micros(500));
    }
    if child.wait()?.success() {
        drain(child.stdout.as_mut(), &mut printed, ANSWER_BYTES);
        return Ok(String::from_utf8_lossy(&printed).into_owned());
    }
    let mut complaints = Vec::new();
    drain(child.stderr.as_mut(), &mut complaints, COMPLAINT_BYTES);
    match String::from_utf8_lossy(&complaints).lines().next() {
        Some(complaint) => Err(complaint.into()),
        None => Err(child.wait()?.to_string().into()),
    }
}

/// Takes what is in the pipe now. Its end is not waited for: a process left behind may hold it open.
fn drain(pipe: Option<impl Read + std::os::fd::AsFd>, bytes: &mut Vec<u8>, limit: usize) {
    if let Some(pipe) = pipe.filter(|pipe| fcntl_setfl(pipe, OFlags::NONBLOCK).is_ok()) {
        let _ = pipe.take((limit - bytes.len()) as u64).read_to_end(bytes);
    }
}
