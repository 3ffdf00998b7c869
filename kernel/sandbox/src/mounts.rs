//! Builds the private file tree of a `strict` kernel, and moves the keeper into it.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{
    FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, mknodat, openat2, symlinkat,
};
use rustix::io::Errno;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags,
    OpenTreeFlags, UnmountFlags, fsconfig_create, fsconfig_set_string, fsmount, fsopen,
    mount_change, move_mount, open_tree, unmount,
};
use rustix::process::{fchdir, pivot_root};

use crate::layout::{LENT, Mount};
use crate::paths::open_real;
use crate::{Explain, Plan, SandboxError};

/// `stand_ins` are mounts that take the places of the plan's writable roots, or else none.
pub(crate) fn enter_private_tree(
    plan: &Plan,
    tree: &[(PathBuf, Mount)],
    stand_ins: &[OwnedFd],
) -> Result<(), SandboxError> {
    own_the_mounts().explain("make the mounts private")?;
    for (path, mount) in plan.roots.iter().zip(stand_ins) {
        (open_real(path, OFlags::PATH).and_then(|point| attach(mount, &point)))
            .explain(format_args!("mount the session's {}", path.display()))?;
    }
    let Some(((top, top_mount), beneath)) = tree.split_first() else {
        return Err(SandboxError("the sandbox's plan has no root".into()));
    };
    // Paths still resolve in the old root, although the new one is mounted over it.
    let root = source(top, top_mount, plan)
        .and_then(|root| attach(&root, &open_real(top, OFlags::PATH)?).map(|()| root))
        .explain("mount a new root")?;
    let mut to_seal = Vec::new();
    for (path, mount) in beneath {
        let placed = place(root.as_fd(), path, mount, plan);
        if placed.is_err() && path == Path::new(LENT) {
            continue;
        }
        let placed = placed.explain(format_args!("mount {}", path.display()))?;
        to_seal.extend(placed.filter(|_| *mount == Mount::Empty));
    }
    let is_skeleton = matches!(top_mount, Mount::Empty | Mount::Moved(_));
    for empty in to_seal.iter().chain(is_skeleton.then_some(&root)) {
        make_read_only(empty, 0).explain("make the new root read-only")?;
    }
    fchdir(&root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .explain("leave the host's file tree")
}

/// Allocates nothing.
pub(crate) fn own_the_mounts() -> io::Result<()> {
    // SAFETY: the process has one thread, and its descriptors stay as they are.
    crate::error::checked(unsafe { libc::unshare(libc::CLONE_NEWNS) })?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    Ok(mount_change(c"/", private)?)
}

fn place(root: BorrowedFd, path: &Path, mount: &Mount, plan: &Plan) -> io::Result<Option<OwnedFd>> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    if let Mount::Link(target) = mount {
        unless_there(symlinkat(target, folder(root, parent)?, name))?;
        return Ok(None);
    }
    let source = source(path, mount, plan)?;
    let point = if FileType::from_raw_mode(fstat(&source)?.st_mode).is_dir() {
        folder(root, path)?
    } else {
        find(root, path).or_else(|_| {
            let parent = folder(root, parent)?;
            unless_there(mknodat(
                parent,
                name,
                FileType::RegularFile,
                Mode::empty(),
                0,
            ))?;
            io::Result::Ok(find(root, path)?)
        })?
    };
    attach(&source, &point)?;
    Ok(Some(source))
}

/// The copies of a kernel all build their trees in one skeleton.
fn unless_there(made: rustix::io::Result<()>) -> rustix::io::Result<()> {
    made.or_else(|errno| (errno == Errno::EXIST).then_some(()).ok_or(errno))
}

fn source(path: &Path, mount: &Mount, plan: &Plan) -> io::Result<OwnedFd> {
    match mount {
        Mount::Writable => copy_of(path, OFlags::empty()),
        Mount::Moved(original) => copy_of(original, OFlags::empty()),
        Mount::Of(original, mount) => source(original, mount, plan),
        Mount::ReadOnly | Mount::Blank => {
            let blank = Path::new("/dev/null");
            let original = if *mount == Mount::Blank { blank } else { path };
            // A link is mounted as itself, which only keeps it from being replaced.
            let copy = copy_of(original, OFlags::NOFOLLOW)?;
            make_read_only(&copy, libc::AT_RECURSIVE)?;
            Ok(copy)
        }
        Mount::Empty => Ok(new_file_system(c"tmpfs", &[("mode", "755")])?),
        Mount::SharedMemory => {
            let size = format!("{}m", plan.memory_mb.clamp(1, 1 << 30));
            Ok(new_file_system(c"tmpfs", &[("size", &size)])?)
        }
        Mount::Terminals => {
            let options = [("ptmxmode", "666"), ("max", "64")];
            Ok(new_file_system(c"devpts", &options)?)
        }
        Mount::Processes => Ok(new_file_system(c"proc", &[])?),
        Mount::Link(_) => Err(Errno::INVAL.into()),
    }
}

/// With a `CStr` this allocates nothing.
pub(crate) fn copy_of(path: impl rustix::path::Arg, flags: OFlags) -> io::Result<OwnedFd> {
    let whole_copy = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let original = open_real(path, OFlags::PATH | flags)?;
    Ok(open_tree(original, c"", whole_copy)?)
}

/// With no options this allocates nothing, so a child forked from many threads may call it.
pub(crate) fn new_file_system(
    kind: &CStr,
    options: &[(&str, &str)],
) -> rustix::io::Result<OwnedFd> {
    let context = fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        fsconfig_set_string(&context, *name, *value)?;
    }
    fsconfig_create(&context)?;
    let mut attributes = MountAttrFlags::MOUNT_ATTR_NOSUID;
    if kind == c"proc" {
        attributes |= MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOEXEC;
        // Root owns files such as `meminfo`, and a mode that it gave one would hold for the host.
        attributes |= MountAttrFlags::MOUNT_ATTR_RDONLY;
    }
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)
}

fn attach(source: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let by_descriptor =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(source, c"", point, c"", by_descriptor)?)
}

fn find(root: BorrowedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    openat2(root, path, flags, Mode::empty(), resolve)
}

fn folder(root: BorrowedFd, path: &Path) -> io::Result<OwnedFd> {
    match (find(root, path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            unless_there(mkdirat(folder(root, parent)?, name, Mode::from(0o755)))?;
            Ok(find(root, path)?)
        }
        (found, _) => Ok(found?),
    }
}

pub(crate) fn make_read_only(mount: &OwnedFd, flags: libc::c_int) -> io::Result<()> {
    set_read_only(mount, flags, true)
}

pub(crate) fn set_read_only(mount: &OwnedFd, flags: libc::c_int, is_on: bool) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: if is_on { libc::MOUNT_ATTR_RDONLY } else { 0 },
        attr_clr: if is_on { 0 } else { libc::MOUNT_ATTR_RDONLY },
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: the path and the structure outlive the call, which is told the structure's size.
    crate::error::checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            libc::AT_EMPTY_PATH | flags,
            &raw const change,
            size_of_val(&change),
        )
    })
    .map(drop)
}
