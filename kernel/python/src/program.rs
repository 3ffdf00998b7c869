//! The embedded files that a kernel runs, kept in sealed memory where no cell can change them.

use std::fs::File;
use std::io;

use cellkeep_keeper::driver::sealed;

/// Changes with the Python runtime's sources.
pub const RUNTIME_DIGEST: &str = env!("RUNTIME_DIGEST");

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

pub fn starter() -> io::Result<File> {
    sealed("cellkeep-starter", built!("cellkeep-starter"))
}

/// The boot script, the guest and the sources, in the order that the starter expects.
///
/// Each interpreter gets its own: a cold one runs a venv's code first, which could change their mode.
pub fn files() -> io::Result<[File; 3]> {
    Ok([
        sealed("cellkeep-boot", include_bytes!("../runtime/boot.py"))?,
        sealed("cellkeep-guest", built!("libcellkeep_guest.so"))?,
        sealed("cellkeep-sources", built!("sources"))?,
    ])
}
