//! The embedded files that a kernel runs, kept in sealed memory where no cell can change them.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;

/// Changes with the Python runtime's sources.
pub const RUNTIME_DIGEST: &str = env!("RUNTIME_DIGEST");

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

pub struct Program {
    starter: File,
}

impl Program {
    pub fn unpack() -> io::Result<Self> {
        Ok(Self {
            starter: sealed("cellkeep-starter", built!("starter"))?,
        })
    }

    pub fn starter_path(&self) -> String {
        format!("/proc/self/fd/{}", self.starter.as_raw_fd())
    }

    /// The boot script, the guest and the sources, in the order that the starter expects.
    ///
    /// Each interpreter gets its own: a cold one runs a venv's code first, which could change their mode.
    pub fn files() -> io::Result<[File; 3]> {
        Ok([
            sealed("cellkeep-boot", include_bytes!("../runtime/boot.py"))?,
            sealed("cellkeep-guest", built!("guest"))?,
            sealed("cellkeep-sources", built!("sources"))?,
        ])
    }
}

fn sealed(name: &str, content: &[u8]) -> io::Result<File> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut file = File::from(match memfd_create(name, flags | MemfdFlags::EXEC) {
        // Before Linux 6.3 the flag is unknown, and every such file may be run.
        Err(Errno::INVAL) => memfd_create(name, flags)?,
        Err(Errno::ACCESS) => {
            return Err(io::Error::other(
                "this host forbids running programs from memory; set vm.memfd_noexec to 0 or 1",
            ));
        }
        created => created?,
    });
    file.write_all(content)?;
    let seals = SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL;
    fcntl_add_seals(&file, seals)?;
    Ok(file)
}
