//! Lets a zygote run its interpreter from a read-only mount.
//!
//! `/proc/self/exe` leads to the mount that a program was started from, whatever is mounted later.
//! Landlock would stop a `strict` kernel from writing there, but not from changing the file's mode.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{DupFlags, Errno, dup3};
use rustix::process::fchdir;

use crate::mounts::make_read_only;
use crate::namespaces::in_child;
use crate::paths::{hold, own_path};
use crate::{Explain, SandboxError};

/// A program, in a copy of the host's mounts where all are read-only.
pub struct ReadOnlyView {
    /// Runs the program for as long as this view is held.
    pub program: PathBuf,
    /// Linux can name the program's true path only while this stays open.
    pub namespace: OwnedFd,
    _folder: OwnedFd,
}

impl ReadOnlyView {
    pub fn of(program: &Path) -> Result<Self, SandboxError> {
        let view = program.canonicalize().and_then(|real| Self::of_real(&real));
        view.explain(format_args!("mount {} read-only", program.display()))
    }

    fn of_real(program: &Path) -> io::Result<Self> {
        let (parent, name) = (program.parent().zip(program.file_name())).ok_or(Errno::INVAL)?;
        let mut folder = hold(parent)?;
        let mut namespace = folder.try_clone()?;
        // The child shares our descriptors, and swaps these two for its own.
        let swap = || {
            // The current folder moves into the new namespace, with no search of those above it.
            fchdir(&folder)?;
            // SAFETY: a new mount namespace changes nothing that Rust relies on.
            crate::error::checked(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
            make_read_only(&hold("/")?, libc::AT_RECURSIVE)?;
            let own = open("/proc/self/ns/mnt", OFlags::CLOEXEC, Mode::empty())?;
            dup3(own, &mut namespace, DupFlags::CLOEXEC)?;
            let here = hold("/proc/self/cwd")?;
            Ok(dup3(here, &mut folder, DupFlags::CLOEXEC)?)
        };
        // SAFETY: the child makes system calls only.
        unsafe { in_child(libc::CLONE_NEWUSER | libc::CLONE_FILES, swap) }?;
        Ok(Self {
            program: own_path(&folder).join(name),
            namespace,
            _folder: folder,
        })
    }
}
