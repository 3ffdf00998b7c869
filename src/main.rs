//! The `cellkeep` command. No lifecycle rule lives here.
//!
//! `command` picks one of the front ends `cli`, `rpc` and `mcp`, none of which imports another.
//! What they share lies below them, in the other folders.

mod agent;
mod cli;
mod command;
mod config;
mod console;
mod daemon;
mod mcp;
mod mcp_transport;
mod protocol;
mod rpc;
mod upstream;

use cellkeep_manager::end_log;
use console::log_queue::LogQueue;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::MakeWriterExt;

fn main() {
    agent::serve_if_asked();
    let command = command::parse();
    let level = std::env::var("CELLKEEP_LOG")
        .ok()
        .and_then(|level| level.parse().ok());
    let cell_ends = (|| LogQueue).with_filter(|line| line.target() == end_log::TARGET);
    tracing_subscriber::fmt()
        .with_writer(cell_ends.or_else(std::io::stderr))
        .log_internal_errors(false)
        .with_max_level(level.unwrap_or(LevelFilter::WARN))
        .init();
    // The usual soft limit of 1,024 is too few for hundreds of kernels and pollers.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: most,
            maximum: most,
        },
    );

    // Each arena keeps the most that it ever held, and by default there are eight a processor.
    let processors = std::thread::available_parallelism().map_or(1, |count| count.get());
    // SAFETY: it only sets a limit, and no other thread is allocating.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, processors as libc::c_int) };

    // One thread: a request then reaches its kernel and comes back without waking another.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let code = match runtime {
        Ok(ref runtime) => runtime.block_on(command.run()),
        Err(ref error) => console::Failure::new(format!("Cannot start: {error}.")).report(),
    };
    // Dropping the runtime would wait for a thread that reads the terminal.
    std::process::exit(code.into());
}
