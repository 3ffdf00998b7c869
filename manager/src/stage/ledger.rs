//! What each path was on both sides when they last agreed. A side that differs from it has changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::folder::write_whole;

const FILE: &str = "ledger.json";

/// Changes with every write to a file. A folder's holds only its mode, as its entries have their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub mode: u32,
    pub size: u64,
    mtime: i64,
    ctime: i64,
    inode: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Seen {
    #[default]
    Absent,
    Is(Stamp),
    /// An overlay has nothing of its own there, and shows the host's.
    Through,
    /// Differs from whatever a survey finds.
    Unknown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Base {
    pub ours: Seen,
    pub host: Seen,
    /// The host got this file from a cell, which may still write it through a mapping.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_sent: bool,
}

#[derive(Default)]
pub(super) struct Ledger(pub BTreeMap<PathBuf, Base>);

impl Stamp {
    pub fn of(found: &Stat) -> Self {
        let mode = found.st_mode;
        if FileType::from_raw_mode(mode).is_dir() {
            return Self {
                mode,
                ..Self::default()
            };
        }
        let join = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        Self {
            mode,
            size: found.st_size as _,
            mtime: join(found.st_mtime as _, found.st_mtime_nsec as _),
            ctime: join(found.st_ctime as _, found.st_ctime_nsec as _),
            inode: found.st_ino as _,
        }
    }
}

impl Seen {
    pub fn stamp(self) -> Option<Stamp> {
        match self {
            Self::Is(stamp) => Some(stamp),
            _ => None,
        }
    }

    pub fn kind(self) -> Option<FileType> {
        Some(FileType::from_raw_mode(self.stamp()?.mode))
    }

    pub fn is_folder(self) -> bool {
        self.kind() == Some(FileType::Directory)
    }

    /// In an overlay's upper folder, a device marks what was removed.
    pub fn is_whiteout(self) -> bool {
        self.kind() == Some(FileType::CharacterDevice)
    }

    /// A device, a FIFO or a socket.
    pub fn is_special(self) -> bool {
        (self.kind()).is_some_and(|kind| !(kind.is_dir() || kind.is_file() || kind.is_symlink()))
    }

    /// Equal in all that a rename or an overlay leaves as it is.
    pub fn is_like(self, other: Stamp) -> bool {
        let lasting = |it: Stamp| (it.mode, it.size, it.mtime);
        self.stamp().map(lasting) == Some(lasting(other))
    }
}

impl Base {
    pub fn new(ours: Seen, host: Seen) -> Self {
        Self {
            ours,
            host,
            was_sent: false,
        }
    }
}

/// On disk, each byte of a path is one character, since a name need not be UTF-8.
impl Ledger {
    /// With an empty one, whatever differs between the sides is a conflict, so nothing is lost.
    pub fn load(folder: &Path) -> Self {
        let bytes = std::fs::read(folder.join(FILE)).unwrap_or_default();
        let stored: Vec<(String, Base)> = serde_json::from_slice(&bytes).unwrap_or_default();
        let path = |text: String| OsString::from_vec(text.chars().map(|it| it as u8).collect());
        let entries = stored.into_iter().map(|it| (path(it.0).into(), it.1));
        Self(entries.collect())
    }

    pub fn save(&self, folder: &Path) -> io::Result<()> {
        let text = |path: &Path| -> String {
            let bytes = path.as_os_str().as_bytes();
            bytes.iter().map(|it| char::from(*it)).collect()
        };
        let stored: Vec<_> = self.0.iter().map(|it| (text(it.0), it.1)).collect();
        write_whole(&folder.join(FILE), &stored)
    }
}
