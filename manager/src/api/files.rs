//! A session's files, as its cells see them.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cellkeep_sandbox::{FileError, Files};
use rustix::fs::FileType;
use serde::{Deserialize, Serialize};

use crate::error::joined;
use crate::limits::{FILE_PIECE_BYTES, FOLDER_ENTRIES, PATH_BYTES};
use crate::session::SessionCore;
use crate::{Error, ErrorKind, Result, Session};

/// The files of one open session, with the paths and rights of its cells.
///
/// A relative path starts at the workspace, and `local://` at the session's temporary folder.
/// Calls need no kernel and wait for no cell. A refusal names its cause in [`Error::errno`].
#[derive(Clone)]
pub struct SessionFiles(Arc<SessionCore>);

/// A piece of a file.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FilePiece {
    /// The bytes from the offset on.
    pub data: Vec<u8>,
    /// The size of the whole file.
    pub size: u64,
}

/// One name in a folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileEntry {
    /// The name, with U+FFFD for what is not UTF-8.
    pub name: String,
    /// What the entry itself is. A link is not followed.
    pub kind: FileKind,
    /// The bytes of a file, and 0 for every other kind.
    pub size: u64,
}

/// What an entry of a folder is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A folder.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A FIFO, a socket or a device.
    #[serde(other)]
    Other,
}

impl Session {
    /// The session's files, until it closes. Like a run, this opens the session if need be.
    pub fn files(&self) -> Result<SessionFiles> {
        let session = self.manager.registry().find_or_open(&self.name)?;
        Ok(SessionFiles(session))
    }
}

impl SessionFiles {
    /// Creates or overwrites a file, with the folders above it. Returns its path on the host.
    pub async fn write(&self, path: impl AsRef<Path>, data: Vec<u8>) -> Result<PathBuf> {
        let write = move |files: &Files, path: &Path| Ok(files.write(path, &data)?);
        self.at(path.as_ref(), write).await
    }

    /// Like [`write`](Self::write), but after what the file holds.
    pub async fn append(&self, path: impl AsRef<Path>, data: Vec<u8>) -> Result<PathBuf> {
        let append = move |files: &Files, path: &Path| Ok(files.append(path, &data)?);
        self.at(path.as_ref(), append).await
    }

    /// Up to `limit` bytes of a regular file, from `offset`: 16 MiB by default, and at most.
    pub async fn read(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        limit: Option<u64>,
    ) -> Result<FilePiece> {
        let limit = limit.unwrap_or(FILE_PIECE_BYTES);
        let read = move |files: &Files, path: &Path| read_piece(files, path, offset, limit);
        self.at(path.as_ref(), read).await
    }

    /// The entries of a folder, by name. One with more than 50,000 is refused.
    pub async fn list(&self, path: impl AsRef<Path>) -> Result<Vec<FileEntry>> {
        self.at(path.as_ref(), |files, path| {
            let entries = files.list(path, FOLDER_ENTRIES)?.into_iter().map(|entry| {
                let (kind, size) = match entry.kind {
                    FileType::RegularFile => (FileKind::File, entry.size),
                    FileType::Directory => (FileKind::Directory, 0),
                    FileType::Symlink => (FileKind::Symlink, 0),
                    _ => (FileKind::Other, 0),
                };
                let name = entry.name;
                FileEntry { name, kind, size }
            });
            Ok(entries.collect())
        })
        .await
    }

    /// Removes a file, an empty folder, or a link but not what it leads to.
    pub async fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let remove = |files: &Files, path: &Path| Ok(files.remove(path)?);
        self.at(path.as_ref(), remove).await
    }

    /// Does `work` on a thread that may wait for the disk.
    async fn at<T: Send + 'static>(
        &self,
        path: &Path,
        work: impl FnOnce(&Files, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if path.as_os_str().len() > PATH_BYTES {
            let message = format!("A path may have {PATH_BYTES} bytes.");
            return Err(refusal("ENAMETOOLONG", message));
        }
        let (session, path) = (self.0.clone(), path.to_owned());
        let hold = session.hold_open().ok_or_else(|| session.has_closed())?;
        session.fill_stage().await?;
        let done = self.0.services.runtime.spawn_blocking(move || {
            let _hold = hold;
            work(&session.home()?.files, &path)
        });
        joined(done, "Cannot use the file").await
    }
}

fn read_piece(files: &Files, path: &Path, offset: u64, limit: u64) -> Result<FilePiece> {
    let failed = |error| refusal("EIO", format!("{}: {error}.", path.display()));
    let mut file = files.open(path)?;
    let size = file.metadata().map_err(failed)?.len();
    let wanted = size.saturating_sub(offset).min(limit);
    if wanted > FILE_PIECE_BYTES {
        let most = FILE_PIECE_BYTES >> 20;
        return Err(Error::limit(format!(
            "One read may have {most} MiB. Give a lower limit, and read on from an offset."
        )));
    }
    let mut data = Vec::with_capacity(wanted as usize);
    (file.seek(SeekFrom::Start(offset.min(size))))
        .and_then(|_| file.take(wanted).read_to_end(&mut data))
        .map_err(failed)?;
    Ok(FilePiece { data, size })
}

fn refusal(errno: &'static str, message: String) -> Error {
    let kind = match errno {
        "EDQUOT" | "EFBIG" | "ENAMETOOLONG" => ErrorKind::Limit,
        "EIO" | "EMFILE" | "ENOSPC" => ErrorKind::Unavailable,
        _ => ErrorKind::Invalid,
    };
    Error {
        errno: Some(errno),
        ..Error::new(kind, message)
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        refusal(error.code(), format!("{error}."))
    }
}

impl std::fmt::Debug for SessionFiles {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (formatter.debug_tuple("SessionFiles").field(&self.0.name)).finish()
    }
}
