//! An overlay on the workspace alone, for a staged session.

use std::fs::DirBuilder;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fspick};
use rustix::thread::move_into_link_name_space;

use super::{c_path, fill, mount_all, placeholder, take_after};
use crate::OwnFiles;
use crate::namespaces::in_child;
use crate::paths::open_real;

/// The manager's hold on the mount.
pub struct Overlay {
    /// The workspace as cells see it.
    pub top: OwnedFd,
    control: OwnedFd,
}

impl Overlay {
    /// The changes go to `upper`, an empty folder in `stage`, and `work` is made beside it. It blocks.
    pub fn mount(
        workspace: &Path,
        stage: &Path,
        upper: &str,
        work: &str,
    ) -> io::Result<(OwnFiles, Self)> {
        DirBuilder::new().mode(0o700).create(stage.join(work))?;
        // They outlive the manager, so unlike a fork's they are not `volatile`.
        let options = format!("upperdir={upper},workdir={work}");
        let upper = stage.join(upper);
        take_after(&upper, workspace)?;
        let mut own = mount_all([(workspace.to_owned(), options)], stage)?;
        own.staged_in = Some(upper);

        let (point, mut top, mut control) = (c_path(workspace)?, placeholder()?, placeholder()?);
        let pick = || {
            for namespace in &own.namespaces {
                move_into_link_name_space(namespace.as_fd(), None)?;
            }
            fill(&mut top, open_real(&*point, OFlags::PATH)?)?;
            let itself = FsPickFlags::FSPICK_EMPTY_PATH | FsPickFlags::FSPICK_CLOEXEC;
            fill(&mut control, fspick(&top, c"", itself)?)
        };
        // SAFETY: the child makes system calls only.
        unsafe { in_child(libc::CLONE_FILES, pick) }?;
        Ok((own, Self { top, control }))
    }

    /// Has the overlay forget its look-ups, so that it shows what the host has made or replaced.
    /// Linux does that on any reconfiguring, though it does not promise to.
    pub fn look_afresh(&self) {
        let _ = fsconfig_reconfigure(&self.control);
    }
}
