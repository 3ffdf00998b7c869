//! What the private file tree of a `strict` kernel is made of.

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use serde::{Deserialize, Serialize};

use crate::grants::{GIT_CONTROLS, TMP, own_tmp};
use crate::paths::{open_real, within};
use crate::plan::outermost;
use crate::system::{DEVICES, SHARED_MEMORY, SYSTEM};
use crate::{Explain, Needs, Plan, Policy, SandboxError};

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
];

/// An empty file system that Landlock grants whole, and that is the root of every copy's tree.
///
/// A kernel's rules name the files that existed when it started. So they would not cover the mounts
/// that are made for a copy, unless those lie beneath a folder that they do name.
pub(crate) const ROOT_OF_COPIES: &str = "/dev/.copies";

/// Where a kernel finds the folder that it was lent, which it can do without.
pub(crate) const LENT: &str = "/dev/.lent";

/// What stands at a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Mount {
    /// The host's own file, folder or link.
    ReadOnly,
    Writable,
    /// A writable folder that lies at another path on the host.
    Moved(PathBuf),
    /// What would stand at another path.
    Of(PathBuf, Box<Mount>),
    /// A read-only folder with nothing in it but what is mounted beneath.
    Empty,
    /// Covers a file.
    Blank,
    Link(PathBuf),
    Processes,
    SharedMemory,
    Terminals,
}

/// Lists the mounts, each after those that it lies in.
pub(crate) fn layout(
    policy: &Policy,
    needs: &Needs,
    plan: &Plan,
) -> Result<Vec<(PathBuf, Mount)>, SandboxError> {
    let shown = SYSTEM.shown.iter().chain(&needs.reach.shown);
    let shown = shown.filter(|path| !within(path, &plan.writable));
    let mut read_only = outermost(shown.chain(&plan.readable));
    read_only.retain(|path| path.exists());
    let from_host = |path: &Path| within(path, read_only.iter().chain(&plan.writable));

    let mut tree = BTreeMap::from([(PathBuf::from("/"), Mount::Empty)]);
    for link in SYSTEM.links.iter().chain(&needs.reach.links) {
        if !from_host(&link.at) {
            tree.insert(link.at.clone(), Mount::Link(link.target.clone()));
        }
    }
    tree.extend(read_only.iter().map(|at| (at.clone(), Mount::ReadOnly)));
    tree.extend(plan.writable.iter().map(|at| (at.clone(), Mount::Writable)));
    for root in policy.guards_git_in() {
        protect_git(root, &plan.writable, &mut tree)
            .explain(format_args!("protect {}/.git", root.display()))?;
    }
    for hidden in outermost(policy.hidden.iter()) {
        if from_host(&hidden) {
            hide(&hidden, &plan.writable, &mut tree)
                .explain(format_args!("hide {}", hidden.display()))?;
        }
    }

    // An interpreter beneath it is no different from a `read` path.
    let is_free = !read_only.iter().any(|path| path.starts_with(TMP));
    if let Some(folder) = own_tmp(policy).filter(|_| is_free) {
        give_own_tmp(folder, &mut tree);
    }

    tree.retain(|at, _| !at.starts_with("/proc"));
    tree.insert("/proc".into(), Mount::Processes);
    if from_host(Path::new("/dev")) {
        tree.insert("/dev".into(), Mount::Empty);
    }
    tree.extend(DEVICES.iter().map(|at| (at.into(), Mount::ReadOnly)));
    tree.extend(DEVICE_LINKS.map(|(at, target)| (at.into(), Mount::Link(target.into()))));
    tree.insert("/dev/pts".into(), Mount::Terminals);
    tree.insert(ROOT_OF_COPIES.into(), Mount::Empty);
    tree.entry(SHARED_MEMORY.into())
        .or_insert(Mount::SharedMemory);
    Ok(tree.into_iter().collect())
}

/// The same tree for a copy that has other files, to be made from within the first one.
///
/// Landlock grants all of it, so it shows nothing but what may be read.
pub(crate) fn layout_for_copy(plan: &Plan) -> Vec<(PathBuf, Mount)> {
    let mut tree: Tree = plan.mounts.iter().cloned().collect();
    let granted = (plan.readable.iter().chain(&plan.writable)).chain(&plan.devices);
    let is_shown_whole =
        |at: &PathBuf, mount: &mut Mount| *mount == Mount::ReadOnly && !within(at, granted.clone());
    let shown: Vec<_> = tree.extract_if(.., is_shown_whole).map(|it| it.0).collect();
    let parts = (plan.readable.iter()).filter(|path| within(path, &shown) && path.exists());
    tree.extend(parts.map(|at| (at.clone(), Mount::ReadOnly)));
    let links = plan.shown_links.iter().filter(|it| within(&it.at, &shown));
    tree.extend(links.map(|link| (link.at.clone(), Mount::Link(link.target.clone()))));
    if let Some(Mount::Of(original, _)) = tree.get_mut(Path::new(LENT)) {
        *original = LENT.into();
    }
    // Only the namespace that owns the process ids may mount a new one.
    tree.insert("/proc".into(), Mount::ReadOnly);
    tree.insert("/".into(), Mount::Moved(ROOT_OF_COPIES.into()));
    tree.into_iter().collect()
}

type Tree = BTreeMap<PathBuf, Mount>;

/// If the folder cannot serve, `/tmp` stays read-only.
fn give_own_tmp(folder: PathBuf, tree: &mut Tree) {
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let beneath = tree
        .keys()
        .filter_map(|at| at.strip_prefix(TMP).ok()?.iter().next());
    let tops: Vec<_> = beneath.map(|name| Path::new(TMP).join(name)).collect();
    let has_link = tops
        .iter()
        .any(|top| matches!(tree.get(top), Some(Mount::Link(_))));
    if has_link || open_real(&folder, OFlags::PATH | OFlags::DIRECTORY).is_err() {
        return;
    }
    // As mount points, neither these nor the folder can be swapped before the next kernel starts.
    for top in tops {
        tree.entry(top).or_insert(Mount::Empty);
    }
    tree.insert(folder.clone(), Mount::Writable);
    tree.insert(TMP.into(), Mount::Moved(folder));
}

fn protect_git(root: &Path, writable: &[PathBuf], tree: &mut Tree) -> io::Result<()> {
    let git = root.join(".git");
    match git.symlink_metadata() {
        Err(_) => {}
        Ok(found) if found.is_dir() => {
            let [hooks, config] = GIT_CONTROLS;
            let folder = open_real(&git, OFlags::PATH)?;
            // Only what exists can be mounted on. What we may not create, a cell may not either.
            let _ = mkdirat(&folder, hooks, Mode::from(0o777));
            let create = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let _ = openat(&folder, config, create, Mode::from(0o666));
            for control in GIT_CONTROLS.map(|name| git.join(name)) {
                if control.symlink_metadata().is_ok() {
                    fix_in_place(&control, Mount::ReadOnly, writable, tree);
                }
            }
        }
        // A work tree's `.git` is a file that says where the hooks and config are.
        Ok(_) => fix_in_place(&git, Mount::ReadOnly, writable, tree),
    }
    Ok(())
}

fn hide(hidden: &Path, writable: &[PathBuf], tree: &mut Tree) -> io::Result<()> {
    if !hidden.exists() {
        // Else a cell could create it with settings of its own, or read what the user puts there.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(hidden);
        if within(hidden, writable) {
            made?;
        }
    }
    if hidden.is_dir() {
        fix_in_place(hidden, Mount::Empty, writable, tree);
    } else if hidden.exists() {
        fix_in_place(hidden, Mount::Blank, writable, tree);
    }
    Ok(())
}

/// A mount point cannot be renamed, but a folder above it can, which would free its path for a
/// cell to fill. So those folders become mount points too.
fn fix_in_place(path: &Path, mount: Mount, writable: &[PathBuf], tree: &mut Tree) {
    tree.insert(path.into(), mount);
    let above = path.ancestors().skip(1);
    for folder in above.take_while(|folder| within(folder, writable)) {
        tree.entry(folder.into()).or_insert(Mount::Writable);
    }
}
