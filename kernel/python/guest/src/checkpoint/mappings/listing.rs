//! Counts this process's mappings, and lists the shared ones.

use std::os::fd::{AsRawFd, OwnedFd};

use cellkeep_keeper::os::read_proc;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::ProtFlags;

use super::Mapping;

const MAPS: &str = "/proc/self/maps";
/// Linux's `PROCMAP_QUERY_VMA_` flags for reading, writing and running equal those of `mmap`.
const ACCESS: ProtFlags = ProtFlags::READ
    .union(ProtFlags::WRITE)
    .union(ProtFlags::EXEC);

#[derive(Default)]
pub struct Listing {
    pub count: usize,
    pub shared: Vec<Mapping>,
}

impl Listing {
    /// Spelling out the path of every library takes half as long as the fork, so Linux 6.11 and
    /// later are asked for the bare numbers.
    pub fn new() -> Result<Self, String> {
        let found = Self::by_queries().unwrap_or_else(|_| Self::from_text());
        match found.count {
            0 => Err(format!("the kernel cannot read {MAPS}")),
            _ => Ok(found),
        }
    }

    fn from_text() -> Self {
        let maps = read_proc(MAPS);
        let is_shared = |line: &&str| line.split(' ').nth(1).is_some_and(|it| it.ends_with('s'));
        // A file's name may end in a carriage return.
        let lines = maps.split_terminator('\n');
        let shared = lines.filter(is_shared).filter_map(Mapping::parse);
        Self {
            count: maps.lines().count(),
            shared: shared.collect(),
        }
    }

    fn by_queries() -> Result<Self, Errno> {
        let maps = retry_on_intr(|| open(MAPS, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()))?;
        let (mut found, mut from) = (Self::default(), 0);
        loop {
            let next = match query(&maps, from, None) {
                Err(Errno::NOENT) => return Ok(found),
                next => next?,
            };
            if next.vma_flags & u64::from(libc::PROCMAP_QUERY_VMA_SHARED) != 0 {
                let mut name = [0; libc::PATH_MAX as usize];
                // The length counts a closing NUL.
                let length = query(&maps, from, Some(&mut name))?.vma_name_size as usize;
                found.shared.push(Mapping {
                    start: next.vma_start as _,
                    bytes: (next.vma_end - next.vma_start) as usize,
                    offset: next.vma_offset,
                    access: ProtFlags::from_bits_retain(next.vma_flags as u32) & ACCESS,
                    path: String::from_utf8_lossy(&name[..length.saturating_sub(1)]).into(),
                });
            }
            (found.count, from) = (found.count + 1, next.vma_end);
        }
    }
}

/// The first mapping that ends after `address`.
fn query(
    maps: &OwnedFd,
    address: u64,
    name: Option<&mut [u8]>,
) -> Result<libc::procmap_query, Errno> {
    // SAFETY: all zeros asks for nothing extra, and Linux writes no more of a name than its size.
    unsafe {
        let mut query: libc::procmap_query = std::mem::zeroed();
        (query.size, query.query_addr) = (size_of_val(&query) as u64, address);
        query.query_flags = libc::PROCMAP_QUERY_COVERING_OR_NEXT_VMA.into();
        if let Some(name) = name {
            query.vma_name_size = name.len() as u32;
            query.vma_name_addr = name.as_mut_ptr().expose_provenance() as u64;
        }
        match libc::ioctl(maps.as_raw_fd(), libc::PROCMAP_QUERY, &raw mut query) {
            0 => Ok(query),
            _ => Err(Errno::from_raw_os_error(*libc::__errno_location())),
        }
    }
}
