//! A child of the manager that forks keepers: a zygote, or the starter of one cold kernel.

use std::fs::File;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use cellkeep_sandbox::Outline;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair, sockopt};
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::process::Command;

use super::Ends;
use crate::wire::{self, ToStarter};

/// Linux limits the descriptors that a user may have in flight, so few requests may queue.
const QUEUE_BYTES: usize = 16 * 1024;
const PATIENCE: Timespec = Timespec {
    tv_sec: 30,
    tv_nsec: 0,
};

/// The process ends when this is dropped. Its keepers do not depend on it.
pub struct Starter {
    socket: OwnedFd,
    errors: File,
}

impl Starter {
    /// `program` is a [`sealed`] file.
    pub fn spawn(program: &File) -> io::Result<Self> {
        let (socket, theirs) = socket_pair(SocketType::SEQPACKET)?;
        sockopt::set_socket_send_buffer_size(&socket, QUEUE_BYTES)?;
        let errors = File::from(memfd_create("cellkeep-errors", MemfdFlags::CLOEXEC)?);
        let mut child = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()))
            .arg0("cellkeep-starter")
            .env_clear()
            .envs(cellkeep_sandbox::zygote_environment())
            .current_dir("/")
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(errors.try_clone()?)
            .spawn()?;
        tokio::spawn(async move { child.wait().await });
        Ok(Self { socket, errors })
    }

    /// Asks for a keeper, and also says whether the process lived to hear it.
    pub fn fork_keeper(&self, outline: Outline, files: &[BorrowedFd]) -> io::Result<(Ends, bool)> {
        let (ends, theirs) = Ends::new()?;
        let theirs = theirs.each_ref().map(AsFd::as_fd);
        let lives = self.request(&ToStarter::Keeper(outline), &[&theirs, files].concat())?;
        Ok((ends, lives))
    }

    /// Blocks while the queue is full. False if the process has died.
    pub fn request(&self, request: &ToStarter, descriptors: &[BorrowedFd]) -> io::Result<bool> {
        let packet = serde_json::to_vec(request)?;
        loop {
            match wire::send(self.socket.as_fd(), &packet, descriptors) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let mut watched = [PollFd::new(&self.socket, PollFlags::OUT)];
                    if poll(&mut watched, Some(&PATIENCE)) == Ok(0) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
                Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                    return Ok(false);
                }
                sent => return sent.map(|_| true),
            }
        }
    }

    /// What the process wrote to its standard error.
    pub fn last_words(&self) -> String {
        let mut bytes = [0; 2048];
        let count = self.errors.read_at(&mut bytes, 0).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..count]).into()
    }
}

impl Ends {
    /// Also returns the other ends, in the same order.
    pub(super) fn new() -> io::Result<(Self, [OwnedFd; 3])> {
        let (keeper, keepers_end) = socket_pair(SocketType::STREAM)?;
        let (kernel, kernels_end) = socket_pair(SocketType::STREAM)?;
        let (output, writing_end) = pipe_with(PipeFlags::CLOEXEC)?;
        let ours = Self {
            keeper,
            kernel,
            output,
        };
        Ok((ours, [keepers_end, kernels_end, writing_end]))
    }
}

fn socket_pair(kind: SocketType) -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(
        AddressFamily::UNIX,
        kind,
        SocketFlags::CLOEXEC,
        None,
    )?)
}

/// An embedded file, in memory where no cell can change it.
pub fn sealed(name: &str, content: &[u8]) -> io::Result<File> {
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
