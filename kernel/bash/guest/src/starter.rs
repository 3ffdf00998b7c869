//! The first process of a bash kernel. It forks the keeper, whose confined child is the kernel.

mod kernel;
mod link;
mod report;
mod shell;
mod variables;

use std::io;
use std::process::ExitCode;

use cellkeep_keeper::socket;
use cellkeep_keeper::supervisor::starter;
use cellkeep_keeper::wire::ToStarter;

fn main() -> ExitCode {
    starter::run(|| {
        let (ToStarter::Keeper(outline), descriptors) = socket::next_request()? else {
            return Err(io::Error::other("bash has no zygote"));
        };
        match starter::fork_keeper(outline, descriptors)? {
            Some(_) => kernel::serve(),
            None => Ok(()),
        }
    })
}
