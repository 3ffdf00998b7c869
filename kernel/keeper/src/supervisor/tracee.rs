//! One thread of the kernel, held with `ptrace`.
//!
//! A signal could hold it too, but would end its sleep with `EINTR` and can be blocked.

use std::io;
use std::ptr::from_mut;

use rustix::process::WaitStatus;

use crate::processor::{EXTENDED_REGISTER_SET, Registers};
use crate::thread_image::{FIXED_BYTES, ThreadImage};

/// libc lacks it.
const GET_RSEQ_CONFIGURATION: libc::c_uint = 0x420f;

/// Asks a thread to stop, which `wait` then reports. False if the keeper may not, or it has ended.
pub fn interrupt(thread: i32) -> bool {
    // SAFETY: neither request touches memory. The first fails if the keeper holds it already.
    unsafe {
        let _ = request(libc::PTRACE_SEIZE, thread, 0, 0);
        request(libc::PTRACE_INTERRUPT, thread, 0, 0).is_ok()
    }
}

/// A stopped thread. Dropping this lets it go on.
pub struct Tracee {
    pub id: i32,
    /// The signal that it was about to take, or 0.
    signal: i32,
}

impl Tracee {
    /// `None` if the status says that the thread has ended.
    pub fn new(id: i32, status: WaitStatus) -> Option<Self> {
        let signal = status.stopping_signal()?;
        let is_delivery = status.as_raw() >> 16 != libc::PTRACE_EVENT_STOP;
        let signal = if is_delivery { signal } else { 0 };
        Some(Self { id, signal })
    }

    pub fn registers(&self) -> io::Result<Registers> {
        // SAFETY: they are only numbers.
        let mut registers = unsafe { std::mem::zeroed() };
        self.exchange(libc::PTRACE_GETREGSET, general(), &mut registers)?;
        Ok(registers)
    }

    pub fn set_registers(&self, mut registers: Registers) -> io::Result<()> {
        (self.exchange(libc::PTRACE_SETREGSET, general(), &mut registers)).map(drop)
    }

    /// Fills in all but the general registers and the name. Returns how many bytes are in use.
    pub fn describe(&self, image: &mut ThreadImage) -> io::Result<usize> {
        let (id, extended) = (self.id, &mut image.extended);
        let used = self.exchange(libc::PTRACE_GETREGSET, EXTENDED_REGISTER_SET, extended)?;
        if used == size_of_val(extended) {
            return Err(io::Error::other("the processor has too many registers"));
        }
        image.id = id;
        // SAFETY: each call writes no more than the size that it is given.
        unsafe {
            let (mask, rseq) = (&mut image.blocked_signals, &mut image.rseq);
            let (mask_size, rseq_size) = (size_of_val(mask), size_of_val(rseq));
            request(libc::PTRACE_GETSIGMASK, id, mask_size, address(mask))?;
            // It fails where Linux was built without restartable sequences.
            let _ = request(GET_RSEQ_CONFIGURATION, id, rseq_size, address(rseq));
            libc::sched_getaffinity(id, size_of_val(&image.processors), &mut image.processors);
            image.nice = libc::getpriority(libc::PRIO_PROCESS, id as libc::id_t);
        }
        Ok(FIXED_BYTES + used)
    }

    pub fn read_word(&self, at: u64) -> io::Result<u64> {
        let mut word = 0u64;
        // SAFETY: the system call, unlike its wrapper, writes one word to its last argument.
        unsafe {
            request(
                libc::PTRACE_PEEKDATA,
                self.id,
                at as usize,
                address(&mut word),
            )
        }?;
        Ok(word)
    }

    pub fn write_word(&self, at: u64, word: u64) -> io::Result<()> {
        // SAFETY: it writes only the thread's memory.
        unsafe { request(libc::PTRACE_POKEDATA, self.id, at as usize, word as usize) }
    }

    /// Reads or writes a set of registers, and returns its size.
    fn exchange<T: Copy>(&self, how: libc::c_uint, set: usize, data: &mut T) -> io::Result<usize> {
        let mut span = libc::iovec {
            iov_base: from_mut(data).cast(),
            iov_len: size_of::<T>(),
        };
        // SAFETY: Linux keeps within the span, and callers pass only arrays of numbers.
        unsafe { request(how, self.id, set, address(&mut span)) }?;
        Ok(span.iov_len)
    }
}

impl Drop for Tracee {
    fn drop(&mut self) {
        // SAFETY: it touches no memory. It fails only if the thread has been killed.
        let _ = unsafe { request(libc::PTRACE_DETACH, self.id, 0, self.signal as usize) };
    }
}

fn general() -> usize {
    libc::NT_PRSTATUS as usize
}

pub fn address<T>(value: &mut T) -> usize {
    from_mut(value).expose_provenance()
}

/// # Safety
/// Where the request writes to the keeper's memory, its argument must be an address fit for that.
pub unsafe fn request(
    what: libc::c_uint,
    thread: i32,
    first: usize,
    second: usize,
) -> io::Result<()> {
    // SAFETY: up to the caller.
    match unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            what as usize,
            thread as usize,
            first,
            second,
        )
    } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
