//! Holds all threads of the kernel but its first still, while that one makes a checkpoint.
//!
//! A cell can ask for this too. It learns only its own registers, and holds up only its own threads.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, recv, socketpair};
use rustix::process::{Pid, waitpid};

use super::descendants::ANY_CHILD;
use super::tracee::{self, Tracee};
use super::waits::{Sleep, Wait};
use super::ward::Ward;
use crate::os::{list_proc, read_proc};
use crate::socket::{is_transient, timespec};
use crate::thread_image::{FREEZE, FROZEN, Request, ThreadImage};
use crate::{processor, wire};

/// The longest that a freeze keeps the keeper from the manager's next request.
const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_AGAIN: Duration = Duration::from_millis(1);

pub struct Freezer {
    pub requests: OwnedFd,
    /// The keeper holds this too, so that its own end never hangs up.
    pub kernels_end: OwnedFd,
    frozen: BTreeMap<i32, Tracee>,
    waits: BTreeMap<i32, Wait>,
}

impl Freezer {
    pub fn new() -> io::Result<Self> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (requests, kernels_end) = socketpair(family, kind, SocketFlags::CLOEXEC, None)?;
        Ok(Self {
            requests,
            kernels_end,
            frozen: BTreeMap::new(),
            waits: BTreeMap::new(),
        })
    }

    /// Obeys the kernel's next request, if it has made one. It calls `meanwhile` as it waits, since
    /// a cell can make it wait.
    pub fn serve(&mut self, ward: &Ward, kernel: Option<i32>, meanwhile: &mut dyn FnMut()) {
        let mut request = Request::default();
        if recv(&self.requests, &mut request, RecvFlags::DONTWAIT).is_err() {
            return;
        }
        if !std::mem::take(&mut self.frozen).is_empty() {
            ward.is_tracing.store(false, SeqCst);
        }
        let Some(kernel) = kernel.filter(|_| request.starts_with(FREEZE)) else {
            return;
        };
        // It stays so after a freeze that failed, whose threads may yet stop.
        ward.is_tracing.store(true, SeqCst);
        let mut freeze = Freeze {
            ward,
            kernel,
            answers: self.requests.as_fd(),
            deadline: Instant::now() + PATIENCE,
            meanwhile,
            frozen: BTreeMap::new(),
            waits: &mut self.waits,
        };
        let held = freeze.send(&request).and_then(|()| freeze.hold_all());
        match held.and_then(|()| freeze.send(FROZEN)) {
            Ok(()) => self.frozen = freeze.frozen,
            Err(error) => _ = freeze.send(error.to_string().as_bytes()),
        }
    }

    /// What a dead kernel asked for must not be done to the checkpoint that takes its place.
    pub fn forget_requests(&self) {
        while recv(&self.requests, &mut [0], RecvFlags::DONTWAIT).is_ok() {}
    }
}

struct Freeze<'a> {
    ward: &'a Ward,
    kernel: i32,
    answers: BorrowedFd<'a>,
    deadline: Instant,
    meanwhile: &'a mut dyn FnMut(),
    frozen: BTreeMap<i32, Tracee>,
    waits: &'a mut BTreeMap<i32, Wait>,
}

impl Freeze<'_> {
    fn hold_all(&mut self) -> io::Result<()> {
        if !processor::IS_SUPPORTED {
            return Err(io::Error::other("that works only on x86-64"));
        }
        loop {
            // Any thread that still runs may start another, so the list is read until none does.
            let mut running = list_proc(&format!("/proc/{}/task", self.kernel))?;
            self.waits.retain(|id, _| running.contains(id));
            running.retain(|id| *id != self.kernel && !self.frozen.contains_key(id));
            let Some(&first) = running.first() else {
                return Ok(());
            };
            if Instant::now() > self.deadline {
                let name = self.name_of(first).unwrap_or_default();
                return Err(io::Error::other(format!("{name:?} is busy inside Linux")));
            }
            self.hold(running)?;
            (self.meanwhile)();
        }
    }

    fn hold(&mut self, threads: Vec<i32>) -> io::Result<()> {
        let mut stopping = BTreeMap::new();
        for id in threads {
            let sleep = Sleep::observe(self.kernel, id);
            if tracee::interrupt(id) {
                stopping.insert(id, sleep);
            } else if !self.has_ended(id) {
                return Err(io::Error::other(
                    "the keeper may not trace the kernel: a debugger does, it is undumpable, or \
                     the host forbids ptrace",
                ));
            }
        }
        while !stopping.is_empty() && Instant::now() < self.deadline {
            let reported: Vec<_> = stopping.keys().filter_map(|id| report_of(*id)).collect();
            if reported.is_empty() {
                self.ward.pause(LOOK_AGAIN);
                (self.meanwhile)();
            }
            for (id, thread) in reported {
                let slept = stopping.remove(&id).flatten().map(Sleep::length);
                // A thread that is not listed has ended, and its id has passed to a stranger.
                if let Some((thread, name)) = thread.zip(self.name_of(id)) {
                    self.describe(thread, &name, slept.unwrap_or_default())?;
                }
            }
        }
        Ok(())
    }

    fn describe(&mut self, thread: Tracee, name: &str, slept: Duration) -> io::Result<()> {
        let (mut image, wait) = (
            ThreadImage::blank(),
            self.waits.entry(thread.id).or_default(),
        );
        image.registers = wait.continue_call(&thread, slept)?;
        let call = wait.rewind(&mut image.registers);
        image.waits_for_outside = call.is_some_and(|call| call != libc::SYS_futex).into();
        let length = name.len().min(image.name.len() - 1);
        image.name[..length].copy_from_slice(&name.as_bytes()[..length]);
        let used = thread.describe(&mut image)?;
        self.frozen.insert(thread.id, thread);
        self.send(&image.bytes()[..used])
    }

    fn send(&mut self, packet: &[u8]) -> io::Result<()> {
        loop {
            match wire::send(self.answers, packet, &[]) {
                Err(error) if is_transient(&error) && Instant::now() < self.deadline => {
                    let mut watched = [PollFd::new(&self.answers, PollFlags::OUT)];
                    let _ = poll(&mut watched, Some(&timespec(LOOK_AGAIN)));
                    (self.meanwhile)();
                }
                sent => return sent.map(drop),
            }
        }
    }

    fn name_of(&self, thread: i32) -> Option<String> {
        let mut name = read_proc(&format!("/proc/{}/task/{thread}/comm", self.kernel));
        name.pop().and(Some(name))
    }

    fn has_ended(&self, thread: i32) -> bool {
        let stat = read_proc(&format!("/proc/{}/task/{thread}/stat", self.kernel));
        (stat.rsplit_once(") ")).is_none_or(|(_, fields)| fields.starts_with(['Z', 'X']))
    }
}

/// For a thread that stops only after its freeze has been given up.
pub fn release_latecomer(thread: Tracee) {
    let _ = Wait::default().continue_call(&thread, Duration::ZERO);
}

/// `None` while the thread is on its way to its stop. It comes without a tracee if it has gone.
fn report_of(thread: i32) -> Option<(i32, Option<Tracee>)> {
    match waitpid(Pid::from_raw(thread), ANY_CHILD) {
        Ok(reported) => reported.map(|(_, status)| (thread, Tracee::new(thread, status))),
        Err(_) => Some((thread, None)),
    }
}
