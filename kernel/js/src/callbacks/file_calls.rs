//! The calls beneath `node:fs`. Each names its file by path, so the host keeps nothing open.

use std::fs::Metadata;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use cellkeep_sandbox::Files;
use rustix::fs::{Access, OFlags, Timespec, Timestamps};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::host::file_errors::Failure;

const FOLDER_ENTRIES: usize = 500_000;
/// No stop reaches a call under way, so one moves no more than this.
const STEP_BYTES: usize = 4 << 20;

/// prelude/node/fs/calls.js sends these.
#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "camelCase")]
enum Call {
    Read {
        position: u64,
    },
    Write {
        position: Option<u64>,
    },
    Prepare {
        create: bool,
        exclusive: bool,
        truncate: bool,
        mode: u32,
    },
    Truncate {
        length: u64,
    },
    Sync,
    Stat,
    Lstat,
    List,
    Mkdir {
        mode: u32,
    },
    Remove,
    Rename {
        dest: PathBuf,
    },
    Symlink {
        target: PathBuf,
    },
    Readlink,
    Realpath,
    Chmod {
        mode: u32,
    },
    Utimes {
        accessed: f64,
        modified: f64,
    },
    Access {
        mode: u8,
    },
}

#[derive(Deserialize)]
struct Request {
    path: PathBuf,
    #[serde(flatten)]
    call: Call,
}

/// Request and answer are JSON. A read fills the start of `bytes`, and a write takes it.
pub(super) fn answer(files: &Files, request: &str, bytes: &mut [u8]) -> Result<String, Failure> {
    let Request { path, call } = serde_json::from_str(request)
        .map_err(|error| Failure(format!("invalid argument: {error}"), "EINVAL"))?;
    let step = bytes.len().min(STEP_BYTES);
    let answer = match call {
        Call::Read { position } => {
            let read = files.open(&path)?.read_at(&mut bytes[..step], position);
            json!(read.map_err(|error| Failure(error.to_string(), "EIO"))?)
        }
        Call::Write { position } => {
            files.write_at(&path, position, &bytes[..step])?;
            json!(step)
        }
        Call::Prepare {
            create,
            exclusive,
            truncate,
            mode,
        } => {
            let mut how = OFlags::empty();
            how.set(OFlags::CREATE, create);
            how.set(OFlags::EXCL, exclusive);
            how.set(OFlags::TRUNC, truncate);
            files.prepare(&path, how, mode)?.into()
        }
        Call::Truncate { length } => files.set_len(&path, length)?.into(),
        Call::Sync => {
            let synced = files.open(&path)?.sync_all();
            (synced.map_err(|error| Failure(error.to_string(), "EIO"))?).into()
        }
        Call::Stat => stats(&files.metadata(&path)?),
        Call::Lstat => stats(&files.symlink_metadata(&path)?),
        Call::List => (files.list(&path, FOLDER_ENTRIES)?.iter())
            .map(|entry| json!([entry.name, entry.kind.as_raw_mode()]))
            .collect(),
        Call::Mkdir { mode } => files.create_folder(&path, mode)?.into(),
        Call::Remove => files.remove(&path)?.into(),
        Call::Rename { dest } => files.rename(&path, &dest)?.into(),
        Call::Symlink { target } => files.create_link(&path, &target)?.into(),
        Call::Readlink => files.read_link(&path)?.to_string_lossy().into(),
        Call::Realpath => files.canonicalize(&path)?.to_string_lossy().into(),
        Call::Chmod { mode } => files.set_mode(&path, mode)?.into(),
        Call::Utimes { accessed, modified } => {
            let times = Timestamps {
                last_access: timespec(accessed),
                last_modification: timespec(modified),
            };
            files.set_times(&path, &times)?.into()
        }
        Call::Access { mode } => {
            let wanted = Access::from_bits_truncate(mode.into());
            files.check_access(&path, wanted)?.into()
        }
    };
    Ok(answer.to_string())
}

fn timespec(seconds: f64) -> Timespec {
    let microseconds = (seconds * 1e6).round() as i64;
    Timespec {
        tv_sec: microseconds.div_euclid(1_000_000),
        tv_nsec: microseconds.rem_euclid(1_000_000) * 1000,
    }
}

fn stats(file: &Metadata) -> Value {
    let milliseconds =
        |seconds: i64, nanoseconds: i64| seconds as f64 * 1e3 + nanoseconds as f64 / 1e6;
    let age =
        (file.created().ok()).and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    json!({
        "dev": file.dev(),
        "mode": file.mode(),
        "nlink": file.nlink(),
        "uid": file.uid(),
        "gid": file.gid(),
        "rdev": file.rdev(),
        "blksize": file.blksize(),
        "ino": file.ino(),
        "size": file.size(),
        "blocks": file.blocks(),
        "atimeMs": milliseconds(file.atime(), file.atime_nsec()),
        "mtimeMs": milliseconds(file.mtime(), file.mtime_nsec()),
        "ctimeMs": milliseconds(file.ctime(), file.ctime_nsec()),
        "birthtimeMs": age.unwrap_or_default().as_secs_f64() * 1e3,
    })
}
