//! Every path that a confined cell could ever write: in any session, open or closed, of this
//! process or of another that shares one of its state folders.
//!
//! What one session plants must not be trusted by the next. So the paths are kept in the state
//! folder, each as a JSON string on a line of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::ops::Bound;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::system::SHARED_MEMORY;
use crate::{Policy, SandboxError};

const FOLDER: &str = "once-writable";
const FILE: &str = "paths";
const MOST_PATHS: usize = 1024;

type Warn = fn(&str);

struct Known {
    roots: Roots,
    state_dirs: BTreeMap<PathBuf, Warn>,
}

fn known() -> MutexGuard<'static, Known> {
    static KNOWN: Mutex<Known> = Mutex::new(Known {
        roots: Roots(BTreeSet::new()),
        state_dirs: BTreeMap::new(),
    });
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From here on, this process heeds the record in `state_dir`, and adds to it the grants of each
/// policy that hides that folder. `warn` is told when the record cannot be written.
pub fn keep_in(state_dir: &Path, warn: Warn) {
    known().state_dirs.insert(state_dir.into(), warn);
}

/// Whether a cell could have written `real` itself, as of the last policy that was checked.
pub fn covers(real: &Path) -> bool {
    real.starts_with(SHARED_MEMORY) || known().roots.covers(real)
}

/// Whether a cell could have written `real` or anything beneath it.
pub(crate) fn touches(real: &Path) -> bool {
    covers(real) || Path::new(SHARED_MEMORY).starts_with(real) || known().roots.any_beneath(real)
}

/// Learns what other processes have recorded.
pub(crate) fn refresh() -> Result<(), SandboxError> {
    record(&[], &[])
}

pub(crate) fn record_grants(policy: &Policy) -> Result<(), SandboxError> {
    // A private folder lies in a hidden one, where no program is accepted anyway.
    let grants = policy.writable().filter(|path| !policy.is_private(path));
    record(&grants.cloned().collect::<Vec<_>>(), &policy.hidden)
}

fn record(grants: &[PathBuf], hidden: &[PathBuf]) -> Result<(), SandboxError> {
    let state_dirs = {
        let mut known = known();
        known.roots.extend(grants.iter().cloned());
        known.state_dirs.clone()
    };
    for (state_dir, warn) in state_dirs {
        let folder = state_dir.join(FOLDER);
        let file = folder.join(FILE);
        let stored = read(&file).map_err(|error| {
            SandboxError(format!(
                "the record of what cells could write, {}, is unreadable: {error}; mend it, or \
                 remove it to trust those paths again",
                file.display()
            ))
        })?;
        let is_news = !grants.iter().all(|grant| stored.covers(grant));
        // A full disk must not keep cells from running. The next kernel's start tries again.
        if is_news
            && (state_dir.canonicalize()).is_ok_and(|real| hidden.contains(&real))
            && let Err(error) = append(&folder, grants)
        {
            warn(&format!(
                "cannot write {}, so a later run may trust what this session's cells leave: {error}",
                file.display()
            ));
        }
        known().roots.extend(stored.0);
    }
    Ok(())
}

fn read(file: &Path) -> io::Result<Roots> {
    let bytes = match fs::read(file) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Vec::new()
        }
        read => read?,
    };
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let lines = serde_json::Deserializer::from_slice(text).into_iter();
    let paths: BTreeSet<PathBuf> = lines.collect::<Result<_, _>>()?;
    match paths.iter().find(|path| path.is_relative()) {
        Some(path) => Err(io::Error::other(format!("{path:?} is not absolute"))),
        None => Ok(Roots(paths)),
    }
}

fn append(folder: &Path, grants: &[PathBuf]) -> io::Result<()> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(folder)?;
    let lock = File::open(folder)?;
    lock.lock()?;
    let (file, draft) = (folder.join(FILE), folder.join("draft"));
    let mut roots = read(&file)?;
    roots.extend(grants.iter().cloned());
    let mut lines = String::new();
    for root in &roots.0 {
        lines += &(serde_json::to_string(root)? + "\n");
    }
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    let mut written = options.open(&draft)?;
    written.write_all(lines.as_bytes())?;
    written.sync_data()?;
    fs::rename(draft, file)?;
    lock.sync_all()?;
    // A child that another thread is forking would otherwise hold the lock too.
    lock.unlock()
}

#[derive(Debug, Default)]
struct Roots(BTreeSet<PathBuf>);

impl Roots {
    fn covers(&self, real: &Path) -> bool {
        real.ancestors().any(|folder| self.0.contains(folder))
    }

    fn any_beneath(&self, real: &Path) -> bool {
        // Paths sort by component, so what lies beneath a folder follows it directly.
        let from_here = (Bound::Included(real), Bound::Unbounded);
        let next = self.0.range::<Path, _>(from_here).next();
        next.is_some_and(|root| root.starts_with(real))
    }

    /// Past the bound, what no longer exists is forgotten. Then the deepest paths give way to their
    /// folders, which distrusts more and never less.
    fn extend(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.0.extend(paths);
        if self.0.len() > MOST_PATHS {
            self.0
                .retain(|root| !matches!(root.try_exists(), Ok(false)));
        }
        while self.0.len() > MOST_PATHS {
            let deepest = self.0.iter().max_by_key(|root| root.iter().count());
            let folder = deepest.and_then(|root| root.parent());
            let folder = folder.unwrap_or(Path::new("/")).to_owned();
            self.0.retain(|root| !root.starts_with(&folder));
            self.0.insert(folder);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_record_forgets_only_what_is_gone() {
        let top = tempfile::tempdir().unwrap();
        let [record, project, gone] = ["record", "project", "gone"].map(|it| top.path().join(it));
        let runs: Vec<_> = (0..MOST_PATHS)
            .map(|number| top.path().join(format!("runs/{number}")))
            .collect();
        for folder in runs.iter().chain([&project]) {
            fs::create_dir_all(folder).unwrap();
        }

        append(&record, &[project.clone(), gone.clone()]).unwrap();
        assert!(read(&record.join(FILE)).unwrap().covers(&gone));
        append(&record, &runs).unwrap();

        let stored = read(&record.join(FILE)).unwrap();
        assert_eq!(stored.0, [project, top.path().join("runs")].into());
    }

    #[test]
    fn writers_that_race_lose_nothing() {
        let record = tempfile::tempdir().unwrap();
        let grants: BTreeSet<PathBuf> = (0..8).map(|n| format!("/a \"{n}\"\n").into()).collect();
        std::thread::scope(|scope| {
            for grant in &grants {
                scope.spawn(|| append(record.path(), std::slice::from_ref(grant)).unwrap());
            }
        });
        assert_eq!(read(&record.path().join(FILE)).unwrap().0, grants);
    }
}
