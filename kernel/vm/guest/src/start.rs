//! One small program with two jobs: on the host it starts the monitor, and in the machine the agent.

#[path = "../../src/boot.rs"]
mod boot;
mod init;
mod monitor;

use std::process::ExitCode;

fn main() -> ExitCode {
    match std::env::args_os()
        .nth(1)
        .is_some_and(|it| it == boot::INIT)
    {
        true => init::run(),
        false => cellkeep_keeper::supervisor::starter::run(monitor::start),
    }
}
