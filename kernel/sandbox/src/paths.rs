//! Following links where we can see them, and opening paths where none may be.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, CWD, Mode, OFlags, ResolveFlags, access, open, openat2};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub at: PathBuf,
    pub target: PathBuf,
}

/// Where an absolute path leads, and by which links. What does not exist is taken as written.
#[derive(Debug)]
pub struct Route {
    pub real: PathBuf,
    pub links: Vec<Link>,
    /// The folders that `..` leads out of. A link in the place of one would change the way.
    pub(crate) left: Vec<PathBuf>,
}

impl Route {
    pub fn follow(path: &Path) -> io::Result<Self> {
        Self::follow_by(path, Path::read_link)
    }

    pub(crate) fn follow_by(
        path: &Path,
        read_link: impl Fn(&Path) -> io::Result<PathBuf>,
    ) -> io::Result<Self> {
        if path.as_os_str().len() >= libc::PATH_MAX as usize {
            return Err(Errno::NAMETOOLONG.into());
        }
        let mut real = PathBuf::from("/");
        let (mut links, mut left) = (Vec::new(), Vec::new());
        let mut ahead: VecDeque<OsString> = path.iter().map(Into::into).collect();
        while let Some(name) = ahead.pop_front() {
            if name == ".." {
                left.push(real.clone());
                real.pop();
            } else if name != "." {
                // Pushing the root starts the path afresh, as an absolute link must.
                real.push(name);
                let Ok(target) = read_link(&real) else {
                    continue;
                };
                if links.len() == MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                for name in target.iter().rev() {
                    ahead.push_front(name.into());
                }
                let at = real.clone();
                links.push(Link { at, target });
                real.pop();
            }
        }
        Ok(Self { real, links, left })
    }
}

/// Opens a path that was judged with its links resolved. It fails if a link has appeared on it
/// since, so what is opened is what was judged.
pub(crate) fn open_real(path: impl rustix::path::Arg, flags: OFlags) -> io::Result<OwnedFd> {
    let flags = flags | OFlags::CLOEXEC;
    let no_links = ResolveFlags::NO_SYMLINKS;
    Ok(openat2(CWD, path, flags, Mode::empty(), no_links)?)
}

/// With `IN_ROOT`, Linux asks for another try if a rename anywhere may have raced with a `..`.
pub(crate) fn open_beneath(
    start: &OwnedFd,
    path: &Path,
    flags: OFlags,
    resolve: ResolveFlags,
) -> rustix::io::Result<OwnedFd> {
    const TRIES: usize = 64;
    let open = || openat2(start, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve);
    let mut tries = std::iter::repeat_with(open).take(TRIES);
    (tries.find(|opened| !matches!(opened, Err(Errno::AGAIN)))).unwrap_or(Err(Errno::AGAIN))
}

/// Holds what a path leads to, by any links, without opening it for reading or writing.
pub(crate) fn hold(path: impl AsRef<Path>) -> rustix::io::Result<OwnedFd> {
    open(path.as_ref(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
}

/// A path to a file that this process holds.
pub fn own_path(held: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", held.as_raw_fd()).into()
}

/// The programs of this name on the manager's `PATH`, in order.
pub fn on_path(name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let paths: Vec<_> = (std::env::split_paths(&folders).map(|it| it.join(&name))).collect();
    (paths.into_iter()).filter(|path| path.is_absolute() && is_program(path))
}

pub fn is_program(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

pub fn within<P: AsRef<Path>>(path: &Path, roots: impl IntoIterator<Item = P>) -> bool {
    roots.into_iter().any(|root| path.starts_with(root))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn dots_apply_after_links_and_a_missing_end_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("a/b")).unwrap();
        symlink("a/b", top.join("relative")).unwrap();
        symlink(top.join("relative"), top.join("absolute")).unwrap();

        let route = Route::follow(&top.join("absolute/../new/./file")).unwrap();

        assert_eq!(route.real, top.join("a/new/file"));
        let passed: Vec<_> = route.links.into_iter().map(|link| link.at).collect();
        assert_eq!(passed, [top.join("absolute"), top.join("relative")]);
    }

    #[test]
    fn a_loop_of_links_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        symlink("loop", folder.path().join("loop")).unwrap();
        let error = Route::follow(&folder.path().join("loop")).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::ELOOP));
    }
}
