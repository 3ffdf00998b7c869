//! Carries changes between the two sides: cells' to the host, and the host's to cells.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::Stage;
use super::folder::{CONFLICTS, FILES};
use super::ledger::{Base, Seen};
use super::reports::{Synced, Unapplied};
use super::rules::{Chosen, rejection, spell};
use super::survey::{Row, Survey};
use super::tree::{Content, Flush, Tree, is_in_the_way};
use crate::folders::make_private;
use crate::limits::{COPIED_BYTES, COPIED_ENTRIES};

/// Beyond this many files, one flush of the whole file system is quicker than one for each.
const FLUSHED_SINGLY: usize = 256;

/// Why a change did not reach the host.
enum Miss {
    /// A cell has changed it again since the survey.
    Overtaken,
    Rejected(String),
    Conflict(&'static str),
}

/// One transfer, in either direction.
struct Carrier<'a> {
    to: &'a Tree,
    flush: Flush,
    /// Folders whose modes would have kept their entries out.
    shut: Vec<(usize, Content)>,
}

impl Stage {
    pub(super) fn send(&self, survey: &mut Survey, chosen: &Chosen) -> Synced {
        let (changed, listed) = self.changed(survey);
        let (mut synced, mut due) = (Synced::default(), BTreeSet::new());
        let rejected = |row: &Row, reason| unapplied(row, reason, None);
        for &index in &changed {
            let row = &survey.rows[index];
            if !chosen.covers(row) || (row.ours.is_folder() && !listed.contains(&index)) {
                continue;
            }
            match self.outgoing(row) {
                Err(Miss::Rejected(reason)) => synced.rejected.push(rejected(row, reason)),
                _ if chosen.holds_back(row) => synced.held.push(spell(&row.path)),
                _ => {
                    let is_needed = |above: &usize| {
                        let folder = &survey.rows[*above];
                        changed.contains(above)
                            && folder.ours.is_folder()
                            && !chosen.holds_back(folder)
                    };
                    due.extend(survey.above(index).filter(is_needed).chain([index]));
                }
            }
        }

        let (mut carrier, mut shelf) = (Carrier::new(&self.host, due.len()), None);
        if self.is_live && carrier.flush == Flush::Together {
            let _ = self.files.flush();
        }
        for index in in_order(&due, |index| survey.rows[index].ours) {
            let sent = self.send_one(&mut carrier, index, &survey.rows[index]);
            let is_waited_for = survey.rows[index].host.is_folder()
                && sent.is_err()
                && survey.beneath(index).any(Row::is_touched);
            let row = &mut survey.rows[index];
            match sent {
                Ok(host) => {
                    row.base = Base::new(row.ours, host);
                    row.base.was_sent = true;
                    let list = match row.ours {
                        Seen::Absent => &mut synced.deleted,
                        _ => &mut synced.written,
                    };
                    list.extend(listed.contains(&index).then(|| spell(&row.path)));
                }
                Err(Miss::Overtaken) => {}
                Err(Miss::Rejected(reason)) => synced.rejected.push(rejected(row, reason)),
                // A deleted folder stays for as long as anything in it does.
                Err(Miss::Conflict(_)) if row.ours == Seen::Absent && is_waited_for => {}
                Err(Miss::Conflict(_)) if row.ours == Seen::Absent && row.host.is_folder() => {
                    row.give_up()
                }
                Err(Miss::Conflict(_)) if is_waited_for && !row.ours.is_folder() => {
                    let reason = "the folder in its place holds changes that were not applied";
                    synced.rejected.push(rejected(row, reason.into()));
                }
                Err(Miss::Conflict(reason)) => {
                    let saved = self.set_aside(row, &mut shelf);
                    synced.conflicts.push(unapplied(row, reason.into(), saved));
                }
            }
        }
        let flushed = carrier.finish(survey, |base| &mut base.host);
        synced.rejected.extend(flushed.err().map(|error| Unapplied {
            path: ".".into(),
            reason: format!("what was written may not have reached the disk: {error}"),
            saved: None,
        }));
        synced.deleted.reverse();
        for list in [&mut synced.rejected, &mut synced.conflicts] {
            list.sort_by(|one, other| one.path.cmp(&other.path));
        }
        synced
    }

    fn outgoing(&self, row: &Row) -> Result<Content, Miss> {
        if let Some(fault) = &row.fault {
            return Err(Miss::Rejected(fault.clone()));
        }
        let content =
            (self.files.read(&row.path, row.ours)).map_err(|error| match error.kind() {
                ErrorKind::NotFound if self.is_live => Miss::Overtaken,
                _ => Miss::Rejected(format!("it cannot be read: {error}")),
            })?;
        match rejection(row, &content, &self.about.workspace) {
            Some(reason) => Err(Miss::Rejected(reason.into())),
            None => Ok(content),
        }
    }

    fn send_one(&self, carrier: &mut Carrier, index: usize, row: &Row) -> Result<Seen, Miss> {
        let content = self.outgoing(row)?;
        if row.has_host_changed() {
            return Err(Miss::Conflict(match (row.base.host, row.host) {
                (_, Seen::Absent) => "the host deleted it",
                _ if row.ours == Seen::Absent => "a cell deleted it, but the host changed it",
                (Seen::Absent, _) => "the host made it too",
                _ => "the host changed it too",
            }));
        }
        if let (Content::File(file, _), true, Flush::Each) = (&content, self.is_live, carrier.flush)
        {
            // Only a clean page moves the file's time when it is written through a mapping.
            let _ = file.sync_data();
        }
        (carrier.put(index, row, content, row.host)).map_err(|error| match is_in_the_way(&error) {
            true => Miss::Conflict("the host has something else in its way"),
            false => Miss::Rejected(format!("it cannot be written: {error}")),
        })
    }

    /// Saves the cell's side of a conflict, and gives way to the host's. If there is no room for a
    /// copy, it stays a change, and is named where it is.
    fn set_aside(&self, row: &mut Row, shelf: &mut Option<PathBuf>) -> Option<PathBuf> {
        if row.ours == Seen::Absent || row.ours.is_folder() {
            row.give_up();
            return None;
        }
        let shelf = shelf.get_or_insert_with(|| {
            let all = self.folder.path.join(CONFLICTS);
            let mut numbered = (1..u32::MAX).map(|number| all.join(number.to_string()));
            numbered.find(|it| !it.exists()).unwrap_or_default()
        });
        let save = || {
            make_private(shelf).map_err(io::Error::other)?;
            let tree = Tree::open(shelf, &self.folder.passing_name())?;
            let content = self.files.read(&row.path, row.ours)?;
            tree.put(&row.path, &content, Seen::Absent, Flush::Each)
        };
        let place = match save() {
            Ok(_) => {
                row.give_up();
                shelf.clone()
            }
            Err(_) => self.folder.path.join(FILES),
        };
        // An answer must be JSON, so a name that is not UTF-8 is spelled here too.
        Some(spell(&place.join(&row.path)).into())
    }

    /// Gives cells the host's version of whatever they have not changed. After an error, the rest
    /// has been tried too.
    pub(super) fn receive(&self, survey: &mut Survey) -> io::Result<()> {
        let mut due = BTreeSet::new();
        for index in 0..survey.rows.len() {
            let row = &mut survey.rows[index];
            if row.ours == Seen::Through {
                row.base = Base::new(Seen::Through, row.host);
            } else if !row.is_touched() && row.has_host_changed() {
                let is_missing = |above: &usize| {
                    let folder = &survey.rows[*above];
                    folder.ours == Seen::Absent && survey.rows[index].host != Seen::Absent
                };
                due.extend(survey.above(index).filter(is_missing).chain([index]));
            }
        }
        let sizes = due
            .iter()
            .filter_map(|index| survey.rows[*index].host.stamp());
        let bytes = sizes.fold(0, |sum, stamp| stamp.size.saturating_add(sum));
        if !self.about.is_layer && (due.len() > COPIED_ENTRIES || bytes > COPIED_BYTES) {
            let why = format!(
                "without an overlay, as under the basic sandbox, it has to be copied, and it holds \
                 over {} GiB or {COPIED_ENTRIES} files and folders",
                COPIED_BYTES >> 30
            );
            return Err(io::Error::new(ErrorKind::FileTooLarge, why));
        }

        let (mut carrier, mut outcome) = (Carrier::new(&self.files, due.len()), Ok(()));
        for index in in_order(&due, |index| survey.rows[index].host) {
            let row = &mut survey.rows[index];
            let content = self.host.read(&row.path, row.host);
            match content.and_then(|content| carrier.put(index, row, content, row.ours)) {
                Ok(ours) => row.base = Base::new(ours, row.host),
                Err(error)
                    if is_in_the_way(&error) || error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) => outcome = Err(error),
            }
        }
        carrier.finish(survey, |base| &mut base.ours).and(outcome)
    }
}

impl<'a> Carrier<'a> {
    fn new(to: &'a Tree, count: usize) -> Self {
        let flush = match count > FLUSHED_SINGLY {
            true => Flush::Together,
            false => Flush::Each,
        };
        let shut = Vec::new();
        Self { to, flush, shut }
    }

    fn put(&mut self, index: usize, row: &Row, content: Content, was: Seen) -> io::Result<Seen> {
        let put = |content: &Content| self.to.put(&row.path, content, was, self.flush);
        match content {
            Content::Folder(mut like) if like.st_mode & 0o700 != 0o700 => {
                like.st_mode |= 0o700;
                let made = put(&Content::Folder(like))?;
                self.shut.push((index, content));
                Ok(made)
            }
            content => put(&content),
        }
    }

    fn finish(self, survey: &mut Survey, side: impl Fn(&mut Base) -> &mut Seen) -> io::Result<()> {
        for (index, content) in self.shut.iter().rev() {
            let row = &mut survey.rows[*index];
            let seen = side(&mut row.base);
            *seen = (self.to.put(&row.path, content, *seen, self.flush)).unwrap_or(*seen);
        }
        match self.flush {
            Flush::Together => self.to.flush(),
            Flush::Each => Ok(()),
        }
    }
}

/// Removals come first, from the inside out. Then each folder comes before its entries.
fn in_order(due: &BTreeSet<usize>, source: impl Fn(usize) -> Seen) -> Vec<usize> {
    let is_removal = |index: &usize| source(*index) == Seen::Absent;
    let (mut order, rest): (Vec<_>, Vec<_>) = due.iter().copied().partition(is_removal);
    order.reverse();
    order.extend(rest);
    order
}

fn unapplied(row: &Row, reason: String, saved: Option<PathBuf>) -> Unapplied {
    let path = spell(&row.path);
    Unapplied {
        path,
        reason,
        saved,
    }
}
