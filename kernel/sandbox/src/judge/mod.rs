//! A thread of the keeper that decides the calls which the kernel's filter passes to it.

mod attributes;
mod caller;
mod proc_files;
mod processes;
mod sockets;

use std::collections::BTreeSet;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

use self::caller::Caller;
pub use self::sockets::redirect_gateway;
use crate::Plan;
use crate::error::checked;
use crate::filter::calls::{CHANGES_ATTRIBUTES, OPENS, place_in};

/// Connections that may be under way at once, each on a thread of its own.
const MAX_CONNECTING: usize = 256;
const STACK_BYTES: usize = 128 * 1024;
// libc lacks these two.
const NOTIF_SET_FLAGS: libc::Ioctl = libc::_IOW::<u64>(b'!' as u32, 4);
const SYNC_WAKE_UP: u64 = 1;

pub(crate) fn hand_over(to_keeper: &UnixStream, listener: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let descriptors = [listener.as_fd()];
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let one_byte = [IoSlice::new(&[0])];
    sendmsg(to_keeper, &one_byte, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Should the thread end early, the listener closes and every judged call fails.
pub(crate) fn start(from_kernel: UnixStream, plan: Plan) -> io::Result<()> {
    spawn(move || {
        if let Some(listener) = take_over(from_kernel) {
            let judge = Judge {
                listener,
                plan,
                connecting: Mutex::default(),
            };
            Arc::new(judge).serve();
        }
    })
}

fn take_over(from_kernel: UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let mut into = [IoSliceMut::new(&mut byte)];
    let flags = RecvFlags::CMSG_CLOEXEC;
    retry_on_intr(|| recvmsg(&from_kernel, &mut into, &mut control, flags)).ok()?;
    match control.drain().next()? {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(work).map(drop)
}

struct Judge {
    listener: OwnedFd,
    plan: Plan,
    /// The threads that have not had the answer to their last `connect`.
    connecting: Mutex<BTreeSet<u32>>,
}

type Call = libc::seccomp_notif;

enum Ruling {
    /// The call goes ahead. That is safe only where its registers alone were judged, or where
    /// Landlock will judge it again.
    Proceed,
    /// The judge has made the call itself.
    Done,
    /// The judge has opened this file, and the caller gets it with these descriptor flags.
    Opened(OwnedFd, OFlags),
}

impl Judge {
    fn serve(self: Arc<Self>) {
        // Since Linux 6.6 the caller and the judge can take turns on one processor, which is quicker.
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        while self.wait_for_call() {
            // SAFETY: all zeroes are a valid notification, and Linux demands them.
            let mut call: Call = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills one notification.
            if unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }.is_err() {
                // The caller has been interrupted or killed.
                continue;
            }
            let number = libc::c_long::from(call.data.nr);
            if number == libc::SYS_connect {
                self.connect_aside(call);
            } else if number == libc::SYS_socket {
                self.answer(&call, sockets::to_gateway(&self, &call));
            } else if let Some(flags_place) = place_in(OPENS, number) {
                self.answer(&call, proc_files::judge(&self, &call, flags_place));
            } else if CHANGES_ATTRIBUTES.contains(&number) {
                self.answer(&call, attributes::change(&self, &call));
            } else {
                self.answer(&call, processes::judge(&call));
            }
        }
    }

    fn connect_aside(self: &Arc<Self>, call: Call) {
        let judge = Arc::clone(self);
        // A checkpoint or a signal can have the caller ask again for what is done or under way.
        let is_repeat = !self.connecting().insert(call.pid);
        let connect = move || {
            let outcome = sockets::connect(&judge, &call);
            let ruling = match outcome.as_ref().err().and_then(Errno::from_io_error) {
                Some(Errno::ISCONN) if is_repeat => Ok(Ruling::Done),
                Some(Errno::ALREADY) if is_repeat => Err(Errno::INPROGRESS.into()),
                _ => outcome,
            };
            // Held over the answer, so that the caller's next `connect` is not taken for a repeat.
            let mut connecting = judge.connecting();
            if judge.answer(&call, ruling) {
                connecting.remove(&call.pid);
            }
        };
        if Arc::strong_count(self) > MAX_CONNECTING || spawn(connect).is_err() {
            self.answer(&call, Err(Errno::AGAIN.into()));
        }
    }

    fn connecting(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        (self.connecting.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    /// False once no process has the filter any more.
    fn wait_for_call(&self) -> bool {
        let mut watched = [PollFd::new(&self.listener, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None)).is_ok()
            && !watched[0].revents().contains(PollFlags::HUP)
    }

    /// False if the caller waits no longer.
    fn answer(&self, call: &Call, ruling: io::Result<Ruling>) -> bool {
        let mut response = libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error: 0,
            flags: 0,
        };
        let errno = |error: io::Error| -error.raw_os_error().unwrap_or(libc::EACCES);
        match ruling {
            Ok(Ruling::Proceed) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
            Ok(Ruling::Done) => {}
            Ok(Ruling::Opened(file, flags)) => {
                // Adding and answering in one step leaks no descriptor if a signal ends the call.
                let at_once = self.plan.is_after_linux_5_13();
                let how = at_once.then_some(libc::SECCOMP_ADDFD_FLAG_SEND);
                match self.add(call, file.as_fd(), flags.bits(), how.unwrap_or(0), 0) {
                    Ok(_) if at_once => return true,
                    Ok(number) => response.val = number.into(),
                    Err(error) => response.error = errno(error),
                }
            }
            Err(error) => response.error = errno(error),
        }
        // SAFETY: this request reads one response.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.is_ok()
    }

    /// Confirms that the caller's id has not passed to another process since the call was made.
    fn still_waiting(&self, call: &Call) -> io::Result<()> {
        let mut id = call.id;
        // SAFETY: this request reads one id.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.map(drop)
    }

    /// Puts `ours` in the caller's descriptor table, in place of `theirs`.
    fn replace(&self, call: &Call, theirs: RawFd, ours: BorrowedFd, flags: u32) -> io::Result<()> {
        let how = libc::SECCOMP_ADDFD_FLAG_SETFD;
        self.add(call, ours, flags, how, theirs).map(drop)
    }

    /// Returns the caller's number for the file.
    fn add(
        &self,
        call: &Call,
        ours: BorrowedFd,
        flags: u32,
        how: libc::c_ulong,
        number: RawFd,
    ) -> io::Result<RawFd> {
        let mut addition = libc::seccomp_notif_addfd {
            id: call.id,
            flags: how as u32,
            srcfd: ours.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: flags,
        };
        // SAFETY: this request reads one addition.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) }
    }

    /// # Safety
    ///
    /// `T` must be the structure that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        let argument = std::ptr::from_mut(argument);
        // SAFETY: the caller vouches for the type, and the borrow for the memory.
        checked(unsafe { libc::ioctl(self.listener.as_raw_fd(), request, argument) })
    }
}

/// A field of a file such as `/proc/ID/status`. Of several values, the first.
fn field<'a>(text: &'a str, name: &str) -> io::Result<&'a str> {
    let value = |line: &'a str| line.strip_prefix(name)?.split_whitespace().next();
    text.lines().find_map(value).ok_or(Errno::SRCH.into())
}

/// A process names itself, so its status need not be UTF-8. The `procfs` crate fails on that, and
/// parses all fifty fields where a call that waits for the judge needs one.
fn status_of(id: impl std::fmt::Display) -> io::Result<String> {
    let bytes = std::fs::read(format!("/proc/{id}/status")).map_err(|_| Errno::SRCH)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
