//! The first process of a Python kernel, embedded in cellkeep.
//!
//! It either becomes a zygote or forks one keeper, whose kernel starts its interpreter only once
//! it is confined.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use cellkeep_keeper::numbers::{self, PROGRAM};
use cellkeep_keeper::socket;
use cellkeep_keeper::supervisor::starter;
use cellkeep_keeper::wire::ToStarter;
use cellkeep_sandbox::ReadOnlyView;

fn main() -> ExitCode {
    starter::run(start)
}

fn start() -> io::Result<()> {
    let view;
    let (mut command, python) = match socket::next_request()? {
        (
            ToStarter::Zygote {
                program: python,
                cache,
                read_only,
            },
            program,
        ) => {
            let mut path = &python;
            if read_only {
                view = ReadOnlyView::of(&python).map_err(io::Error::other)?;
                numbers::place(view.namespace.as_fd(), numbers::VIEW)?;
                path = &view.program;
            }
            let mut command = interpreter(path.as_ref(), &["-I", "-S", "-u"], program)?;
            command.arg0(&python).arg("cellkeep-zygote").arg(cache);
            (command, python)
        }
        (ToStarter::Keeper(outline), mut descriptors) => {
            let program = descriptors.split_off(descriptors.len().min(3));
            let Some(confined) = starter::fork_keeper(outline, descriptors)? else {
                return Ok(());
            };
            let python = confined.executable;
            // The bytecode compiler comes with fewer files, and must run nothing that is installed.
            let (flags, role) = match program.len() == PROGRAM.len() {
                true => ("-u", "cellkeep-kernel"),
                false => ("-IS", "cellkeep-compiler"),
            };
            let mut command = interpreter(python.as_ref(), &[flags], program)?;
            command.arg(role);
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

/// An interpreter that will run the program's files: the boot script, the guest and the sources.
fn interpreter(python: &OsStr, flags: &[&str], program: Vec<OwnedFd>) -> io::Result<Command> {
    for (file, number) in program.into_iter().zip(PROGRAM) {
        numbers::place(file, number)?;
    }
    let mut command = Command::new(python);
    command.args(flags);
    command.arg(format!("/proc/self/fd/{}", PROGRAM[0]));
    Ok(command)
}
