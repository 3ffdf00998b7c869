//! All that a checkpoint with threads must know of the processor.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
mod native;

pub use self::native::*;

pub type Registers = libc::user_regs_struct;

/// The system call that a stopped thread is in.
#[derive(Clone, Copy)]
pub struct Call {
    pub number: libc::c_long,
    /// As it stands: an error is negative.
    pub result: i64,
    /// The address of the instruction that makes it.
    pub site: u64,
}
