//! The `persist` setting: each kernel is saved in the background, to a file of its own, and loaded
//! when its session opens again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cellkeep_kernel::{Kernel, Language};
use futures::future::{join, join_all};
use rustix::fs::{AtFlags, unlinkat};
use time::OffsetDateTime;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::clause;
use super::load::Save;
use super::places::{Handover, Target, failed};
use crate::cell::{Host, Reservation};
use crate::session::SessionCore;
use crate::session::save_state::{Change, can_be_saved};
use crate::{Result, SkippedVariable, folders, wording};

/// From a change to its save, at least.
const DELAY: Duration = Duration::from_secs(1);
/// After a save, it rests this many times as long.
const REST: u32 = 4;
/// How long a session that is closing waits for its last save.
const LAST_SAVE: Duration = Duration::from_secs(25);
const NAMED_LOSSES: usize = 10;

impl SessionCore {
    /// Starts to load and to save. `earlier` tells when this name's last sessions have closed.
    pub(crate) fn persist(self: &Arc<Self>, earlier: Vec<CancellationToken>) {
        if !self.settings.persist {
            return;
        }
        let path = self.services.persisted.folder_of(&self.name);
        // One that is still closing may yet write any file, unless it was closed for good.
        let may_come = !earlier.is_empty() && path.exists();
        let made = folders::make_private(&path);
        let held = made.and_then(|()| File::open(&path).map_err(|error| failed("save", &error)));
        let folder = match held {
            Ok(held) => Folder { path, held },
            Err(error) => return tracing::warn!(session = ?self.name, "cannot persist: {error}"),
        };
        let languages = self.services.languages().filter(|it| can_be_saved(*it));
        let (inherited, empty): (Vec<_>, Vec<_>) =
            languages.partition(|it| self.kernel_slot(*it).is_taken());
        // A fork is saved even if no cell ever runs in it.
        inherited.into_iter().for_each(|it| self.note_change(it));
        let expected = empty
            .into_iter()
            .filter(|it| may_come || folder.file_of(*it).exists());
        let reservations: Vec<_> =
            (expected.map(|it| (it, self.kernel_slot(it).reserve()))).collect();
        let session = self.clone();
        let task = async move {
            let resuming = session.closing.run_until_cancelled(async {
                join_all(earlier.iter().map(CancellationToken::cancelled)).await;
                folder.remove_unfinished();
                let resume =
                    |(language, reservation)| session.resume(&folder, language, reservation);
                join_all(reservations.into_iter().map(resume)).await;
            });
            let time_is_up = async {
                session.closing.cancelled().await;
                let has_idled_out = session.saves.changes.has_idled_out.load(Ordering::Relaxed);
                if (has_idled_out || session.services.store.is_some()) && !folder.is_forgotten() {
                    sleep(LAST_SAVE).await;
                    tracing::warn!(session = ?session.name, "gave up the last save");
                }
            };
            tokio::select! {
                biased;
                () = time_is_up => {}
                _ = join(resuming, session.keep_saved(&folder, &earlier)) => {}
            }
        };
        self.drivers.spawn_on(task, &self.services.runtime);
    }

    /// Returns after the last save. A private manager makes no other, since it has no restart.
    async fn keep_saved(self: &Arc<Self>, folder: &Folder, earlier: &[CancellationToken]) {
        join_all(earlier.iter().map(CancellationToken::cancelled)).await;
        let mut delay = DELAY;
        while self.services.store.is_some() {
            let is_due = self.closing.run_until_cancelled(async {
                self.saves.changes.noted.notified().await;
                sleep(delay).await;
            });
            if is_due.await.is_none() {
                break;
            }
            let began = Instant::now();
            self.save_changes(folder).await;
            delay = DELAY.max(REST * began.elapsed());
        }
        self.closing.cancelled().await;
        for record in self.records(0) {
            record.reach(|stage| stage.done).await;
        }
        self.save_changes(folder).await;
    }

    async fn save_changes(self: &Arc<Self>, folder: &Folder) {
        let unsaved = &self.saves.changes.unsaved;
        let languages = std::mem::take(&mut *unsaved.lock());
        // Side by side, so that a slow kernel does not use up the time for the others' last saves.
        let saving = languages.into_iter().map(async |(language, change)| {
            let Some(copying) = self.kernel_slot(language).copy_aside() else {
                if change == Change::GivenUp {
                    let _ = unlinkat(&folder.held, language.as_str(), AtFlags::empty());
                }
                return Ok(());
            };
            let target = Target::in_folder(&folder.held, language.as_str());
            let saved = self.write_save(vec![(language, copying)], |_| target, Handover::Copy);
            let leave_unsaved = |_: &_| _ = unsaved.lock().entry(language).or_insert(change);
            saved.await.map(drop).inspect_err(leave_unsaved)
        });
        for error in join_all(saving).await.into_iter().filter_map(Result::err) {
            tracing::warn!(session = ?self.name, "cannot persist: {:?}", error.message);
        }
    }

    async fn resume(
        self: &Arc<Self>,
        folder: &Folder,
        language: Language,
        reservation: Reservation,
    ) {
        let path = folder.file_of(language);
        if !path.exists() {
            return reservation.fulfil();
        }
        let Some(loaded) = reservation
            .unless_reset(self.load_own(language, &path))
            .await
        else {
            return;
        };
        let (kernel, mut told, is_whole) = match loaded {
            Ok((kernel, save, unloaded)) => {
                let (time, is_whole) = (utc(save.index.saved_at_ms), unloaded.is_empty());
                let missing = listed(&[save.skipped(), unloaded].concat());
                let told = format!(
                    "Its variables were loaded from a save of {time}, and are as they were then.{missing}"
                );
                (Some(kernel), told, is_whole)
            }
            Err(why) => (
                None,
                format!("Its variables are gone, since its save did not load: {why}."),
                false,
            ),
        };
        // The next save would overwrite what a user may still get back, as by installing a package.
        let kept = path.with_added_extension("unloaded");
        if !is_whole {
            let _ = fs::remove_file(&kept);
            if fs::hard_link(&path, &kept).is_ok() {
                told += &format!(" That save is kept as {kept:?}.");
            }
        }
        self.kernel_slot(language)
            .fill(reservation, kernel, |loss| {
                let cause = loss.as_deref().and_then(wording::cause_of_loss);
                Some(cause.map_or(told.clone(), |cause| format!("{cause}. {told}")))
            });
    }

    async fn load_own(
        self: &Arc<Self>,
        language: Language,
        path: &Path,
    ) -> Result<(Box<dyn Kernel>, Save, Vec<SkippedVariable>), String> {
        let path = path.to_owned();
        let checked = self.on_disk(move |_| {
            let file = File::open(&path).map_err(|error| failed("read the save", &error))?;
            Save::check(&path, file, None)
        });
        let save = checked.await.map_err(clause)?;
        if save.index.was_confined && !self.is_confined() {
            return Err("a sandboxed cell wrote it, and this session has no sandbox".into());
        }
        let part = save.index.parts.first().ok_or("it is empty")?;
        let (kernel, unloaded) = self.load_part(language, &save, part).await?;
        Ok((kernel, save, unloaded))
    }
}

/// One session's saves.
struct Folder {
    path: PathBuf,
    /// Once the session is closed for good, the path may be a later session's.
    held: File,
}

impl Folder {
    fn file_of(&self, language: Language) -> PathBuf {
        self.path.join(language.as_str())
    }

    fn is_forgotten(&self) -> bool {
        let inode = |found: io::Result<fs::Metadata>| found.ok().map(|it| it.ino());
        inode(self.path.metadata()) != inode(self.held.metadata())
    }

    /// A daemon that died may have left some.
    fn remove_unfinished(&self) {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        for entry in entries.filter(|it| it.file_name().as_encoded_bytes().starts_with(b".")) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn utc(milliseconds: u64) -> String {
    let time = OffsetDateTime::from_unix_timestamp((milliseconds / 1000) as i64);
    let time = time.unwrap_or(OffsetDateTime::UNIX_EPOCH);
    let (hour, minute, second) = time.to_hms();
    format!("{} {hour:02}:{minute:02}:{second:02} UTC", time.date())
}

/// Names and reasons are quoted, since a cell may have chosen them.
fn listed(missing: &[SkippedVariable]) -> String {
    let short = |text, most| wording::one_line(text, most);
    let named = missing.iter().take(NAMED_LOSSES);
    let mut named: Vec<_> = named
        .map(|it| format!("{:?} ({:?})", short(&it.name, 40), short(&it.why, 80)))
        .collect();
    if let Some(more @ 1..) = missing.len().checked_sub(NAMED_LOSSES) {
        named.push(format!("and {more} more"));
    }
    match named.is_empty() {
        true => String::new(),
        false => format!(" Missing: {}.", named.join(", ")),
    }
}
