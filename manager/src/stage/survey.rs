//! Walks a stage's files and the host's side by side. It reads an overlay and a private copy alike:
//! the copy is a layer that covers everything.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::{ClockId, clock_getres};

use super::ledger::{Base, Ledger, Seen};
use super::tree::{Listing, Tree};
use crate::limits::STAGED_ENTRIES;

/// One path, on both sides.
pub(super) struct Row {
    pub path: PathBuf,
    pub ours: Seen,
    pub host: Seen,
    pub base: Base,
    /// Why it is unknown what cells did in this folder.
    pub fault: Option<String>,
}

pub(super) struct Survey {
    /// By path, so what lies in a folder comes straight after it.
    pub rows: Vec<Row>,
    /// The folders that could not be listed.
    unlisted: Vec<PathBuf>,
}

struct Folder {
    /// `None` for the top.
    row: Option<usize>,
    /// Whether the host's entries are hidden from cells.
    is_covered: bool,
}

impl Row {
    /// Whether a cell has done anything to it since the sides last agreed.
    pub fn is_touched(&self) -> bool {
        let before = match self.base.ours {
            Seen::Through => self.base.host,
            own => own,
        };
        self.fault.is_some() || (self.ours != Seen::Through && self.ours != before)
    }

    pub fn has_host_changed(&self) -> bool {
        self.host != self.base.host
    }

    /// From now on it is no change, and cells get the host's in its place.
    pub fn give_up(&mut self) {
        self.base = Base::new(self.ours, Seen::Unknown);
    }
}

impl Survey {
    pub fn take(files: &Tree, host: &Tree, is_layer: bool, ledger: &Ledger) -> io::Result<Self> {
        let (mut rows, mut unlisted) = (Vec::<Row>::new(), Vec::new());
        let mut ahead = vec![Folder {
            row: None,
            is_covered: !is_layer,
        }];
        while let Some(folder) = ahead.pop() {
            let row = folder.row.map(|index| &rows[index]);
            let path = row.map(|row| row.path.clone()).unwrap_or_default();
            let list = |tree: &Tree, side: Option<Seen>| match side.is_none_or(Seen::is_folder) {
                true => tree.list(&path, STAGED_ENTRIES),
                false => Ok(Listing::default()),
            };
            let ours = list(files, row.map(|it| it.ours));
            let is_empty = (ours.as_ref()).is_ok_and(|it| it.entries.is_empty());
            let (ours, theirs) = match (ours, list(host, row.map(|it| it.host)), folder.row) {
                (Ok(ours), Ok(theirs), _) => (ours, theirs),
                (Err(error), _, None) | (_, Err(error), None) => return Err(error),
                (Err(error), _, Some(index)) | (_, Err(error), Some(index)) => {
                    rows[index].fault =
                        (!is_empty).then(|| format!("it cannot be listed: {error}"));
                    unlisted.push(path);
                    continue;
                }
            };
            let is_covered = folder.is_covered || ours.is_opaque;
            for (name, (own, host)) in pair(ours, theirs) {
                let path = path.join(name);
                let known = ledger.0.get(&path).copied();
                let mut base = known.unwrap_or_default();
                let ours = match own {
                    _ if is_layer && own.is_whiteout() => {
                        if known.is_none() {
                            base.ours = Seen::Unknown;
                        }
                        Seen::Absent
                    }
                    // An overlay leaves no mark where it has not noticed that a sync gave the host the file.
                    Seen::Absent if !is_covered && base.ours.stamp().is_none() => Seen::Through,
                    own => own,
                };
                if ours.is_folder() || host.is_folder() {
                    ahead.push(Folder {
                        row: Some(rows.len()),
                        is_covered: is_covered || !(ours.is_folder() || ours == Seen::Through),
                    });
                }
                rows.push(Row {
                    path,
                    ours,
                    host,
                    base,
                    fault: None,
                });
            }
            if rows.len() > STAGED_ENTRIES {
                let why = format!("it has over {STAGED_ENTRIES} files and folders");
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
            }
        }
        rows.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        // File times move in ticks. After this one, no write can leave a stamp as it was found.
        let tick = clock_getres(ClockId::RealtimeCoarse);
        std::thread::sleep(Duration::from_nanos(tick.tv_nsec as u64));
        Ok(Self { rows, unlisted })
    }

    pub fn find(&self, path: &Path) -> Option<usize> {
        let found = (self.rows).binary_search_by(|row| row.path.as_path().cmp(path));
        found.ok()
    }

    /// The rows of the folders that one lies in.
    pub fn above(&self, index: usize) -> impl Iterator<Item = usize> {
        (self.rows[index].path.ancestors().skip(1)).filter_map(|path| self.find(path))
    }

    pub fn beneath(&self, index: usize) -> impl Iterator<Item = &Row> {
        let top = &self.rows[index].path;
        (self.rows[index + 1..].iter()).take_while(move |row| row.path.starts_with(top))
    }

    /// The ledger with its rows' bases. What lies in a folder that it could not list stays as it was.
    pub fn into_ledger(self, earlier: &Ledger) -> Ledger {
        let mut entries: BTreeMap<_, _> = (self.rows.into_iter())
            .map(|row| (row.path, row.base))
            .collect();
        for top in &self.unlisted {
            let inside = earlier.0.range(top.clone()..).skip_while(|it| it.0 == top);
            let inside = inside.take_while(|it| it.0.starts_with(top));
            entries.extend(inside.map(|(path, base)| (path.clone(), *base)));
        }
        Ledger(entries)
    }
}

fn pair(ours: Listing, theirs: Listing) -> BTreeMap<OsString, (Seen, Seen)> {
    let mut both = BTreeMap::<_, (Seen, Seen)>::new();
    for (name, stamp) in ours.entries {
        both.entry(name).or_default().0 = Seen::Is(stamp);
    }
    for (name, stamp) in theirs.entries {
        both.entry(name).or_default().1 = Seen::Is(stamp);
    }
    both
}
