//! The keeper: the parent of a kernel and its checkpoint, and the heir of all their orphans.
//!
//! It runs no cell's code and stays outside the sandbox. It signals, kills and promotes when the manager
//! says so, freezes threads for a checkpoint, enforces the limits, and ends every descendant when
//! the manager's socket closes.

mod copies;
pub mod descendants;
mod escort;
mod fittings;
mod freezer;
mod limits;
mod manager;
mod serve;
pub mod starter;
mod storage;
mod tracee;
mod waits;
mod ward;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;

use cellkeep_sandbox::{Outline, Plan};
use rustix::process::{Resource, Signal, getrlimit, set_parent_process_death_signal, setrlimit};

use self::fittings::Fittings;
use self::manager::Manager;
use self::serve::Keeper;
use crate::numbers;
use crate::os::{self, SignalSet};
use crate::progress::Progress;
use crate::wire::{FromKeeper, ToKeeper};

/// What a kernel needs if it has still to start its program.
pub struct Confined {
    pub executable: PathBuf,
    pub environment: Vec<(String, String)>,
}

/// Forks a keeper, which forks a kernel. This returns `None` in the caller, and again in the
/// confined kernel, with its descriptors in place. The caller must have only one thread.
pub fn spawn(outline: Outline, descriptors: Vec<OwnedFd>) -> io::Result<Option<Confined>> {
    let Ok([socket, control, output]) = <[OwnedFd; 3]>::try_from(descriptors) else {
        return Err(io::Error::other("a request lacks its descriptors"));
    };
    let socket = Arc::new(socket);
    let manager = Manager::new(socket.clone());
    // SAFETY: the starter and a zygote have one thread.
    match unsafe { cellkeep_sandbox::fork_keeper(outline.level) } {
        Ok(Some(_)) => Ok(None),
        Err(error) => {
            manager.tell(&FromKeeper::Refused(error.to_string()));
            Ok(None)
        }
        Ok(None) => match start_kernel(Manager::new(socket), outline, control, output) {
            Ok(confined) => Ok(Some(confined)),
            Err(error) => {
                manager.tell(&FromKeeper::Refused(error.to_string()));
                os::exit(1)
            }
        },
    }
}

/// Succeeds only in the kernel.
fn start_kernel(
    mut manager: Manager,
    outline: Outline,
    control: OwnedFd,
    output: OwnedFd,
) -> io::Result<Confined> {
    SignalSet::all().apply(libc::SIG_SETMASK);
    os::set_ignored(libc::SIGCHLD, false);
    manager.wake_on_news()?;
    // SAFETY: no Rust value owns this number, and it need not be open.
    unsafe { libc::close(numbers::VIEW) };
    numbers::place(File::open("/dev/null")?, 0)?;
    for number in [1, 2, numbers::OUTPUT, numbers::ERRORS] {
        numbers::place(output.as_raw_fd(), number)?;
    }
    drop(output);

    let outlined = outline.enter().map_err(io::Error::other)?;
    let ToKeeper::Start {
        plan,
        executable,
        files,
    } = manager.wait_for_request()?
    else {
        return Err(io::Error::other("the keeper was given no plan"));
    };
    let plan: &Plan = Box::leak(plan);
    manager.hand_over_pidfd();
    manager.listen_for_gateway(plan)?;
    let mut files = manager.take_descriptors(files);
    let counted = files.pop().map(Arc::new);
    let cage = plan.enter(outlined, &files).map_err(io::Error::other)?;
    drop(files);
    let (fittings, theirs) = Fittings::new()?;

    // SAFETY: the keeper has one thread until `supervise`.
    let Some(kernel) = (unsafe { os::fork() })? else {
        // Opened only now, it lies on a read-only mount under `strict`.
        numbers::place(File::open("/dev/null")?, 0)?;
        numbers::place(0, numbers::EMPTY)?;
        numbers::place(control, numbers::CONTROL)?;
        numbers::place(theirs.dumps, numbers::DUMP)?;
        numbers::place(theirs.orders, numbers::ORDERS)?;
        numbers::place(fittings.freezer.kernels_end.as_fd(), numbers::FREEZER)?;
        numbers::place(theirs.progress, numbers::PROGRESS)?;
        numbers::place(File::open("/proc/loadavg")?, numbers::LOADAVG)?;
        cage.confine().map_err(io::Error::other)?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        SignalSet::of(&[]).apply(libc::SIG_SETMASK);
        return Ok(Confined {
            executable,
            environment: plan.environment.clone(),
        });
    };

    let page = Progress::map(&theirs.progress);
    drop((control, theirs));
    // With "cellkeep" in its name, `pkill -9 cellkeep` would end it before it had ended the rest.
    let _ = rustix::thread::set_name(c"kernel-keeper");
    // Each copy takes a dozen.
    let mut descriptors = getrlimit(Resource::Nofile);
    descriptors.current = descriptors.maximum;
    let _ = setrlimit(Resource::Nofile, descriptors);
    // On an error the keeper exits, and its death signal ends the kernel, which has run no cell.
    cage.supervise().map_err(io::Error::other)?;
    let mut keeper = Keeper::new(manager, plan, page?, fittings)?;
    (keeper.kernel, keeper.watch.storage.counted) = (Some(kernel), counted);
    keeper.start(|_| Ok(()))?;
    ward::collect_children()
}
