//! Files, which are opened again as they were.
//!
//! A database keeps parts of its files in memory, and after a rollback that memory is old. So a
//! file that is locked, or that a native library writes at random, is *guarded*: with its side
//! files it comes back only if none of them has changed. Otherwise all of them stay dead. So does
//! any other file but text that has been written since: an archive's writer has old memory too.

use std::hash::Hasher;
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use cellkeep_keeper::numbers::borrow;
use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, SeekFrom, Stat, fstat, open, seek, stat, statat, tell,
};
use rustix::io::{pread, retry_on_intr};
use rustix::mm::MapFlags;
use rustix::time::{ClockId, clock_gettime};

use super::Descriptor;
use super::fence::{self, SideFiles};
use super::locks::Lock;
use crate::checkpoint::losses::Losses;
use crate::checkpoint::mappings::Mapping;

/// A write through a mapping may leave a file's times alone, so its contents are compared. One
/// that is larger counts as changed, which for an unguarded file only has it named.
const COMPARED_BYTES: i64 = 1 << 20;
const COMPARED_BYTES_IF_GUARDED: i64 = 256 << 20;
/// Longer than a tick of Linux's coarse clock, and the tick of the coarsest file system.
const TICK: Duration = Duration::from_millis(20);
const COARSEST_TICK: Duration = Duration::from_secs(2);
/// Whenever SQLite takes a lock it checks what it has in memory, so without one it is never stale.
const SQLITE_HEADER: &[u8; 16] = b"SQLite format 3\0";

#[derive(Default)]
pub struct Files {
    pub all: Vec<File>,
    /// Every change after the checkpoint has this time or a later one.
    pub settled_at: Duration,
}

pub struct File {
    pub descriptor: Descriptor,
    pub path: PathBuf,
    position: Option<u64>,
    pub locks: Vec<Lock>,
    pub mappings: Vec<Mapping>,
    /// Whether a file object of Python's writes it, which holds nothing back once it is flushed.
    is_pythons: bool,
    is_sqlite: bool,
    digest: Option<u64>,
    /// Whether it is not among the files that this copy has moved to.
    pub is_left_behind: bool,
}

/// A file that a checkpoint is not to outlast a change of.
#[derive(Clone, Copy)]
pub struct Watched(RawFd, Stamp);

impl Watched {
    pub fn has_changed(&self) -> bool {
        fstat(borrow(self.0)).map(|now| Stamp::of(&now)) != Ok(self.1)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    size: i64,
    pub links: u64,
    changed_at: Duration,
}

impl Stamp {
    #[allow(clippy::unnecessary_cast, reason = "processors differ in these types")]
    pub fn of(file: &Stat) -> Self {
        Self {
            size: file.st_size,
            links: file.st_nlink as u64,
            changed_at: Duration::new(file.st_ctime as u64, file.st_ctime_nsec as u32),
        }
    }
}

impl Files {
    pub fn add(&mut self, descriptor: Descriptor, path: PathBuf, pythons: bool, all: &[Mapping]) {
        self.all.push(File {
            descriptor,
            position: tell(descriptor.fd()).ok(),
            locks: descriptor
                .details()
                .lines()
                .filter_map(Lock::parse)
                .collect(),
            mappings: all.iter().filter(|it| it.is_of(&path)).cloned().collect(),
            path,
            is_pythons: pythons,
            is_sqlite: !pythons && is_sqlite(&descriptor),
            digest: None,
            is_left_behind: false,
        });
    }

    pub fn add_twin(&mut self, first: RawFd, is_pythons: bool) {
        let found = self.all.iter_mut().find(|it| it.descriptor.number == first);
        found.into_iter().for_each(|it| it.is_pythons |= is_pythons);
    }

    /// Each guarded file, followed by those of its side files that are open.
    fn groups(&self) -> Vec<Vec<&File>> {
        let guarded = self.all.iter().filter(|file| file.is_guarded());
        let group = |first| {
            let others = self.all.iter().filter(|it| File::goes_with(it, first));
            std::iter::once(first).chain(others).collect()
        };
        guarded.map(group).collect()
    }

    pub fn watched(&self) -> Vec<Watched> {
        let files = self.groups().into_iter().flatten();
        let files = files.filter(|file| !file.is_shared_table());
        let watch = |file: &File| Watched(file.descriptor.number, file.stamp());
        files.map(watch).collect()
    }

    /// Makes sure that every later change will show.
    pub fn settle(&mut self) {
        let watched = self.watched();
        for file in self.all.iter_mut().filter(|it| it.is_written_in_memory()) {
            let most = match watched.iter().any(|it| it.0 == file.descriptor.number) {
                true => COMPARED_BYTES_IF_GUARDED,
                false => COMPARED_BYTES,
            };
            if file.stamp().size <= most && !file.is_shared_table() {
                file.digest = file.digest();
            }
        }

        // File times move in ticks, so a write in the tick of the one before would not.
        let mut latest = Duration::ZERO;
        for file in self.groups().into_iter().flatten() {
            let folder = file.path.parent().and_then(|folder| stat(folder).ok());
            for stamp in folder.iter().map(Stamp::of).chain([file.stamp()]) {
                // A time that lies ahead is another machine's.
                if stamp.changed_at < coarse_now() + TICK {
                    latest = latest.max(stamp.changed_at);
                }
            }
        }
        let began = Instant::now();
        while coarse_now() <= latest && began.elapsed() < 2 * TICK {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.settled_at = coarse_now();
    }

    /// A mapping keeps its descriptor's `flock` alive, so it is moved to a descriptor of its own.
    pub fn let_go(&self) {
        let can_be_locked =
            |file: &&File| file.descriptor.kind().is_file() && file.stamp().links > 0;
        let mapped = self.all.iter().filter(|file| !file.mappings.is_empty());
        for file in mapped.filter(can_be_locked) {
            let Ok(own) = file.open() else { continue };
            for mapping in &file.mappings {
                let _ = mapping.map_again(own.as_fd(), MapFlags::SHARED);
            }
        }
    }

    pub fn restore(self, losses: &mut Losses) {
        // Closing any descriptor of a file drops the process's locks on it, so those come last.
        let is_lost = |file: &&File| {
            file.is_left_behind || self.is_stale_writer(file) || file.reopen().is_err()
        };
        let mut dead: Vec<_> = self.all.iter().filter(is_lost).collect();
        dead.extend(self.all.iter().filter(|file| file.lock().is_err()));
        let is_among =
            |file: &File, files: &[&File]| files.iter().any(|it| std::ptr::eq(*it, file));
        let mut stale = self.groups();
        stale.retain(|group| {
            let is_spoilt = |file: &&File| is_among(file, &dead) || self.has_changed(file);
            group.iter().any(is_spoilt) || self.has_new_side_file(group[0])
        });
        let mut sides = Vec::new();
        for group in stale {
            group.iter().for_each(|file| file.kill());
            // One that only shared its locks would need more to write, and gets none.
            let is_exclusive = group
                .iter()
                .flat_map(|it| &it.locks)
                .any(|it| it.is_exclusive);
            if !group[0].is_pythons && (is_exclusive || group[0].locks.is_empty()) {
                fence::guard(&group[0].descriptor);
            }
            // The shortest name is the one that the user gave.
            let names = group.iter().map(|it| (it.path.as_os_str().len(), &it.path));
            let given = names.min().map(|(_, path)| path);
            sides.extend(group.iter().filter(|it| Some(&it.path) != given).copied());
            dead.extend(group);
        }
        for file in self.all.iter().filter(|file| !is_among(file, &sides)) {
            let path = file.path.as_os_str().to_owned();
            if file.is_temporary() {
                losses.dead_temporary_file |= is_among(file, &dead);
            } else if is_among(file, &dead) {
                losses.dead_files.push(path);
            } else if file.is_made_to_be_shared() && self.has_changed(file) {
                losses.changed_files.push(path);
            }
        }
    }

    /// Called while its descriptor only names it.
    fn is_stale_writer(&self, file: &File) -> bool {
        let now = fstat(file.descriptor.fd()).map(|now| Stamp::of(&now));
        if !file.is_regular_writer() || now == Ok(file.stamp()) {
            return false;
        }
        let is_deleted = file.stamp().links > 0 && now.is_ok_and(|now| now.links == 0);
        is_deleted || !(file.is_made_to_be_shared() || file.is_text())
    }

    fn has_changed(&self, file: &File) -> bool {
        let (Ok(now), before) = (fstat(file.descriptor.fd()), file.stamp()) else {
            return true;
        };
        let now = Stamp::of(&now);
        if file.is_shared_table() {
            return (now.size, now.links) != (before.size, before.links);
        }
        let is_in_doubt = before.changed_at.subsec_nanos() == 0
            && before.changed_at + COARSEST_TICK > self.settled_at;
        let is_rewritten = || file.digest.is_none() || file.digest != file.digest();
        now != before || is_in_doubt || (file.is_written_in_memory() && is_rewritten())
    }

    /// A database may have begun its log since, and committed to that alone.
    fn has_new_side_file(&self, file: &File) -> bool {
        let Some(sides) = file.side_files() else {
            return false;
        };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let Ok(folder) = open(sides.folder, flags, Mode::empty()) else {
            return false;
        };
        let mut entries = Dir::read_from(&folder).into_iter().flatten().flatten();
        entries.any(|entry| {
            let name = entry.file_name();
            let is_new = |side: Stat| {
                Stamp::of(&side).changed_at >= self.settled_at
                    && !self.all.iter().any(|open| open.descriptor.is_of(&side))
            };
            sides.include(name.to_bytes())
                && statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(is_new)
        })
    }
}

impl File {
    pub fn stamp(&self) -> Stamp {
        Stamp::of(&self.descriptor.stat)
    }

    pub fn is_regular_writer(&self) -> bool {
        self.descriptor.as_file_writer().is_some()
    }

    fn is_at_end(&self) -> bool {
        self.position == Some(self.stamp().size as u64)
    }

    fn is_written_in_memory(&self) -> bool {
        self.mappings.iter().any(Mapping::is_writable)
    }

    /// Processes that share such a table, as SQLite's `-shm` is, all write it even to read.
    fn is_shared_table(&self) -> bool {
        let is_shared = !self.locks.is_empty() && !self.locks.iter().any(|it| it.is_exclusive);
        is_shared && self.is_written_in_memory() && !self.is_pythons
    }

    fn is_guarded(&self) -> bool {
        let access = self.descriptor.flags & (OFlags::ACCMODE | OFlags::APPEND);
        let is_written_at_random = access == OFlags::RDWR
            && !(self.is_pythons || self.is_at_end() || self.is_written_in_memory());
        self.descriptor.kind() == FileType::RegularFile
            && (!self.locks.is_empty() || (is_written_at_random && !self.is_sqlite))
    }

    /// Whether whatever writes it expects that others do so too.
    fn is_made_to_be_shared(&self) -> bool {
        self.is_sqlite || self.is_written_in_memory()
    }

    /// Such as the file to which a database spills, which the user has never heard of.
    fn is_temporary(&self) -> bool {
        let folder = self
            .path
            .parent()
            .map(|it| it.as_os_str().as_encoded_bytes());
        self.stamp().links == 0 || folder.is_some_and(|it| it.ends_with(b".tmp"))
    }

    /// Judged by its start, and by the start of what has been added.
    fn is_text(&self) -> bool {
        let Ok(file) = self.open_to_read() else {
            return false;
        };
        [0, self.stamp().size as u64].into_iter().all(|offset| {
            let mut sample = [0; 512];
            let is_binary = |byte: &u8| matches!(byte, 0..=6 | 14..=26 | 28..=31);
            pread(&file, &mut sample, offset)
                .is_ok_and(|count| !sample[..count].iter().any(is_binary))
        })
    }

    pub fn open_to_read(&self) -> rustix::io::Result<OwnedFd> {
        retry_on_intr(|| open(self.descriptor.link(), OFlags::RDONLY, Mode::empty()))
    }

    fn side_files(&self) -> Option<SideFiles<'_>> {
        SideFiles::of(&self.path).filter(|_| !self.is_pythons)
    }

    /// Another descriptor of a guarded file goes with it too, unless it is Python's.
    fn goes_with(&self, guarded: &Self) -> bool {
        let is_side = |sides: SideFiles| sides.include_path(&self.path);
        !(self.is_pythons || std::ptr::eq(self, guarded))
            && (self.descriptor.is_of(&guarded.descriptor.stat)
                || guarded.side_files().is_some_and(is_side))
    }

    fn digest(&self) -> Option<u64> {
        let mut buffer = vec![0; 64 * 1024];
        let (mut digest, mut done) = (twox_hash::XxHash64::default(), 0);
        while done < self.stamp().size as u64 {
            let count = pread(self.descriptor.fd(), &mut buffer[..], done).ok();
            let count = count.filter(|count| *count > 0)?;
            digest.write(&buffer[..count]);
            done += count as u64;
        }
        Some(digest.finish())
    }

    /// It does not wait, as it might for the other end of a FIFO.
    fn open(&self) -> rustix::io::Result<OwnedFd> {
        let kept = self.descriptor.flags & (OFlags::ACCMODE | OFlags::APPEND | OFlags::SYNC);
        let flags = kept | OFlags::NONBLOCK | OFlags::NOCTTY;
        retry_on_intr(|| open(self.descriptor.link(), flags, Mode::empty()))
    }

    fn reopen(&self) -> io::Result<()> {
        if matches!(
            self.descriptor.kind(),
            FileType::CharacterDevice | FileType::BlockDevice
        ) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let file = self.open()?;
        match self.position {
            // It goes on after what the undone cell wrote, which stands.
            Some(_) if self.is_regular_writer() && self.is_at_end() => {
                seek(&file, SeekFrom::End(0))?
            }
            Some(position) => seek(&file, SeekFrom::Start(position))?,
            None => 0,
        };
        self.descriptor.restore(file)
    }

    fn lock(&self) -> io::Result<()> {
        (self.locks.iter()).try_for_each(|lock| lock.take(self.descriptor.fd()))
    }

    pub fn kill(&self) {
        let readable = self.open_to_read();
        for mapping in self.mappings.iter().filter(|it| it.is_writable()) {
            let private = |file: &OwnedFd| mapping.map_again(file.as_fd(), MapFlags::PRIVATE);
            let private = readable.as_ref().map_err(|error| *error).and_then(private);
            if private.or_else(|_| mapping.forbid_writing()).is_err() {
                cellkeep_keeper::os::exit(1);
            }
        }
        self.descriptor.disable();
    }
}

/// A temporary one is left out, since SQLite takes it for its own alone.
fn is_sqlite(file: &Descriptor) -> bool {
    let mut header = [0; SQLITE_HEADER.len()];
    let is_named_writer = file.as_file_writer().is_some() && file.stat.st_nlink > 0;
    is_named_writer && pread(file.fd(), &mut header, 0).is_ok() && header == *SQLITE_HEADER
}

/// The clock by which Linux sets the times of files.
pub fn coarse_now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default()
}
