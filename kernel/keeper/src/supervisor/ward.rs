//! A *ward* is one kernel with all that it started. A keeper has one, and one more for each copy.
//!
//! The processes of all wards are children of the keeper's first thread, which collects those that
//! end. Their marks say whose they are. Each ward has a thread of its own, so none waits for another.

use std::io;
use std::mem::take;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cellkeep_sandbox::kin::mark_of;
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{WaitOptions, wait};

use super::descendants::{self, ANY_CHILD, Process};
use super::freezer;
use super::tracee::Tracee;
use crate::os::{self, SignalSet};
use crate::socket;
use crate::wire::DeathCause;

/// Of one keeper, which holds a thread and a dozen descriptors for each.
const MOST_WARDS: usize = 2048;
const OWN_THREAD: libc::c_int = libc::__WNOTHREAD;

/// Oldest first.
static WARDS: Mutex<Vec<Arc<Ward>>> = Mutex::new(Vec::new());
static LAST_MARK: AtomicU64 = AtomicU64::new(0);

pub struct Ward {
    pub mark: u64,
    /// Readable once one of its processes has ended.
    pub bell: OwnedFd,
    /// While it traces threads, every SIGCHLD rings its bell, since none says whom it is for.
    pub is_tracing: AtomicBool,
    /// The processor time of its processes that have been collected.
    pub buried_micros: AtomicU64,
    ended: Mutex<Vec<(i32, DeathCause)>>,
}

pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The oldest ward answers for a process whose mark names none, so that no process goes unwatched.
fn owner(wards: &[Arc<Ward>], pid: i32) -> Option<&Arc<Ward>> {
    let mark = (wards.len() > 1).then(|| mark_of(pid)).flatten();
    let named = mark.and_then(|mark| wards.binary_search_by_key(&mark, |it| it.mark).ok());
    wards.get(named.unwrap_or(0))
}

impl Ward {
    /// The first one's processes keep the mark that they inherit.
    pub fn new() -> io::Result<Arc<Self>> {
        let mut wards = locked(&WARDS);
        if wards.len() == MOST_WARDS {
            let why = format!("it and its relatives have {MOST_WARDS} copies already");
            return Err(io::Error::other(why));
        }
        let inherited = mark_of(0);
        let mut marks = std::iter::repeat_with(|| LAST_MARK.fetch_add(1, SeqCst));
        let ward = Arc::new(Self {
            mark: marks.find(|it| Some(*it) != inherited).unwrap_or_default(),
            bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            is_tracing: AtomicBool::new(false),
            buried_micros: AtomicU64::new(0),
            ended: Mutex::default(),
        });
        wards.push(ward.clone());
        Ok(ward)
    }

    pub fn owns(&self, pid: i32) -> bool {
        owner(&locked(&WARDS), pid).is_some_and(|ward| ward.mark == self.mark)
    }

    /// Those of the keeper's children that are this ward's.
    pub fn children(&self) -> Vec<Process> {
        let mut found = descendants::first_threads_children();
        found.retain(|pid| self.owns(*pid));
        found.into_iter().filter_map(Process::read).collect()
    }

    /// All its processes, parents first.
    pub fn processes(&self, at_most: usize) -> Vec<Process> {
        descendants::families(self.children(), at_most)
    }

    pub fn has_news(&self) -> bool {
        !locked(&self.ended).is_empty()
    }

    /// Tells of the children that have ended.
    pub fn reap(&self, mut ended: impl FnMut(i32, DeathCause)) {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        let traced = ANY_CHILD | WaitOptions::from_bits_retain(OWN_THREAD as u32);
        while let Ok(Some((pid, status))) = wait(traced) {
            let thread = Tracee::new(pid.as_raw_nonzero().get(), status);
            thread.into_iter().for_each(freezer::release_latecomer);
        }
        let news = take(&mut *locked(&self.ended));
        news.into_iter().for_each(|(pid, cause)| ended(pid, cause));
    }

    /// Waits until a child has ended, or `patience` has passed.
    pub fn pause(&self, patience: Duration) {
        let _ = socket::readable(self.bell.as_fd(), Some(patience));
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
    }

    /// Returns once `spared` is its only process.
    ///
    /// Orphans come to the keeper, so killing its own children over and over reaches them all.
    pub fn kill_all_but(&self, spared: Option<i32>, mut ended: impl FnMut(i32, DeathCause)) {
        let own_group = rustix::process::getpgrp().as_raw_nonzero().get();
        let mut was_clear = false;
        loop {
            let mut victims = self.children();
            let had_news = self.has_news();
            self.reap(&mut ended);
            victims.retain(|child| Some(child.pid) != spared);
            // The list can skip a child when another is collected while it is read.
            if victims.is_empty() && std::mem::replace(&mut was_clear, true) && !had_news {
                return;
            }
            for victim in &victims {
                // No fork escapes a signal to its group, so this overtakes a fork bomb.
                if victim.group != own_group && Some(victim.group) != spared {
                    os::kill(-victim.group, libc::SIGKILL);
                }
                os::kill(victim.pid, libc::SIGKILL);
            }
            if !victims.is_empty() {
                was_clear = false;
                self.pause(Duration::from_millis(20));
            }
        }
    }

    /// Ends all its processes. With the last ward the keeper ends too.
    pub fn close(&self) {
        self.kill_all_but(None, |_, _| {});
        cellkeep_sandbox::redirect_gateway(self.mark, None);
        let mut wards = locked(&WARDS);
        if wards.len() > 1 {
            return wards.retain(|ward| ward.mark != self.mark);
        }
        drop(wards);
        // A relative may have gone just now, and left strays to this one.
        self.kill_all_but(None, |_, _| {});
        os::exit(0)
    }

    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

/// The work of the keeper's first thread.
pub fn collect_children() -> ! {
    loop {
        let mut is_held_up = false;
        while let Some((pid, has_ended)) = os::next_child_event(OWN_THREAD) {
            // A child that a ward's thread has stopped hides the rest until that thread has seen it.
            is_held_up = !has_ended;
            if is_held_up {
                break;
            }
            let wards = locked(&WARDS);
            let ward = owner(&wards, pid);
            // Held over the wait, so that no ward finds a child gone and has no word of it.
            let mut ended = ward.map(|ward| locked(&ward.ended));
            if let (Some((cause, cpu)), Some(ward)) = (os::collect(pid), ward) {
                ward.buried_micros.fetch_add(cpu.as_micros() as u64, SeqCst);
                ended.iter_mut().for_each(|it| it.push((pid, cause)));
                ward.ring();
            }
        }
        let wards = locked(&WARDS);
        let tracing = wards.iter().filter(|ward| ward.is_tracing.load(SeqCst));
        tracing.for_each(|ward| ward.ring());
        drop(wards);
        SignalSet::of(&[libc::SIGCHLD]).wait(is_held_up.then_some(Duration::from_millis(1)));
    }
}
