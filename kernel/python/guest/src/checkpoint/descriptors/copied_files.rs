//! Points a copy's descriptors at files of its own. They only name their files at that time.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{MemfdFlags, Mode, OFlags, Stat, fstat, ftruncate, memfd_create, open, sendfile};
use rustix::mm::MapFlags;

use super::files::{File, Files, Stamp, coarse_now};
use crate::checkpoint::mappings::Mapping;

impl Files {
    /// A file without a name is a part of the kernel's state, and so is copied with it.
    pub fn separate(&mut self) -> io::Result<()> {
        let is_state = |file: &&mut File| file.is_regular_writer() && file.stamp().links == 0;
        for file in self.all.iter_mut().filter(is_state) {
            let (original, own) = (
                file.open_to_read()?,
                memfd_create("copy", MemfdFlags::CLOEXEC)?,
            );
            let before = fstat(&original)?;
            while sendfile(&own, &original, None, 1 << 30)? > 0 {}
            ftruncate(&own, before.st_size as u64)?;
            file.lead_to(own, Stamp::of(&before) == file.stamp())?;
        }
        Ok(())
    }

    pub fn follow_paths(&mut self) {
        for file in self.all.iter_mut().filter(|it| it.stamp().links > 0) {
            // A reader may go on with the old file, through which it can change nothing.
            let is_harmless = file.descriptor.kind().is_file() && !file.descriptor.writes();
            file.is_left_behind = file.follow_path().is_err() && !is_harmless;
            if file.is_left_behind {
                file.kill();
            }
        }
        // Copying a session's changes gave its side files new times.
        self.settled_at = self.settled_at.max(coarse_now());
    }

    pub fn has_file_of(&self, mapping: &Mapping) -> bool {
        let is_moved = |file: &&File| file.descriptor.writes();
        (self.all.iter().filter(is_moved)).any(|file| mapping.is_of(&file.path))
    }

    pub fn locked(&self) -> Vec<String> {
        let is_locked = |file: &&File| file.locks.iter().any(|lock| lock.is_exclusive);
        let locked = self.all.iter().filter(is_locked);
        locked.map(|file| format!("{:?}", file.path)).collect()
    }
}

impl File {
    fn follow_path(&mut self) -> io::Result<()> {
        // Opening it to write has the overlay copy it, which changes its times once and for all.
        let access = self.descriptor.flags & OFlags::ACCMODE;
        let own = open(
            &self.path,
            access | OFlags::NONBLOCK | OFlags::NOCTTY,
            Mode::empty(),
        )?;
        let version = |it: &Stat| (it.st_size, it.st_mtime, it.st_mtime_nsec);
        let is_unchanged = version(&fstat(&own)?) == version(&self.descriptor.stat);
        self.lead_to(own, is_unchanged)
    }

    /// One that has changed keeps its old stamp, and so is judged as after a rollback.
    fn lead_to(&mut self, own: OwnedFd, is_unchanged: bool) -> io::Result<()> {
        let is_shown = |it: &&Mapping| it.is_writable() || self.descriptor.writes();
        for mapping in self.mappings.iter().filter(is_shown) {
            mapping.map_again(own.as_fd(), MapFlags::SHARED)?;
        }
        if is_unchanged {
            self.descriptor.stat = fstat(&own)?;
        }
        self.descriptor.replace(own)?;
        self.descriptor.disable();
        Ok(())
    }
}
