//! Asking a shim, such as pyenv's, which interpreter it stands for.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use cellkeep_sandbox::Policy;

use super::{REMEDY, is_program};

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
    let answer = question(shim, policy)
        .map_err(|why| format!("did not answer as Python does ({why}); {REMEDY}"))?;
    answers.insert(shim.into(), answer.clone());
    Ok(answer)
}

fn question(shim: &Path, policy: &Policy) -> Result<PathBuf, String> {
    let mut command = Command::new(shim);
    command
        .args(["-I", "-S", "-c", QUESTION])
        // Shims take their settings from the current folder and those above it.
        .current_dir("/")
        .env_remove("PYENV_DIR");
    let answer = PathBuf::from(cellkeep_sandbox::ask(command, policy, PATIENCE)?);
    Some(answer)
        .filter(|path| path.is_absolute())
        .ok_or("it named no interpreter".into())
}
