//! Assembles and installs a seccomp filter. The first rule that matches a call decides it.
//!
//! seccompiler has no action that notifies a listener, and gives all rules one action.

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_int,
    c_long, c_ulong, seccomp_data, sock_filter,
};

use crate::error::checked;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
const ARCHITECTURE: u32 = 0xC000_00B7;
#[cfg(target_arch = "riscv64")]
const ARCHITECTURE: u32 = 0xC000_00F3;

/// The last call of Linux 6.18. Later ones have not been vetted, and x32's lie above it too.
const LAST_KNOWN_CALL: u32 = 469;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action {
    Allow,
    Fail(c_int),
    /// The keeper decides.
    Judge,
    /// It fails with `ENOSYS`, unless the keeper is tracing the caller for this.
    Trace,
}

/// A test of 32 bits of what seccomp knows of a call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Test {
    offset: usize,
    mask: u32,
    comparison: u32,
    value: u32,
    /// Whether the comparison must hold, or must not.
    holds: bool,
}

/// The low half of an argument, which is all that Linux reads of an `int`.
pub(crate) fn argument(index: usize) -> Test {
    Test::at(offset_of!(seccomp_data, args) + 8 * index)
}

/// Whether the call is made from this code. Of any that crosses a multiple of 4 GiB, it says no.
pub(crate) fn made_from(code: Range<u64>) -> [Test; 3] {
    let address = Test::at(offset_of!(seccomp_data, instruction_pointer));
    let at_least = |edge: u64, holds| Test {
        comparison: BPF_JGE,
        value: edge as u32,
        holds,
        ..address
    };
    [
        address.high_half().is((code.start >> 32) as c_int),
        at_least(code.start, true),
        at_least(code.end, false),
    ]
}

impl Test {
    fn at(offset: usize) -> Self {
        Self {
            offset,
            mask: u32::MAX,
            comparison: BPF_JEQ,
            value: 0,
            holds: true,
        }
    }

    pub fn high_half(mut self) -> Self {
        self.offset += 4;
        self
    }

    pub fn masked(mut self, mask: c_int) -> Self {
        self.mask = mask as u32;
        self
    }

    pub fn is(mut self, value: c_int) -> Self {
        self.value = value as u32;
        self
    }

    pub fn is_not(mut self, value: c_int) -> Self {
        self.holds = false;
        self.is(value)
    }

    pub fn has_any(self, bits: c_int) -> Self {
        self.masked(bits).is_not(0)
    }
}

pub(crate) struct Program(Vec<sock_filter>);

impl Program {
    /// Starts by refusing other architectures, whose calls have other numbers.
    pub(crate) fn new() -> Self {
        let unknown = answer(Action::Fail(libc::ENOSYS));
        Self(vec![
            load(offset_of!(seccomp_data, arch)),
            instruction(BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0),
            unknown,
            load(offset_of!(seccomp_data, nr)),
            instruction(BPF_JMP | BPF_JGT, LAST_KNOWN_CALL, 0, 1),
            unknown,
        ])
    }

    pub(crate) fn always(&mut self, calls: &[c_long], action: Action) {
        for (index, &call) in calls.iter().enumerate() {
            let to_answer = calls.len() - 1 - index;
            let past_answer = usize::from(to_answer == 0);
            let jump = instruction(BPF_JMP | BPF_JEQ, call as u32, to_answer, past_answer);
            self.0.push(jump);
        }
        self.0.push(answer(action));
    }

    pub(crate) fn when(&mut self, call: c_long, tests: &[Test], action: Action) {
        // Built backwards, so that each failed test knows how far it is from the end.
        let mut body = vec![load(offset_of!(seccomp_data, nr)), answer(action)];
        for test in tests.iter().rev() {
            let out = body.len() - 1;
            let (if_so, otherwise) = if test.holds { (0, out) } else { (out, 0) };
            body.push(instruction(
                BPF_JMP | test.comparison,
                test.value,
                if_so,
                otherwise,
            ));
            if test.mask != u32::MAX {
                body.push(instruction(BPF_ALU | BPF_AND, test.mask, 0, 0));
            }
            body.push(load(test.offset));
        }
        body.push(instruction(BPF_JMP | BPF_JEQ, call as u32, 0, body.len()));
        self.0.extend(body.into_iter().rev());
    }

    pub fn install(self) -> io::Result<()> {
        self.install_with(0).map(drop)
    }

    pub fn install_with_listener(self) -> io::Result<OwnedFd> {
        let listener = self.install_with(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER)?;
        // SAFETY: with this flag the call returns a new descriptor.
        Ok(unsafe { OwnedFd::from_raw_fd(listener as c_int) })
    }

    fn install_with(mut self, flags: c_ulong) -> io::Result<c_long> {
        self.0.push(answer(Action::Allow));
        let program = libc::sock_fprog {
            len: self.0.len() as u16,
            filter: self.0.as_mut_ptr(),
        };
        // Before Linux 5.16 a filter otherwise slows all of the process's computing.
        let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the program outlives the call, which copies it.
        checked(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) })
    }
}

fn instruction(code: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    let distance = |jump| u8::try_from(jump).expect("rules are short");
    sock_filter {
        code: code as u16,
        jt: distance(if_true),
        jf: distance(if_false),
        k,
    }
}

fn load(offset: usize) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0)
}

fn answer(action: Action) -> sock_filter {
    let value = match action {
        Action::Allow => libc::SECCOMP_RET_ALLOW,
        Action::Fail(errno) => libc::SECCOMP_RET_ERRNO | errno as u32,
        Action::Judge => libc::SECCOMP_RET_USER_NOTIF,
        Action::Trace => libc::SECCOMP_RET_TRACE,
    };
    instruction(BPF_RET, value, 0, 0)
}
