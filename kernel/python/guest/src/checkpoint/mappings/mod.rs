//! The memory that a fork does not copy: what is shared, and what is marked to be left out.

mod listing;

use std::ffi::c_void;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::ptr::null_mut;

use cellkeep_keeper::os::read_proc;
use cellkeep_keeper::progress;
use rustix::fs::{Mode, OFlags, open};
use rustix::mm::{
    Advice, MapFlags, MprotectFlags, MremapFlags, ProtFlags, madvise, mmap, mmap_anonymous,
    mprotect, mremap_fixed,
};

use self::listing::Listing;
use crate::checkpoint::losses::Losses;

type Semaphore = [u8; size_of::<libc::sem_t>()];

/// A line of `/proc/self/maps`.
#[derive(Clone)]
pub struct Mapping {
    start: *mut c_void,
    bytes: usize,
    offset: u64,
    access: ProtFlags,
    pub path: String,
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|number| usize::from_str_radix(number, 16).ok());
        let mut access = ProtFlags::empty();
        let each = [ProtFlags::READ, ProtFlags::WRITE, ProtFlags::EXEC];
        for (letter, flag) in fields.next()?.bytes().zip(each) {
            access.set(flag, letter != b'-');
        }
        Some(Self {
            start: start? as *mut c_void,
            bytes: end? - start?,
            offset: u64::from_str_radix(fields.next()?, 16).ok()?,
            access,
            path: fields.nth(2).unwrap_or_default().trim_start().into(),
        })
    }

    pub fn is_writable(&self) -> bool {
        self.access.contains(ProtFlags::WRITE)
    }

    pub fn is_of(&self, file: &Path) -> bool {
        let name = file.to_string_lossy();
        // The text of `maps` spells a line feed so.
        self.path == name || (name.contains('\n') && self.path == name.replace('\n', r"\012"))
    }

    /// Maps the same part of the same file in its place. With `PRIVATE`, no write reaches the file.
    pub fn map_again(&self, file: BorrowedFd, sharing: MapFlags) -> rustix::io::Result<()> {
        let flags = sharing | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: it shows the bytes that it showed before.
        unsafe {
            mmap(
                self.start,
                self.bytes,
                self.access,
                flags,
                file,
                self.offset,
            )
        }
        .map(drop)
    }

    fn is_nameless(&self) -> bool {
        self.path.ends_with(" (deleted)")
    }

    /// Puts new shared memory with the same bytes in its place.
    fn duplicate(&self) -> rustix::io::Result<()> {
        let (both, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: it shows the bytes that it showed before, and no thread is at work.
        unsafe {
            let new = mmap_anonymous(null_mut(), self.bytes, both, flags | MapFlags::NORESERVE)?;
            new.copy_from_nonoverlapping(self.start, self.bytes);
            mremap_fixed(
                new,
                self.bytes,
                self.bytes,
                MremapFlags::MAYMOVE,
                self.start,
            )?;
            mprotect(
                self.start,
                self.bytes,
                MprotectFlags::from_bits_retain(self.access.bits()),
            )
        }
    }

    /// Has every write fault.
    pub fn forbid_writing(&self) -> rustix::io::Result<()> {
        // SAFETY: no Rust value lies there.
        unsafe { mprotect(self.start, self.bytes, MprotectFlags::READ) }
    }

    fn advise(&self, advice: Advice) -> rustix::io::Result<()> {
        // SAFETY: callers only say what a fork is to do with it.
        unsafe { madvise(self.start, self.bytes, advice) }
    }

    /// Libraries of random numbers mark a page that holds one flag, to learn that they must reseed.
    /// So they should after a rollback.
    fn is_fork_detector(&self) -> bool {
        let is_page = self.bytes == rustix::param::page_size();
        is_page && self.access.contains(ProtFlags::READ) && {
            // SAFETY: the page is anonymous and readable, and no thread is at work.
            let words = unsafe { std::slice::from_raw_parts(self.start.cast(), self.bytes / 4) };
            matches!(words, [0u32..4, rest @ ..] if rest.iter().all(|word| *word == 0))
        }
    }
}

/// How many mappings there were when none was marked. Only the slow `smaps` shows marks, and a new
/// one all but always changes that number.
#[derive(Default)]
pub struct Unmarked(Option<usize>);

impl Unmarked {
    /// A promotion changes the number but marks nothing, and the next checkpoint follows it at once.
    pub fn forget_count(&mut self) {
        self.0.take_if(|count| *count != 0);
    }
}

pub struct Memory {
    pub shared: Vec<Mapping>,
    /// Each named semaphore, with its value at the checkpoint.
    semaphores: Vec<(Mapping, Semaphore)>,
    /// Each with the advice that lifts its mark, and the advice that sets it.
    marked: Vec<(Mapping, Advice, Advice)>,
}

impl Memory {
    /// The error says why no checkpoint is safe.
    pub fn survey(unmarked: &mut Unmarked) -> Result<Self, String> {
        let listing = Listing::new()?;
        let (mut shared, mut semaphores, count) = (Vec::new(), Vec::new(), listing.count);
        for mapping in listing.shared {
            let nameless = mapping.path.strip_suffix(" (deleted)").unwrap_or_default();
            if nameless.starts_with("/dev/shm/sem.") && mapping.is_writable() {
                let semaphore = mapping.start.cast::<Semaphore>();
                // SAFETY: the C library mapped a semaphore there, and no thread is at work.
                semaphores.push((mapping, unsafe { semaphore.read_volatile() }));
            } else if nameless.strip_prefix("/memfd:") != Some(progress::NAME) {
                shared.push(mapping);
            }
        }
        // A kernel's first checkpoint comes before any cell.
        let is_unchanged = unmarked.0.is_none_or(|before| before == count);
        let marked = if is_unchanged { Vec::new() } else { marked() };
        unmarked.0 = Some(if marked.is_empty() { count } else { 0 });
        Ok(Self {
            shared,
            semaphores,
            marked,
        })
    }

    /// Does `fork` with the marks lifted, so that it copies everything.
    pub fn wholly<T>(&self, fork: impl FnOnce() -> T) -> Result<T, String> {
        let mut marked = self.marked.iter();
        let stuck = marked.find(|(mapping, lift, _)| mapping.advise(*lift).is_err());
        let forked = match stuck {
            Some((device, ..)) => Err(format!("the memory of {} cannot be copied", device.path)),
            None => Ok(fork()),
        };
        for (mapping, _, mark) in &self.marked {
            let _ = mapping.advise(*mark);
        }
        forked
    }

    pub fn restore(&self, losses: &mut Losses) {
        // A killed cell may have held a `multiprocessing` lock. All others who shared it are gone.
        for (mapping, value) in &self.semaphores {
            // SAFETY: the copy has run no code since `survey`, so the mapping is still there.
            unsafe { mapping.start.cast::<Semaphore>().write_volatile(*value) };
        }
        let is_nameless = |it: &Mapping| it.is_writable() && it.is_nameless();
        losses.shared_memory = !losses.is_copy && self.shared.iter().any(is_nameless);
    }

    /// Gives a new copy nameless memory of its own, but for what goes with an open file.
    pub fn separate(&self, is_files: impl Fn(&Mapping) -> bool) -> rustix::io::Result<()> {
        let all = (self.shared.iter()).chain(self.semaphores.iter().map(|it| &it.0));
        all.filter(|it| it.is_writable() && it.is_nameless() && !is_files(it))
            .try_for_each(Mapping::duplicate)
    }

    /// In a copy that has other files, no write may reach the old ones.
    pub fn follow_paths(&self, is_files: impl Fn(&Mapping) -> bool) {
        let written = self.shared.iter().filter(|it| it.is_writable());
        for mapping in written.filter(|it| !it.is_nameless() && !is_files(it)) {
            let moved = open(&mapping.path, OFlags::RDWR, Mode::empty())
                .and_then(|file| mapping.map_again(file.as_fd(), MapFlags::SHARED));
            if moved.or_else(|_| mapping.duplicate()).is_err() {
                cellkeep_keeper::os::exit(1);
            }
        }
    }
}

fn marked() -> Vec<(Mapping, Advice, Advice)> {
    let smaps = read_proc("/proc/self/smaps");
    let (mut found, mut heading) = (Vec::new(), "");
    for line in smaps.lines() {
        if !line.starts_with(|first: char| first.is_ascii_uppercase()) {
            heading = line;
        } else if let Some(flags) = line.strip_prefix("VmFlags:") {
            let mapping = || Mapping::parse(heading);
            if flags.contains(" dc") {
                found.extend(mapping().map(|it| (it, Advice::LinuxDoFork, Advice::LinuxDontFork)));
            }
            // A droppable page may be wiped at any time.
            if flags.contains(" wf") && !flags.contains(" dp") {
                let data = mapping().filter(|it| !it.is_fork_detector());
                found.extend(data.map(|it| (it, Advice::LinuxKeepOnFork, Advice::LinuxWipeOnFork)));
            }
        }
    }
    found
}
