//! The one answer to "may this program run outside the sandbox?"

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::once_writable;
use crate::paths::{Route, within};

/// The reason to believe that a path is the user's choice. Without one, nothing runs.
#[derive(Debug, Clone, Copy)]
pub enum Warrant<'a> {
    /// The user's settings or `PATH` name it, or it is a part of something that has a warrant.
    Named,
    /// It was reached through a place that cells tend to get, such as a venv, perhaps under a
    /// manager whose record we lack. So it must lie in one of these folders, or be the work of a
    /// user whom no cell can be.
    InstalledIn(&'a [PathBuf]),
}

/// Why a path may not be run, as a clause.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("cells can write {0:?}")]
    Writable(PathBuf),
    #[error(
        "cells can write {0:?}, or once could (see once-writable/paths in cellkeep's state folder)"
    )]
    OnceWritable(PathBuf),
    #[error("{0:?} is not where such programs are installed")]
    Unwarranted(PathBuf),
    #[error("{0}")]
    Unknown(String),
}

/// Allows a program, or a folder or file that one loads, only if it has a warrant and no cell can
/// have chosen where the path leads or anything beneath it. Whatever cannot be learnt is a denial.
///
/// `also_writable` holds real paths that cells can write though no session has been granted them.
pub fn may_run_unconfined(
    path: &Path,
    warrant: Warrant,
    also_writable: &[PathBuf],
) -> Result<(), Denial> {
    if path.is_relative() {
        return Err(Denial::Unknown(format!("{path:?} is not absolute")));
    }
    once_writable::refresh().map_err(|unreadable| Denial::Unknown(unreadable.0))?;
    let route = Route::follow(path)
        .map_err(|error| Denial::Unknown(format!("{path:?} cannot be followed: {error}")))?;
    let links = route.links.iter().map(|link| &link.at);
    for step in links.chain(&route.left).chain([&route.real]) {
        if within(step, also_writable) {
            return Err(Denial::Writable(step.clone()));
        }
        if once_writable::covers(step) {
            return Err(Denial::OnceWritable(step.clone()));
        }
    }
    let real = route.real;
    if also_writable.iter().any(|root| root.starts_with(&real)) {
        return Err(Denial::Writable(real));
    }
    if once_writable::touches(&real) {
        return Err(Denial::OnceWritable(real));
    }
    match warrant {
        Warrant::Named => Ok(()),
        Warrant::InstalledIn(places) if within(&real, places) || is_only_roots(&real) => Ok(()),
        Warrant::InstalledIn(_) => Err(Denial::Unwarranted(real)),
    }
}

fn is_only_roots(real: &Path) -> bool {
    let is_roots = |step: &Path| step.metadata().is_ok_and(|found| found.uid() == 0);
    !geteuid().is_root() && real.ancestors().all(is_roots)
}
