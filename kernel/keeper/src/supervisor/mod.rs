//! The keeper: the parent of a kernel and its checkpoint, and the heir of all their orphans.
//!
//! It runs no cell's code and stays outside the sandbox. It signals, kills and promotes when the manager
//! says so, freezes threads for a checkpoint, enforces the limits, and ends every descendant when
//! the manager's socket closes.

pub mod descendants;
mod freezer;
mod limits;
mod serve;
pub mod starter;
mod storage;
mod tracee;
mod waits;

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use cellkeep_sandbox::Outline;
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{PidfdFlags, Signal, getpid, pidfd_open, set_parent_process_death_signal};

use crate::os::{self, SignalSet};
use crate::progress::Progress;
use crate::wire::{self, FrameReader, FromKeeper, ToKeeper};
use crate::{numbers, socket};

/// From Linux's `fcntl.h`; the libc crate does not have it for every target.
const F_SETSIG: libc::c_int = 10;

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
    let mut manager = Manager {
        socket,
        frames: FrameReader::new(),
    };
    // SAFETY: the starter and a zygote have one thread.
    match unsafe { cellkeep_sandbox::fork_keeper(outline.level) } {
        Ok(Some(_)) => Ok(None),
        Err(error) => {
            manager.tell(&FromKeeper::Refused(error.to_string()));
            Ok(None)
        }
        Ok(None) => match start_kernel(&mut manager, outline, control, output) {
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
    manager: &mut Manager,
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
    let ToKeeper::Start { plan, executable } = manager.wait_for_request()? else {
        return Err(io::Error::other("the keeper was given no plan"));
    };
    manager.hand_over_pidfd();
    if let Some(port) = plan.gateway_port.filter(|_| outline.has_own_network()) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        manager.hand_over(&FromKeeper::Listener, listener.as_fd());
    }
    let cage = plan.enter(outlined).map_err(io::Error::other)?;
    let progress_file = Progress::create()?;
    let (dump_reader, dump_writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    let freezer = freezer::Freezer::new()?;

    // SAFETY: the keeper has one thread until `supervise`.
    let Some(kernel) = (unsafe { os::fork() })? else {
        // Opened only now, it lies on a read-only mount under `strict`.
        numbers::place(File::open("/dev/null")?, 0)?;
        numbers::place(0, numbers::EMPTY)?;
        numbers::place(control, numbers::CONTROL)?;
        numbers::place(dump_writer, numbers::DUMP)?;
        numbers::place(freezer.kernels_end.as_fd(), numbers::FREEZER)?;
        numbers::place(progress_file, numbers::PROGRESS)?;
        numbers::place(File::open("/proc/loadavg")?, numbers::LOADAVG)?;
        cage.confine().map_err(io::Error::other)?;
        set_parent_process_death_signal(Some(Signal::KILL))?;
        SignalSet::of(&[]).apply(libc::SIG_SETMASK);
        return Ok(Confined {
            executable,
            environment: plan.environment.clone(),
        });
    };

    drop((control, dump_writer));
    // With "cellkeep" in its name, `pkill -9 cellkeep` would end it before it had ended the rest.
    let _ = rustix::thread::set_name(c"kernel-keeper");
    let served = cage.supervise().map_err(io::Error::other).and_then(|()| {
        let watch = limits::Watch::new(&plan);
        let progress = Progress::map(progress_file)?;
        serve::Keeper::new(manager, progress, kernel, dump_reader, watch)?.serve(freezer);
        Ok(())
    });
    descendants::kill_all_but(None, |_, _| {});
    served?;
    os::exit(0)
}

/// The keeper's end of its socket.
struct Manager {
    socket: OwnedFd,
    frames: FrameReader,
}

impl Manager {
    /// Has Linux send SIGCONT with each request and with the socket's end. So a suspended keeper
    /// goes on, even if the manager was killed. The signal does that although it is blocked.
    fn wake_on_news(&self) -> io::Result<()> {
        let flags = rustix::fs::fcntl_getfl(&self.socket)?.bits() as libc::c_int;
        for (command, argument) in [
            (libc::F_SETOWN, os::pid()),
            (F_SETSIG, libc::SIGCONT),
            (libc::F_SETFL, flags | libc::O_ASYNC),
        ] {
            // SAFETY: the socket is open, and each of these commands takes one integer.
            if unsafe { libc::fcntl(self.socket.as_raw_fd(), command, argument) } == -1 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }

    /// Lets the manager end a keeper that does not obey. A host that forbids pidfds goes without.
    fn hand_over_pidfd(&self) {
        if let Ok(pidfd) = pidfd_open(getpid(), PidfdFlags::empty()) {
            self.hand_over(&FromKeeper::Handle, pidfd.as_fd());
        }
    }

    /// So few bytes go whole or not at all. False if the socket is full.
    fn hand_over(&self, message: &FromKeeper, descriptor: BorrowedFd) -> bool {
        let send = |frame: Vec<u8>| wire::send(self.socket.as_fd(), &frame, &[descriptor]).is_ok();
        wire::encode(message).is_ok_and(send)
    }

    /// A socket stays in the network in which it was made, whoever holds it.
    fn hand_over_socket(&self) {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let made = socket_with(AddressFamily::INET, SocketType::STREAM, flags, None);
        let message = |is_attached| FromKeeper::Socket { is_attached };
        if !made.is_ok_and(|socket| self.hand_over(&message(true), socket.as_fd())) {
            self.tell(&message(false));
        }
    }

    /// A manager that has gone is noticed at the next read.
    fn tell(&self, message: &FromKeeper) {
        if let Ok(frame) = wire::encode(message) {
            let _ = socket::send_all(self.socket.as_fd(), &frame);
        }
    }

    fn next_request(&mut self) -> io::Result<Option<ToKeeper>> {
        loop {
            if let Some(request) = self.frames.take().map_err(io::Error::other)? {
                return Ok(Some(request));
            }
            let mut buffer = [0; 4096];
            match socket::receive(self.socket.as_fd(), &mut buffer, &mut Vec::new()) {
                Ok(count) => self.frames.feed(&buffer[..count]),
                Err(error) if socket::is_transient(&error) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }

    fn wait_for_request(&mut self) -> io::Result<ToKeeper> {
        loop {
            match self.next_request()? {
                Some(request) => return Ok(request),
                None => socket::readable(self.socket.as_fd(), None)?,
            };
        }
    }
}
