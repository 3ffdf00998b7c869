//! The first process of a Jupyter kernel. It forks the keeper, whose confined child is this guest.

mod client;
mod implementation;
mod input;
mod kernel;
mod link;
mod outputs;
mod ports;
mod runner;
mod start;
mod startup;

use std::io;
use std::process::ExitCode;

use cellkeep_keeper::socket;
use cellkeep_keeper::supervisor::starter;
use cellkeep_keeper::wire::ToStarter;

fn main() -> ExitCode {
    starter::run(|| {
        let (ToStarter::Keeper(outline), mut descriptors) = socket::next_request()? else {
            return Err(io::Error::other("a Jupyter kernel has no zygote"));
        };
        let library = descriptors.pop().ok_or(io::ErrorKind::InvalidInput)?;
        if starter::fork_keeper(outline, descriptors)?.is_none() {
            return Ok(());
        }
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        (runtime.enable_all().build()?).block_on(kernel::serve(library))
    })
}
