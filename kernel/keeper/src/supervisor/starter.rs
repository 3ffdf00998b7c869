//! What the first process of every kernel does: the manager runs it, and it forks the keeper.

use std::io;
use std::os::fd::OwnedFd;
use std::process::ExitCode;

use cellkeep_sandbox::Outline;
use rustix::process::{Resource, WaitOptions, getrlimit, wait};

use super::Confined;
use crate::os;

/// The whole of a starter's `main`. What it prints are its last words to the manager.
pub fn run(start: fn() -> io::Result<()>) -> ExitCode {
    shed_inheritance();
    let descriptors = getrlimit(Resource::Nofile).current;
    let result = match descriptors {
        Some(..256) => Err(io::Error::other(
            "it needs 256 descriptors; raise `ulimit -n`",
        )),
        _ => start(),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns at once in the confined kernel, and with `None` in the starter once the keeper has ended.
pub fn fork_keeper(outline: Outline, descriptors: Vec<OwnedFd>) -> io::Result<Option<Confined>> {
    let confined = super::spawn(outline, descriptors)?;
    if confined.is_none() {
        // An orphaned keeper would stay a zombie in a container whose PID 1 reaps nothing.
        let _ = wait(WaitOptions::empty());
    }
    Ok(confined)
}

/// A manager started with `&` ignores SIGINT, and its own parent may have leaked descriptors.
fn shed_inheritance() {
    for signal in 1..=libc::SIGRTMAX() {
        os::set_ignored(signal, false);
    }
    os::SignalSet::of(&[]).apply(libc::SIG_SETMASK);
    // SAFETY: nothing owns a descriptor yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    // Keys pressed at the manager's terminal are for the manager.
    let _ = rustix::process::setsid();
}
