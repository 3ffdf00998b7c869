//! Asking a shim, such as pyenv's, which interpreter it stands for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use landlock::{AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr};
use rustix::fs::OFlags;

use super::{REMEDY, is_program};
use crate::paths::open_real;
use crate::question::{self, Failure};
use crate::{Level, Policy, tainted};

const PATIENCE: Duration = Duration::from_secs(20);
const QUESTION: &str = "import sys; sys.stdout.write(sys.executable)";

/// The answer is kept for as long as it names a program: a shim can take a tenth of a second.
pub(super) fn ask(shim: &Path, policy: &Policy) -> Result<PathBuf, String> {
    static ANSWERS: Mutex<BTreeMap<PathBuf, PathBuf>> = Mutex::new(BTreeMap::new());
    // Held while asking, so that sessions which start together ask once.
    let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = answers.get(shim).filter(|known| is_program(known)) {
        return Ok(known.clone());
    }
    let answer = start(shim, policy)
        .and_then(collect)
        .map_err(|why| format!("did not answer as Python does ({why}); {REMEDY}"))?;
    answers.insert(shim.into(), answer.clone());
    Ok(answer)
}

fn start(shim: &Path, policy: &Policy) -> Result<Child, Failure> {
    let mut command = Command::new(shim);
    question::prepare(&mut command)
        .args(["-I", "-S", "-c", QUESTION])
        // Shims take their settings from the current folder and those above it.
        .current_dir("/")
        .env_remove("PYENV_DIR");
    if policy.level == Level::Off {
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

/// The shim is the user's own, but it could go on to run or read what a cell wrote.
fn shut_out_writable_paths(policy: &Policy) -> Result<(), Failure> {
    let access = AccessFs::ReadFile | AccessFs::Execute;
    let mut ruleset = Ruleset::default().handle_access(access)?.create()?;
    let mut ahead = vec![PathBuf::from("/")];
    while let Some(path) = ahead.pop() {
        if tainted::covers(&path) || policy.hidden.contains(&path) {
            continue;
        }
        if tainted::touches(&path) || policy.hidden.iter().any(|own| own.starts_with(&path)) {
            let entries = path.read_dir().into_iter().flatten().flatten();
            ahead.extend(entries.map(|entry| entry.path()));
        } else if let Ok(clean) = open_real(&path, OFlags::PATH) {
            ruleset = ruleset.add_rule(PathBeneath::new(clean, access))?;
        }
    }
    ruleset.restrict_self()?;
    Ok(())
}

fn collect(child: Child) -> Result<PathBuf, Failure> {
    let answer = PathBuf::from(question::answer(child, PATIENCE)?);
    Some(answer)
        .filter(|path| path.is_absolute())
        .ok_or("it named no interpreter".into())
}
