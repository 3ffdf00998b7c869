//! The first process of a Python kernel, embedded in cellkeep.
//!
//! It sheds what the manager inherited, then either becomes a zygote or forks one keeper, whose
//! kernel starts its interpreter only once it is confined.

// The guest uses the rest of these modules.
#![allow(dead_code)]

mod board;
mod keeper;
mod layout;
mod os;
mod processor;
mod socket;
mod thread_image;
#[path = "../../src/wire/mod.rs"]
mod wire;

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use cellkeep_sandbox::ReadOnlyView;
use layout::PROGRAM;
use rustix::process::{Resource, WaitOptions, getrlimit, wait};
use wire::ToStarter;

fn main() -> ExitCode {
    match start() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn start() -> io::Result<()> {
    shed_inheritance();
    if getrlimit(Resource::Nofile)
        .current
        .is_some_and(|limit| limit < 256)
    {
        return Err(io::Error::other(
            "it needs 256 descriptors; raise `ulimit -n`",
        ));
    }
    let view;
    let (mut command, python) = match socket::next_request()? {
        (
            ToStarter::Zygote {
                python,
                cache,
                read_only,
            },
            program,
        ) => {
            let mut path = &python;
            if read_only {
                view = ReadOnlyView::of(&python).map_err(io::Error::other)?;
                layout::place(view.namespace.as_fd(), layout::VIEW)?;
                path = &view.program;
            }
            let mut command = interpreter(path.as_ref(), &["-I", "-S", "-u"], program)?;
            command.arg0(&python).arg("cellkeep-zygote").arg(cache);
            (command, python)
        }
        (ToStarter::Keeper(outline), mut descriptors) => {
            let program = descriptors.split_off(descriptors.len().min(3));
            let Some(confined) = keeper::spawn(outline, descriptors)? else {
                // An orphaned keeper would stay a zombie in a container whose PID 1 reaps nothing.
                let _ = wait(WaitOptions::empty());
                return Ok(());
            };
            let python = confined.executable;
            let mut command = interpreter(python.as_ref(), &["-u"], program)?;
            command.arg("cellkeep-kernel");
            command.env_clear().envs(confined.environment);
            (command, python)
        }
    };
    let error = command.exec();
    Err(io::Error::other(format!(
        "cannot run {}: {error}",
        python.display()
    )))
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

/// An interpreter that will run the program's files: the boot script, the guest and the sources.
fn interpreter(python: &OsStr, flags: &[&str], program: Vec<OwnedFd>) -> io::Result<Command> {
    for (file, number) in program.into_iter().zip(PROGRAM) {
        layout::place(file, number)?;
    }
    let mut command = Command::new(python);
    command.args(flags);
    command.arg(format!("/proc/self/fd/{}", PROGRAM[0]));
    Ok(command)
}
