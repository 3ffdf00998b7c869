//! Which changes a sync takes: those that were chosen, less what is held or rejected.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use cellkeep_sandbox::paths::Route;

use super::ledger::Seen;
use super::survey::Row;
use super::tree::{Content, SET_ID};
use crate::{Error, Result};

/// What git runs or takes commands from, anywhere in a `.git` but among its refs.
const GIT_CONTROLS: [&str; 5] = [
    "hooks",
    "config",
    "config.worktree",
    "commondir",
    "git-rebase-todo",
];
/// A branch may be named `config`.
const KINDS_OF_REF: [&str; 3] = ["heads", "tags", "remotes"];
/// What hook managers, editors, agents and shells run when they come across it.
const RUN_UNASKED: [&str; 18] = [
    ".githooks",
    ".husky",
    ".pre-commit-config.yaml",
    ".gitconfig",
    ".vscode",
    ".idea",
    ".claude",
    ".codex",
    ".cursor",
    ".gemini",
    ".mcp.json",
    ".envrc",
    ".profile",
    ".bash_profile",
    ".bashrc",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];
/// Packages ship such files by accident, and nobody opens a project there.
const PACKAGES: [&str; 2] = ["node_modules", "site-packages"];

/// The paths that a caller named, as [`spell`] gives them. `None` stands for all.
pub(super) struct Chosen(Option<BTreeSet<PathBuf>>);

impl Chosen {
    pub fn new(paths: Option<&[String]>, workspace: &Path, rows: &[Row]) -> Result<Self> {
        let Some(paths) = paths else {
            return Ok(Self(None));
        };
        let known: BTreeSet<PathBuf> = rows.iter().map(|row| spell(&row.path).into()).collect();
        let find = |given: &String| {
            let path = Path::new(given);
            let steps = path.strip_prefix(workspace).unwrap_or(path).components();
            let path: PathBuf = steps.filter(|it| *it != Component::CurDir).collect();
            match known.contains(&path) || (path.as_os_str().is_empty() && !given.is_empty()) {
                true => Ok(path),
                false => Err(Error::invalid(format!(
                    "The workspace has no {:?}, so nothing was done. Give paths as the list of \
                     changes has them.",
                    crate::clip(given, 300, 0)
                ))),
            }
        };
        Ok(Self(Some(paths.iter().map(find).collect::<Result<_>>()?)))
    }

    pub fn covers(&self, row: &Row) -> bool {
        self.0.is_none() || self.names(row, |_| true)
    }

    /// Naming a folder releases what is held in it only if all of that folder is, as `.git/hooks`.
    pub fn holds_back(&self, row: &Row) -> bool {
        let is_content = |seen: Seen| seen.kind().is_some() && !seen.is_folder();
        let own = PathBuf::from(spell(&row.path));
        (is_content(row.ours) || is_content(row.host))
            && (runs_unasked(&own) || own.file_name().is_some_and(|it| is_one_of(it, &[".git"])))
            && !self.names(row, |named| named == own || runs_unasked(named))
    }

    fn names(&self, row: &Row, counts: impl Fn(&Path) -> bool) -> bool {
        let own = PathBuf::from(spell(&row.path));
        let is_named = |path: &Path| self.0.as_ref().is_some_and(|all| all.contains(path));
        own.ancestors().any(|path| is_named(path) && counts(path))
    }
}

fn runs_unasked(path: &Path) -> bool {
    let before = |stops: &'static [&str]| move |name: &&OsStr| !is_one_of(name, stops);
    let in_git: Vec<_> = path.iter().skip_while(before(&[".git"])).collect();
    let begins_refs = |pair: &[&OsStr]| pair[0] == "refs" && is_one_of(pair[1], &KINDS_OF_REF);
    let end = in_git.windows(2).position(begins_refs);
    let mut in_git = in_git.iter().take(end.unwrap_or(usize::MAX));
    let mut in_project = path.iter().take_while(before(&PACKAGES));
    let is_sample = path.extension().is_some_and(|it| it == "sample");
    (!is_sample && in_git.any(|name| is_one_of(name, &GIT_CONTROLS)))
        || in_project.any(|name| is_one_of(name, &RUN_UNASKED))
}

/// The host's file system may ignore case.
fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|it| name.eq_ignore_ascii_case(it))
}

/// Why this is never applied. It judges `content`, which a cell can no longer swap.
pub(super) fn rejection(row: &Row, content: &Content, workspace: &Path) -> Option<&'static str> {
    match content {
        _ if row.ours.is_special() => Some("it is a device, a FIFO or a socket"),
        Content::File(_, found) if found.st_mode & SET_ID != 0 => {
            Some("it is set-user-ID or set-group-ID")
        }
        Content::Link(target, _) if !stays_inside(&row.path, target, workspace) => {
            Some("it is a link that may lead out of the workspace")
        }
        _ => None,
    }
}

/// A `..` after a name is refused, since a later link of that name could change where it leads.
fn stays_inside(link: &Path, target: &Path, workspace: &Path) -> bool {
    let mut start = workspace.join(link);
    start.pop();
    let mut steps = target.components().peekable();
    while let Some(step) =
        steps.next_if(|it| matches!(it, Component::ParentDir | Component::CurDir))
    {
        if step == Component::ParentDir && !(start.pop() && start.starts_with(workspace)) {
            return false;
        }
    }
    let end = start.join(steps.collect::<PathBuf>());
    let is_inside = |path: &Path| path.starts_with(workspace);
    !end.components().any(|step| step == Component::ParentDir)
        && is_inside(&end)
        && Route::follow(&end).is_ok_and(|route| is_inside(&route.real))
}

/// A path as callers see and give it. A byte that is not UTF-8 is written as `\xff`.
pub(super) fn spell(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}
