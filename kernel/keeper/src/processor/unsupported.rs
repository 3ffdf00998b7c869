//! On any other processor the keeper freezes no thread, so only the constants are ever used.

use super::{Call, Registers};
use crate::thread_image::ThreadImage;

pub const IS_SUPPORTED: bool = false;
pub const EXTENDED_REGISTER_SET: usize = 0;
pub const PLAIN_EPOLL_WAIT: libc::c_long = libc::SYS_epoll_pwait;

pub fn call(_: &Registers) -> Option<Call> {
    unreachable!()
}

pub fn is_about_to_call(_: &Registers, _: libc::c_long, _: u64) -> bool {
    unreachable!()
}

pub fn prepare_call(_: &mut Registers, _: libc::c_long, _: u64) {
    unreachable!()
}

pub fn set_result(_: &mut Registers, _: i64) {
    unreachable!()
}

pub fn argument(_: &mut Registers, _: usize) -> &mut u64 {
    unreachable!()
}

pub fn free_stack(_: &Registers) -> u64 {
    unreachable!()
}

pub fn thread_pointer(_: &Registers) -> usize {
    unreachable!()
}

pub fn own_thread_pointer() -> usize {
    unreachable!()
}

/// # Safety
/// It is never called.
pub unsafe fn resume(_: &ThreadImage) -> ! {
    unreachable!()
}
