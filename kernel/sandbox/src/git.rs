//! Gives a confined kernel, whose home is its temporary folder, the user's name for commits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::{Files, Policy, Warrant, may_run_unconfined, question};

const PROGRAMS: [&str; 2] = ["/usr/bin/git", "/usr/local/bin/git"];
/// A cell can put a FIFO where git looks for the repository.
const PATIENCE: Duration = Duration::from_secs(2);
const CONFIG: &str = "local://.gitconfig";
const REMEMBERED_WORKSPACES: usize = 256;

/// Writes the session's own `~/.gitconfig`, unless it has one. It may block briefly.
///
/// The rest of the user's file stays out of reach, since it often holds tokens.
pub fn pass_on_git_identity(policy: &Policy) {
    static KNOWN: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());
    if !policy.level.confines() {
        return;
    }
    // The identity can depend on where the repository lies.
    let is_private = policy.workspace.starts_with(&policy.scratch);
    let folder = if is_private {
        Path::new("/")
    } else {
        &policy.workspace
    };
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let remembered = known().get(folder).cloned();
    let config = remembered.unwrap_or_else(|| {
        let (config, mut known) = (identity_in(folder).unwrap_or_default(), known());
        if known.len() == REMEMBERED_WORKSPACES {
            known.clear();
        }
        known.insert(folder.into(), config.clone());
        config
    });
    let files = Files::new(policy);
    if !config.is_empty() && files.symlink_metadata(CONFIG).is_err() {
        let _ = files.write(CONFIG, config.as_bytes());
    }
}

/// The `user` section of a config file.
fn identity_in(folder: &Path) -> Option<String> {
    let may_run =
        |path: &&Path| path.exists() && may_run_unconfined(path, Warrant::Named, &[]).is_ok();
    let mut git = Command::new(PROGRAMS.map(Path::new).into_iter().find(may_run)?);
    git.args(["config", "--global", "--includes", "--null", "--get-regexp"]);
    git.arg(r"^user\.(name|email)$").current_dir(folder);
    let asked = question::prepare(&mut git).spawn().ok()?;
    let entries = question::answer(asked, PATIENCE).ok()?;
    let lines = entries.split('\0').filter_map(|entry| {
        let (key, value) = entry.strip_prefix("user.")?.split_once('\n')?;
        let value = value
            .replace('\\', r"\\")
            .replace('"', r#"\""#)
            .replace('\n', r"\n");
        Some(format!("\t{key} = \"{value}\"\n"))
    });
    Some(format!("[user]\n{}", lines.collect::<String>()))
}
