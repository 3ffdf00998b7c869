//! Watches each system call of a copy while it joins its namespaces.
//!
//! Joining gives it every capability there, and the original's cells may have rewritten its code.
//! So from its first `setns` it may do nothing else until it has dropped them.

use std::io;
use std::time::{Duration, Instant};

use cellkeep_sandbox::kin::{ESCORTED_CALLS, Parting};
use rustix::process::{Pid, waitpid};

use super::descendants::ANY_CHILD;
use super::tracee::{address, request};
use super::ward::Ward;
use crate::os::read_proc;

/// It may have to fork the copies that were ordered before.
const PATIENCE: Duration = Duration::from_secs(5);
/// With `EXITKILL`, a copy cannot outlive its escort with the capabilities.
const OPTIONS: libc::c_int =
    libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_EXITKILL;

/// Until this, the copy's filter fails every `setns`.
pub fn begin(copy: i32) -> io::Result<()> {
    // SAFETY: the request touches no memory.
    unsafe { request(libc::PTRACE_SEIZE, copy, 0, OPTIONS as usize) }.map_err(|error| {
        io::Error::other(format!(
            "the host does not let its keeper trace it ({error})"
        ))
    })
}

/// Returns once the copy goes on by itself. On an error it must be killed.
pub fn see_through(ward: &Ward, copy: i32, parting: Parting) -> io::Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let (mut next_step, mut last_call) = (libc::PTRACE_CONT, None);
    loop {
        let Some((_, status)) = waitpid(Pid::from_raw(copy), ANY_CHILD)? else {
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
            ward.pause(Duration::from_millis(1));
            continue;
        };
        if !status.stopped() {
            return Err(io::Error::other("it died as it woke"));
        }
        match stop_of(copy)? {
            Stop::Before(call) if ESCORTED_CALLS.contains(&call) => {
                (next_step, last_call) = (libc::PTRACE_SYSCALL, Some(call));
            }
            Stop::After if last_call == Some(libc::SYS_capset) && has_dropped(copy, parting) => {
                // SAFETY: the request touches no memory.
                return unsafe { request(libc::PTRACE_DETACH, copy, 0, 0) };
            }
            Stop::Before(_) => return Err(io::Error::other("it strayed as it woke")),
            Stop::After | Stop::Other => {}
        }
        // SAFETY: the request touches no memory.
        unsafe { request(next_step, copy, 0, 0) }?;
    }
}

enum Stop {
    Before(libc::c_long),
    After,
    Other,
}

fn stop_of(copy: i32) -> io::Result<Stop> {
    // SAFETY: all zeros is valid, Linux writes no more than the size, and `op` names the member.
    unsafe {
        let mut call: libc::ptrace_syscall_info = std::mem::zeroed();
        let size = size_of_val(&call);
        request(
            libc::PTRACE_GET_SYSCALL_INFO,
            copy,
            size,
            address(&mut call),
        )?;
        Ok(match call.op {
            libc::PTRACE_SYSCALL_INFO_ENTRY => Stop::Before(call.u.entry.nr as _),
            libc::PTRACE_SYSCALL_INFO_SECCOMP => Stop::Before(call.u.seccomp.nr as _),
            libc::PTRACE_SYSCALL_INFO_EXIT => Stop::After,
            _ => Stop::Other,
        })
    }
}

fn has_dropped(copy: i32, parting: Parting) -> bool {
    let status = read_proc(&format!("/proc/{copy}/status"));
    let permitted = status.lines().find_map(|it| it.strip_prefix("CapPrm:"));
    let permitted = permitted.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok());
    permitted.is_some_and(|bits| parting.allows(bits))
}
