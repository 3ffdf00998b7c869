//! Gives a session files of its own: an overlay on each of its writable paths.
//!
//! The overlays are mounted once, in namespaces that only descriptors keep alive. The manager works
//! through their root, and each kernel gets copies of the mounts.

mod changes;
mod moves;
mod overlay;

use std::ffi::CString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{DupFlags, dup3};
use rustix::mount::{MountFlags, mount, mount_remount};
use rustix::process::chdir;
use rustix::thread::move_into_link_name_space;

pub use self::changes::{copy_data, is_opaque};
pub use self::moves::{is_overlay, rename};
pub use self::overlay::Overlay;
use crate::grants::own_tmp;
use crate::mounts::{copy_of, own_the_mounts};
use crate::namespaces::{in_child, in_mapped_child};
use crate::paths::{hold, open_real};
use crate::plan::writable_roots;
use crate::{OwnFiles, Policy};

/// Each travels to a keeper as a descriptor.
pub const MOST_ROOTS: usize = 12;
const FLAGS: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Starts with the files that `policy` sees, and keeps the changes in a new folder. It blocks.
/// The error completes "the session cannot have files of its own, as ...".
pub fn create(policy: &Policy, changes: &Path) -> Result<OwnFiles, String> {
    let roots = writable_roots(policy);
    if !policy.level.has_namespaces() {
        let level = policy.level.as_str();
        return Err(format!("that needs the strict sandbox, and it has {level}"));
    }
    if roots.len() > MOST_ROOTS {
        return Err(format!("it has over {MOST_ROOTS} writable paths"));
    }
    if let Some(file) = roots.iter().find(|root| !root.is_dir()) {
        return Err(format!("its writable path {file:?} is no folder"));
    }
    // Only read-only mounts would guard them, and those let a device be written.
    let holds_devices = |path: &Path| path.starts_with("/dev") || path == Path::new("/");
    if let Some(path) = policy.read.iter().find(|path| holds_devices(path)) {
        return Err(format!("its `read` path {path:?} holds devices"));
    }
    let _ = own_tmp(policy).map(|folder| DirBuilder::new().mode(0o700).create(folder));
    for (index, root) in roots.iter().enumerate() {
        let earlier = (policy.own_files.as_ref()).and_then(|it| match &it.staged_in {
            Some(upper) => (*root == policy.workspace).then(|| upper.clone()),
            None => Some(it.changes.join(format!("{index}/upper"))),
        });
        prepare(root, earlier.as_deref(), &changes.join(index.to_string()))
            .map_err(|error| format!("its changes to {root:?} cannot be copied: {error}"))?;
    }
    // Nothing outlives the manager, so no write need ever be synced.
    let options =
        (0..).map(|index| format!("volatile,upperdir={index}/upper,workdir={index}/work"));
    mount_all(roots.into_iter().zip(options), changes).map_err(|error| {
        format!(
            "an overlay cannot be mounted: {error}. The state folder must lie on a local file \
             system that is no overlay itself, and nothing may be mounted inside a writable path"
        )
    })
}

fn prepare(root: &Path, earlier: Option<&Path>, layer: &Path) -> io::Result<()> {
    let (upper, mut folders) = (layer.join("upper"), DirBuilder::new());
    folders.recursive(true).mode(0o700);
    folders.create(layer.join("work"))?;
    folders.create(&upper)?;
    if let Some(earlier) = earlier {
        changes::copy(earlier, &upper)?;
    }
    take_after(&upper, root)
}

/// An overlay's top has the owner and mode of its upper folder. Only root can pass on the owner.
fn take_after(upper: &Path, root: &Path) -> io::Result<()> {
    let original = root.metadata()?;
    let _ = chown(upper, Some(original.uid()), Some(original.gid()));
    fs::set_permissions(upper, original.permissions())
}

/// Each root comes with its options, whose paths start at `changes`.
fn mount_all(
    roots: impl IntoIterator<Item = (PathBuf, String)>,
    changes: &Path,
) -> io::Result<OwnFiles> {
    let mut layers = Vec::new();
    for (root, options) in roots {
        let lower = placeholder()?;
        let options = format!(
            "userxattr,lowerdir=/proc/self/fd/{},{options}",
            lower.as_raw_fd()
        );
        layers.push((c_path(&root)?, lower, CString::new(options)?));
    }
    let mut own = OwnFiles {
        changes: changes.into(),
        staged_in: None,
        root: placeholder()?,
        namespaces: [placeholder()?, placeholder()?],
    };
    let changes = c_path(changes)?;
    let work = || {
        own_the_mounts()?;
        chdir(&changes)?;
        // The temporary folder may lie in the workspace, whose overlay would then be in the way.
        for (root, lower, _) in &mut layers {
            fill(lower, open_real(&**root, OFlags::PATH)?)?;
        }
        for (root, _, options) in &layers {
            mount(c"overlay", root, c"overlay", FLAGS, &**options)?;
        }
        let names = [c"/proc/self/ns/user", c"/proc/self/ns/mnt"];
        for (name, place) in names.into_iter().zip(&mut own.namespaces) {
            fill(place, open(name, OFlags::CLOEXEC, Mode::empty())?)?;
        }
        fill(&mut own.root, open_real(c"/", OFlags::PATH)?)
    };
    // SAFETY: the child makes system calls only.
    unsafe { in_mapped_child(work) }?;
    Ok(own)
}

/// What a keeper needs to give a kernel the files that `policy` sees: a mount for each writable
/// root, and then the folder that `tempMb` limits. It blocks.
pub fn for_keeper(policy: &Policy) -> io::Result<Vec<OwnedFd>> {
    let (own, mut mounts) = (policy.own_files.as_deref(), Vec::new());
    for root in writable_roots(policy) {
        mounts.push((c_path(&root)?, placeholder()?));
    }
    let work = || {
        for namespace in own.iter().flat_map(|own| &own.namespaces) {
            move_into_link_name_space(rustix::fd::AsFd::as_fd(namespace), None)?;
        }
        for (root, place) in &mut mounts {
            if own.is_some() {
                // This has the overlay forget what it found missing, and the manager has made since.
                let _ = mount_remount(&**root, FLAGS, c"");
            }
            fill(place, copy_of(&**root, OFlags::empty())?)?;
        }
        Ok(())
    };
    // SAFETY: the child makes system calls only.
    unsafe {
        match own {
            Some(_) => in_child(libc::CLONE_FILES, work),
            None => in_mapped_child(work),
        }
    }?;
    let limited = hold(policy.limited_folder())?;
    Ok(mounts.into_iter().map(|it| it.1).chain([limited]).collect())
}

/// A number in our table of descriptors, which a child that shares the table will [`fill`].
fn placeholder() -> io::Result<OwnedFd> {
    Ok(hold("/")?)
}

fn fill(place: &mut OwnedFd, with: OwnedFd) -> io::Result<()> {
    Ok(dup3(with, place, DupFlags::CLOEXEC)?)
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
