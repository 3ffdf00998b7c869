//! Bounds the cache. An environment's folder goes whole, with what is stale or half written in it.

use std::cmp::Reverse;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const MOST_BYTES: u64 = 512 << 20;
const BLOCK_BYTES: u64 = 4096;

/// Keeps the folders that were used last, as many as fit.
pub fn make_room(top: &Path) {
    let mut folders: Vec<_> = entries(top).collect();
    folders.sort_by_cached_key(|it| Reverse(it.metadata().and_then(|it| it.modified()).ok()));
    let mut kept = 0;
    for folder in folders.iter().map(DirEntry::path) {
        let files = entries(&folder).flat_map(|file| file.metadata());
        let sizes = files.map(|file| file.size().next_multiple_of(BLOCK_BYTES));
        let size = BLOCK_BYTES + sizes.sum::<u64>();
        match kept + size <= MOST_BYTES {
            true => kept += size,
            false => _ = fs::remove_dir_all(folder),
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    folder.read_dir().into_iter().flatten().flatten()
}
