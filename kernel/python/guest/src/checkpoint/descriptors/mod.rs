//! The cell's descriptors, which a checkpoint notes, lets go of, and makes anew if it is promoted.
//!
//! Held by a sleeping copy, one would keep a pipe from ending, a port from being free and a lock
//! from being released.

mod copied_files;
mod events;
mod fence;
mod files;
mod locks;
mod pipes;
mod renames;
mod sockets;

pub use self::renames::help_with_renames;

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::path::PathBuf;

use cellkeep_keeper::numbers::{self, ERRORS, LASTING, OUTPUT, borrow};
use cellkeep_keeper::os::{self, list_proc, read_proc};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Mode, OFlags, Stat, fcntl_getfl, fcntl_setfl, fstat, major, open};
use rustix::io::{fcntl_getfd, fcntl_setfd};

use self::events::Event;
use self::files::Files;
pub use self::files::Watched;
use self::pipes::Pipes;
use self::sockets::Sockets;
use super::mappings::Mapping;
use crate::checkpoint::losses::Losses;

/// `/dev/null`, `/dev/zero` and `/dev/urandom` have no state to share.
const MEMORY_DEVICES: u32 = 1;
/// How the devices of GPUs and their kin are named. Their drivers serve only the first process.
const ACCELERATORS: [&str; 4] = ["/dev/nvidia", "/dev/dri/", "/dev/kfd", "/dev/accel"];

/// An open descriptor of the cell's.
#[derive(Clone, Copy)]
pub struct Descriptor {
    number: RawFd,
    flags: OFlags,
    stat: Stat,
}

impl Descriptor {
    /// All but those that only name a file, such as the dead ones.
    pub fn list() -> Result<Vec<Self>, String> {
        let numbers = list_proc("/proc/self/fd").map_err(|it| format!("/proc/self/fd: {it}"))?;
        let cells = (numbers.into_iter()).filter(|number| *number > 2 && !LASTING.contains(number));
        // The listing's own descriptor is in it, and closed by now.
        let open = cells.filter_map(|number| {
            let (flags, stat) = (fcntl_getfl(borrow(number)), fstat(borrow(number)));
            let (flags, stat) = (flags.ok()?, stat.ok()?);
            (!flags.contains(OFlags::PATH)).then_some(Self {
                number,
                flags,
                stat,
            })
        });
        Ok(open.collect())
    }

    /// Its number, if it can write a regular file.
    pub fn as_file_writer(&self) -> Option<RawFd> {
        (self.kind() == FileType::RegularFile && self.writes()).then_some(self.number)
    }

    /// Why no copy of the kernel would be whole, if it leads to a GPU.
    pub fn obstacle(&self) -> Option<String> {
        let path = (self.kind() == FileType::CharacterDevice).then(|| self.path())?;
        let path = path.to_string_lossy();
        let is_accelerator = ACCELERATORS.iter().any(|name| path.contains(name));
        is_accelerator.then(|| format!("{path} is open, and a GPU's state cannot be copied"))
    }

    fn fd(&self) -> BorrowedFd<'static> {
        borrow(self.number)
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.st_mode)
    }

    fn writes(&self) -> bool {
        self.flags & OFlags::ACCMODE != OFlags::RDONLY
    }

    fn is_of(&self, file: &Stat) -> bool {
        (self.stat.st_dev, self.stat.st_ino) == (file.st_dev, file.st_ino)
    }

    fn link(&self) -> String {
        format!("/proc/self/fd/{}", self.number)
    }

    fn path(&self) -> PathBuf {
        std::fs::read_link(self.link()).unwrap_or_default()
    }

    fn details(&self) -> String {
        read_proc(&format!("/proc/self/fdinfo/{}", self.number))
    }

    fn readiness(&self) -> PollFlags {
        let fd = self.fd();
        let mut watched = [PollFd::new(&fd, PollFlags::IN | PollFlags::RDHUP)];
        let _ = poll(&mut watched, Some(&Timespec::default()));
        watched[0].revents()
    }

    /// Whether one is a `dup` of the other. Not every host allows `kcmp`, which would say.
    fn is_twin_of(&self, other: &Self) -> bool {
        if !self.is_of(&other.stat) || self.flags != other.flags {
            return false;
        }
        if matches!(self.kind(), FileType::Fifo | FileType::Socket) {
            return true;
        }
        // Twins share their flags, and a file does not mind this one.
        let _ = fcntl_setfl(self.fd(), self.flags ^ OFlags::NONBLOCK);
        let has_followed = fcntl_getfl(other.fd()) != Ok(other.flags);
        let _ = fcntl_setfl(self.fd(), self.flags);
        has_followed
    }

    /// Has the number lead to `file` from now on.
    fn replace(&self, file: impl AsFd) -> io::Result<()> {
        let on_exec = fcntl_getfd(self.fd())?;
        numbers::place(file.as_fd().as_raw_fd(), self.number)?;
        Ok(fcntl_setfd(self.fd(), on_exec)?)
    }

    /// Likewise, with the flags that it had.
    fn restore(&self, file: impl AsFd) -> io::Result<()> {
        self.replace(file)?;
        Ok(fcntl_setfl(self.fd(), self.flags)?)
    }

    /// Leaves a descriptor that still names the file, but on which all except `close` fails.
    fn disable(&self) {
        let named = open(self.link(), OFlags::PATH, Mode::empty()).map_err(io::Error::from);
        // A copy that cannot let go must not stay.
        if named.and_then(|named| self.replace(named)).is_err() {
            os::exit(1);
        }
    }
}

#[derive(Default)]
pub struct Descriptors {
    files: Files,
    pipes: Pipes,
    sockets: Sockets,
    events: Vec<Event>,
    /// Those of inotify, each with its watches. They cannot be made anew, so they stay shared.
    watchers: Vec<(Descriptor, String)>,
    /// Each with the descriptor that it is a `dup` of.
    twins: Vec<(Descriptor, RawFd)>,
    /// Those that lead where standard output or error does, each with the number of that.
    outputs: Vec<(Descriptor, RawFd)>,
    /// All others that the copy lets go of.
    noted: Vec<Descriptor>,
}

impl Descriptors {
    /// `pythons` are those of Python's own file objects. The error says why no copy would be whole.
    pub fn survey(
        open: Vec<Descriptor>,
        pythons: &[RawFd],
        shared: &[Mapping],
    ) -> Result<Self, String> {
        let mut found = Self::default();
        let outputs = [OUTPUT, ERRORS].map(|number| Some((fstat(borrow(number)).ok()?, number)));
        for it in open {
            if let Some(obstacle) = it.obstacle() {
                return Err(obstacle);
            }
            if let Some((_, number)) = outputs.iter().flatten().find(|pipe| it.is_of(&pipe.0)) {
                found.outputs.push((it, *number));
                continue;
            }
            if let Some(first) = found.noted.iter().find(|first| it.is_twin_of(first)) {
                found.twins.push((it, first.number));
                found
                    .files
                    .add_twin(first.number, pythons.contains(&it.number));
                continue;
            }
            let path = it.path();
            match it.kind() {
                FileType::CharacterDevice if major(it.stat.st_rdev) == MEMORY_DEVICES => continue,
                FileType::Socket => found.sockets.add(it),
                FileType::Fifo if path.is_relative() => found.pipes.add(it),
                _ if path.is_absolute() => {
                    (found.files).add(it, path, pythons.contains(&it.number), shared);
                }
                _ if path.as_os_str() == "anon_inode:inotify" => {
                    found.watchers.push((it, it.details()));
                    continue;
                }
                // The rest, such as a signalfd, can stay shared: nothing waits for them to close.
                _ => match Event::read(it, &path) {
                    Some(event) => found.events.push(event),
                    None => continue,
                },
            }
            found.noted.push(it);
        }
        found.sockets.find_pairs();
        found.files.settle();
        Ok(found)
    }

    pub fn are_any(&self) -> bool {
        !self.noted.is_empty()
    }

    /// A child at the other end may leave as soon as the kernel dies, before the keeper sees it.
    pub fn may_lead_to_child(&self) -> bool {
        self.pipes.has_loose_end() || self.sockets.has_loose_end()
    }

    pub fn watched(&self) -> Vec<Watched> {
        self.files.watched()
    }

    /// Called in the copy, while the kernel waits.
    pub fn let_go(&self) {
        self.files.let_go();
        let twins = self.twins.iter().map(|(twin, _)| twin);
        self.noted.iter().chain(twins).for_each(Descriptor::disable);
    }

    /// Called in a new copy. Returns sentences on what it is sure to lack.
    pub fn separate(&mut self) -> io::Result<Vec<String>> {
        for (descriptor, number) in &self.outputs {
            descriptor.replace(borrow(*number))?;
        }
        // It would take the original's events. Its watches are then found missing.
        self.watchers.iter().for_each(|it| it.0.disable());
        self.files.separate()?;
        let lacks = [
            ("Connections are not copied", self.sockets.connections()),
            (
                "A locked file may have to be opened again",
                self.files.locked(),
            ),
        ];
        let lacks = lacks.into_iter().filter(|(_, names)| !names.is_empty());
        let sentence =
            |(start, names): (&str, Vec<String>)| format!("{start}: {:.1000}.", names.join(", "));
        Ok(lacks.map(sentence).collect())
    }

    /// Called in a copy whose paths now lead to other files.
    pub fn follow_paths(&mut self) {
        self.files.follow_paths();
    }

    pub fn has_file_of(&self, mapping: &Mapping) -> bool {
        self.files.has_file_of(mapping)
    }

    /// What cannot be made anew stays disabled.
    pub fn restore(self, losses: &mut Losses) {
        self.files.restore(losses);
        self.pipes.restore(losses);
        self.sockets.restore(losses);
        for _ in self.events.iter().filter(|event| event.create().is_err()) {
            losses.broken_kinds.push("event loop");
        }
        for (twin, first) in &self.twins {
            let _ = twin.replace(borrow(*first));
        }
        self.events.iter().for_each(Event::watch_again);
        for (watcher, before) in &self.watchers {
            let now = watcher.details();
            let now: BTreeSet<_> = now.lines().collect();
            if !before.lines().all(|watch| now.contains(watch)) {
                losses.broken_kinds.push("file watcher");
            }
        }
    }
}
