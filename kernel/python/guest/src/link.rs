//! The kernel's end of the control socket, which all its threads share.
//!
//! There is no reading thread, since any thread would weigh on checkpoints and on the cell's own
//! forks. Whoever waits for a message reads for everyone.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cellkeep_keeper::numbers::{self, CONTROL};
use cellkeep_keeper::wire::{self, Answer, FrameReader, FromKernel, ToKernel};
use cellkeep_keeper::{os, progress, socket};
use pyo3::prelude::*;
use rustix::io::Errno;
use rustix::thread::futex;

/// The one process that may use the socket: a cell's forks inherit it, and must keep off it.
static OWNER: AtomicI32 = AtomicI32::new(0);
static NEXT_QUESTION: AtomicU64 = AtomicU64::new(0);
/// Rises after each read. Unlike a condition variable, a futex lets a signal end the wait.
static READS: AtomicU32 = AtomicU32::new(0);
static INBOX: Mutex<Inbox> = Mutex::new(Inbox {
    frames: FrameReader::new(),
    descriptors: Vec::new(),
    commands: VecDeque::new(),
    answers: BTreeMap::new(),
    has_reader: false,
    has_followers: false,
});

struct Inbox {
    frames: FrameReader,
    descriptors: Vec<OwnedFd>,
    commands: VecDeque<ToKernel>,
    /// An entry for each question that somebody still waits on.
    answers: BTreeMap<u64, Option<Answer>>,
    has_reader: bool,
    has_followers: bool,
}

pub enum Waited<T> {
    Got(T),
    Signalled,
    TimedOut,
}

pub fn claim() {
    OWNER.store(os::pid(), SeqCst);
}

pub fn is_owner() -> bool {
    OWNER.load(SeqCst) == os::pid()
}

/// Keeps other threads out of the inbox, so that a checkpoint catches none halfway through a read.
pub struct Held(MutexGuard<'static, Inbox>);

impl Held {
    pub fn new() -> Self {
        Self(inbox())
    }

    /// Forgets what was meant for the kernel that this process replaces.
    pub fn take_over(self) {
        claim();
        let (mut inbox, mut buffer) = (self.0, [0; 4096]);
        while socket::receive(numbers::borrow(CONTROL), &mut buffer, &mut Vec::new()).is_ok() {}
        inbox.frames = FrameReader::new();
        inbox.commands.clear();
        inbox.descriptors.clear();
        for awaited in inbox.answers.values_mut() {
            let why = "the kernel was rolled back during this call";
            awaited.get_or_insert_with(|| Answer::Error(why.into()));
        }
        progress::announce(&READS, READS.load(SeqCst).wrapping_add(1));
    }
}

/// Holding the GIL keeps frames whole. The manager always reads, so this never waits for long.
pub fn send(_: Python<'_>, message: &FromKernel) -> io::Result<()> {
    let frame = wire::encode(message).map_err(io::Error::other)?;
    if is_owner() && socket::send_all(numbers::borrow(CONTROL), &frame).is_err() {
        cut_off();
    }
    Ok(())
}

pub fn next_command(timeout: Option<Duration>) -> Waited<ToKernel> {
    wait(timeout, |inbox| inbox.commands.pop_front())
}

/// The descriptor that came with the last command.
pub fn take_descriptor() -> Option<OwnedFd> {
    inbox().descriptors.pop()
}

/// Sends a question and waits for its answer, running signal handlers meanwhile.
pub fn ask(py: Python<'_>, question: impl FnOnce(u64) -> FromKernel) -> PyResult<Answer> {
    if !is_owner() {
        return Ok(Answer::Error(
            "a child process cannot call host tools; call them from the cell or its threads".into(),
        ));
    }
    let id = NEXT_QUESTION.fetch_add(1, SeqCst);
    inbox().answers.insert(id, None);
    let answer = (|| {
        send(py, &question(id))?;
        loop {
            let waited = py.detach(|| wait(None, |inbox| inbox.answers.get_mut(&id)?.take()));
            py.check_signals()?;
            if let Waited::Got(answer) = waited {
                return Ok(answer);
            }
        }
    })();
    inbox().answers.remove(&id);
    if answer.is_err() {
        send(py, &FromKernel::Abandon { id })?;
    }
    answer
}

fn wait<T>(timeout: Option<Duration>, mut pick: impl FnMut(&mut Inbox) -> Option<T>) -> Waited<T> {
    loop {
        let mut held = inbox();
        if let Some(found) = pick(&mut held) {
            return Waited::Got(found);
        }
        if std::mem::replace(&mut held.has_reader, true) {
            held.has_followers = true;
            let seen = READS.load(SeqCst);
            drop(held);
            let timeout = timeout.map(socket::timespec);
            match futex::wait(&READS, futex::Flags::empty(), seen, timeout.as_ref()) {
                Err(Errno::INTR) => return Waited::Signalled,
                Err(Errno::TIMEDOUT) => return Waited::TimedOut,
                _ => continue,
            }
        }
        drop(held);
        let readable = socket::readable(numbers::borrow(CONTROL), timeout);
        let mut held = inbox();
        held.has_reader = false;
        if matches!(readable, Ok(true)) && held.read().is_err() {
            cut_off();
        }
        if std::mem::take(&mut held.has_followers) {
            progress::announce(&READS, READS.load(SeqCst).wrapping_add(1));
        }
        match readable {
            Ok(true) => {}
            Ok(false) => return Waited::TimedOut,
            Err(_) => return Waited::Signalled,
        }
    }
}

impl Inbox {
    fn read(&mut self) -> io::Result<()> {
        let mut buffer = [0; 2048];
        match socket::receive(numbers::borrow(CONTROL), &mut buffer, &mut self.descriptors) {
            Ok(count) => self.frames.feed(&buffer[..count]),
            Err(error) if socket::is_transient(&error) => {}
            Err(error) => return Err(error),
        }
        while let Some(message) = self.frames.take().map_err(io::Error::other)? {
            match message {
                ToKernel::Answer { id, answer } => {
                    if let Some(awaited) = self.answers.get_mut(&id) {
                        *awaited = Some(answer);
                    }
                }
                command => self.commands.push_back(command),
            }
        }
        Ok(())
    }
}

fn inbox() -> MutexGuard<'static, Inbox> {
    INBOX.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cut_off() -> ! {
    os::exit(wire::CUT_OFF_STATUS)
}
