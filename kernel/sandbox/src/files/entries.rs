//! Lists a folder and removes an entry. Neither descends, nor follows a link that is an entry.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, FileType, OFlags, statat, unlinkat};
use rustix::io::Errno;

use super::{Fault, FileError, Files};
use crate::grants::own_tmp;

/// One name in a folder.
#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub kind: FileType,
    pub size: u64,
}

impl Files {
    /// The entries of a folder that has at most `most`, by name.
    pub fn list(&self, path: impl AsRef<Path>, most: usize) -> Result<Vec<Entry>, FileError> {
        self.at(path.as_ref(), |path| {
            let real = self.follow(path)?.real;
            self.allow_read(&real)?;
            // The first kernel makes the folder that stands for `/tmp`.
            if own_tmp(&self.policy).is_some_and(|own| own == real && !own.exists()) {
                return Ok(Vec::new());
            }
            let folder = self.open_judged(&real, OFlags::RDONLY | OFlags::DIRECTORY)?;
            let mut entries = Vec::new();
            for entry in Dir::read_from(&folder)? {
                let entry = entry?;
                let name = OsStr::from_bytes(entry.file_name().to_bytes());
                if name == "." || name == ".." || self.allow_read(&real.join(name)).is_err() {
                    continue;
                }
                if entries.len() == most {
                    let reason = format!("the folder has over {most} entries. List it in a cell");
                    return Err(Fault::Unfit(Errno::FBIG, reason));
                }
                match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                    Ok(found) => entries.push(Entry {
                        name: name.to_string_lossy().into_owned(),
                        kind: FileType::from_raw_mode(found.st_mode),
                        size: found.st_size as u64,
                    }),
                    // A cell has removed it meanwhile.
                    Err(Errno::NOENT) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
            entries.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(entries)
        })
    }

    /// Removes a file, a link or an empty folder.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.at(path.as_ref(), |path| {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
            let parent = self.follow(parent)?.real;
            let real = parent.join(name);
            self.allow_write(&real)?;
            let own_tmp = own_tmp(&self.policy);
            let mut grants = (self.policy.writable().chain(&self.policy.read)).chain(&own_tmp);
            if grants.any(|grant| *grant == real) {
                return Err(Fault::Denied(
                    "the session's kernels need this path. Remove what it holds instead".into(),
                ));
            }
            let folder = self.open_judged(&parent, OFlags::PATH | OFlags::DIRECTORY)?;
            match unlinkat(&folder, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => Ok(unlinkat(&folder, name, AtFlags::REMOVEDIR)?),
                removed => Ok(removed?),
            }
        })
    }
}
