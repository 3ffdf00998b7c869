//! A checkpoint's sleep, during which it forks the copies that the keeper orders.
//!
//! Each copy sleeps here too, as the checkpoint of a kernel that has yet to run.

use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvFlags, recv};
use rustix::process::{Signal, set_parent_process_death_signal, setpgid, setsid};
use rustix::thread::{futex, name, set_name};

use crate::numbers::{self, CONTROL, DUMP, ERRORS, FREEZER, ORDERS, OUTPUT, borrow};
use crate::progress::{CHECKPOINT_NAME, PROMOTE, Progress, announce};
use crate::wire::{Birth, Order, Waking};
use crate::{os, socket};

/// The descriptors that a copy does not share with its original, in the order in which they come.
pub const COPYS_OWN: [RawFd; 6] = [CONTROL, OUTPUT, ERRORS, DUMP, FREEZER, ORDERS];

/// What only a language's guest knows about its sleeping process.
pub trait Sleeper {
    /// Called once, while the kernel waits.
    fn let_go_of_descriptors(&mut self);

    /// Forks a child of the keeper. Returns its id, or `None` in it.
    fn fork(&mut self) -> io::Result<Option<i32>>;

    /// Called in a new copy, to end what it still shares with its original.
    fn separate(&mut self) -> Birth {
        Ok(Vec::new())
    }
}

/// Makes this new copy of the kernel its checkpoint. It returns only if it is to be the kernel:
/// with `None` after a rollback, and with how it woke in a copy.
pub fn park(progress: &Progress, mut order: u32, guest: &mut impl Sleeper) -> Option<Waking> {
    // A cell's signal to its own group must not reach the copy.
    let _ = setpgid(None, None);
    let (own_name, after) = (name(), progress.checkpoint_after.load(SeqCst));
    let _ = set_name(CHECKPOINT_NAME);
    guest.let_go_of_descriptors();
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    announce(&progress.parked, order);
    let waking = loop {
        let rung = progress.bell.load(SeqCst);
        match progress.order.load(SeqCst) {
            now if now == order => {}
            now if now == order | PROMOTE => break None,
            _ => os::exit(0),
        }
        match next_order(progress, after) {
            None => _ = futex::wait(&progress.bell, futex::Flags::empty(), rung, None),
            Some((Order::Copy { after: wanted }, descriptors)) => {
                if after >= wanted && matches!(guest.fork(), Ok(None)) {
                    let birth = take_own(progress, after, descriptors).map_err(|it| it.to_string());
                    announce_birth(birth.and_then(|()| guest.separate()));
                    order = 0;
                }
            }
            Some((Order::Wake(waking), namespaces)) => {
                if let Some(Err(why)) = waking.parting.map(|it| it.part(&namespaces)) {
                    let _ = rustix::io::write(borrow(OUTPUT), why.0.as_bytes());
                    os::exit(1);
                }
                break Some(waking);
            }
        }
    };
    let _ = own_name.and_then(|name| set_name(&name));
    while os::SignalSet::all().take_pending() {}
    waking
}

/// Once a later cell has ended, the orders are left for the next checkpoint.
fn next_order(progress: &Progress, after: u64) -> Option<(Order, Vec<OwnedFd>)> {
    let (mut packet, mut descriptors) = ([0; 256], Vec::new());
    let look = RecvFlags::PEEK | RecvFlags::DONTWAIT;
    recv(borrow(ORDERS), &mut packet[..1], look).ok()?;
    (progress.ended.load(SeqCst) == after).then_some(())?;
    let count = socket::receive(borrow(ORDERS), &mut packet, &mut descriptors).ok()?;
    Some((serde_json::from_slice(&packet[..count]).ok()?, descriptors))
}

fn take_own(progress: &Progress, after: u64, mut descriptors: Vec<OwnedFd>) -> io::Result<()> {
    // In a session of its own it cannot join its original's process group.
    setsid()?;
    set_parent_process_death_signal(Some(Signal::KILL))?;
    // Without its own socket, it would answer on its original's.
    let Some(page) = descriptors
        .split_off(COPYS_OWN.len().min(descriptors.len()))
        .pop()
    else {
        os::exit(1)
    };
    for (descriptor, number) in descriptors.into_iter().zip(COPYS_OWN).rev() {
        numbers::place(descriptor, number)?;
        fcntl_setfd(borrow(number), FdFlags::CLOEXEC)?;
    }
    numbers::place(OUTPUT, 1)?;
    numbers::place(ERRORS, 2)?;
    progress.replace_with(page)?;
    for cell in [
        &progress.started,
        &progress.ended,
        &progress.checkpoint_after,
    ] {
        cell.store(after, SeqCst);
    }
    progress.checkpoint_pid.store(os::pid(), SeqCst);
    Ok(())
}

fn announce_birth(birth: Birth) {
    let packet = serde_json::to_vec(&birth).unwrap_or_default();
    if socket::send_all(borrow(ORDERS), &packet).is_err() || birth.is_err() {
        os::exit(1);
    }
}
