//! What the keeper tells the kernel about each thread that it has frozen for a checkpoint.
//!
//! The answer to a [`Request`] is the request itself, a packet for each thread, and then a shorter
//! one: [`FROZEN`], or the reason why not.

use rustix::time::{ClockId, clock_gettime};

pub const FREEZE: &[u8] = b"F";
pub const THAW: &[u8] = b"T";
pub const FROZEN: &[u8] = b"frozen";

/// The largest processors need 11,008 bytes.
const EXTENDED_BYTES: usize = 12 * 1024;
/// A packet of this size or more is an image.
pub const FIXED_BYTES: usize = std::mem::offset_of!(ThreadImage, extended);

/// [`FREEZE`] and a stamp, by which the kernel tells its answer from those to earlier requests.
pub type Request = [u8; 9];

/// The stamp is the time, since a rollback would set a count back.
pub fn new_request() -> Request {
    let now = clock_gettime(ClockId::Monotonic);
    let mut request = [FREEZE[0]; _];
    request[1..].copy_from_slice(&(now.tv_sec * 1_000_000_000 + now.tv_nsec).to_ne_bytes());
    request
}

/// All that Linux keeps of a thread outside the memory of its process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ThreadImage {
    /// A system call that the thread was waiting in is made again from its start.
    pub registers: libc::user_regs_struct,
    pub id: i32,
    pub nice: i32,
    /// Not 0 if it was waiting for input, a child or the clock, rather than for another thread.
    pub waits_for_outside: u64,
    pub blocked_signals: u64,
    pub name: [u8; 16],
    pub processors: libc::cpu_set_t,
    pub rseq: Rseq,
    /// It comes last, so that a packet can leave out what the processor does not use.
    pub extended: ExtendedRegisters,
}

/// Linux's `ptrace_rseq_configuration`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rseq {
    pub area: u64,
    pub length: u32,
    pub signature: u32,
    unused: u64,
}

/// The floating-point and vector registers, in the processor's own format.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct ExtendedRegisters(pub [u8; EXTENDED_BYTES]);

impl ThreadImage {
    pub fn blank() -> Box<Self> {
        // SAFETY: it holds only numbers.
        unsafe { Box::new_zeroed().assume_init() }
    }

    pub fn bytes(self: &mut Box<Self>) -> &mut [u8] {
        // SAFETY: any bytes are a valid image, and `blank` has filled in the padding too.
        unsafe { std::slice::from_raw_parts_mut((&raw mut **self).cast(), size_of::<Self>()) }
    }
}
