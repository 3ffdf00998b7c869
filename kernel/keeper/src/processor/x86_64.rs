//! The registers of x86-64, as its System V ABI and Linux use them.

use std::arch::asm;
use std::mem::offset_of;

use super::{Call, Registers};
use crate::thread_image::ThreadImage;

pub const IS_SUPPORTED: bool = true;
/// `NT_X86_XSTATE`, which is laid out as `xsave` writes it.
pub const EXTENDED_REGISTER_SET: usize = 0x202;
pub const PLAIN_EPOLL_WAIT: libc::c_long = libc::SYS_epoll_wait;

const SYSCALL_BYTES: u64 = 2;
/// What a function may use below its stack pointer.
const RED_ZONE_BYTES: u64 = 128;

pub fn call(registers: &Registers) -> Option<Call> {
    let number = registers.orig_rax as libc::c_long;
    (number >= 0).then(|| Call {
        number,
        result: registers.rax as i64,
        site: registers.rip.wrapping_sub(SYSCALL_BYTES),
    })
}

/// Whether the thread's next instruction makes this call.
pub fn is_about_to_call(registers: &Registers, number: libc::c_long, site: u64) -> bool {
    (registers.rax, registers.rip) == (number as u64, site)
}

pub fn prepare_call(registers: &mut Registers, number: libc::c_long, site: u64) {
    (registers.rax, registers.rip) = (number as u64, site);
}

pub fn set_result(registers: &mut Registers, result: i64) {
    registers.rax = result as u64;
}

pub fn argument(registers: &mut Registers, place: usize) -> &mut u64 {
    match place {
        0 => &mut registers.rdi,
        1 => &mut registers.rsi,
        2 => &mut registers.rdx,
        3 => &mut registers.r10,
        4 => &mut registers.r8,
        _ => &mut registers.r9,
    }
}

/// The address below which the thread's stack is free.
pub fn free_stack(registers: &Registers) -> u64 {
    registers.rsp.wrapping_sub(RED_ZONE_BYTES)
}

pub fn thread_pointer(registers: &Registers) -> usize {
    registers.fs_base as usize
}

pub fn own_thread_pointer() -> usize {
    // SAFETY: it has no preconditions. The C library's record of a thread starts at its pointer.
    unsafe { libc::pthread_self() as usize }
}

/// Loads every register, and so goes on where the thread was frozen.
///
/// # Safety
/// The image must be of this memory, and the caller a new thread with the image's thread pointer.
pub unsafe fn resume(image: &ThreadImage) -> ! {
    const ARCH_SET_GS: usize = 0x1001;
    // SAFETY: up to the caller. `iretq` sets the stack, the flags and the instruction in one step,
    // and `xrstor` loads those parts of its area that the processor has enabled.
    unsafe {
        if image.registers.gs_base != 0 {
            libc::syscall(libc::SYS_arch_prctl, ARCH_SET_GS, image.registers.gs_base);
        }
        asm!(
            "mov eax, -1",
            "mov edx, -1",
            "xrstor64 [rsi]",
            "push [rdi + {ss}]",
            "push [rdi + {rsp}]",
            "push [rdi + {eflags}]",
            "push [rdi + {cs}]",
            "push [rdi + {rip}]",
            "mov rax, [rdi + {rax}]",
            "mov rbx, [rdi + {rbx}]",
            "mov rcx, [rdi + {rcx}]",
            "mov rdx, [rdi + {rdx}]",
            "mov rsi, [rdi + {rsi}]",
            "mov rbp, [rdi + {rbp}]",
            "mov r8, [rdi + {r8}]",
            "mov r9, [rdi + {r9}]",
            "mov r10, [rdi + {r10}]",
            "mov r11, [rdi + {r11}]",
            "mov r12, [rdi + {r12}]",
            "mov r13, [rdi + {r13}]",
            "mov r14, [rdi + {r14}]",
            "mov r15, [rdi + {r15}]",
            "mov rdi, [rdi + {rdi}]",
            "iretq",
            in("rdi") &image.registers,
            in("rsi") &image.extended,
            ss = const offset_of!(Registers, ss),
            rsp = const offset_of!(Registers, rsp),
            eflags = const offset_of!(Registers, eflags),
            cs = const offset_of!(Registers, cs),
            rip = const offset_of!(Registers, rip),
            rax = const offset_of!(Registers, rax),
            rbx = const offset_of!(Registers, rbx),
            rcx = const offset_of!(Registers, rcx),
            rdx = const offset_of!(Registers, rdx),
            rsi = const offset_of!(Registers, rsi),
            rbp = const offset_of!(Registers, rbp),
            r8 = const offset_of!(Registers, r8),
            r9 = const offset_of!(Registers, r9),
            r10 = const offset_of!(Registers, r10),
            r11 = const offset_of!(Registers, r11),
            r12 = const offset_of!(Registers, r12),
            r13 = const offset_of!(Registers, r13),
            r14 = const offset_of!(Registers, r14),
            r15 = const offset_of!(Registers, r15),
            rdi = const offset_of!(Registers, rdi),
            options(noreturn),
        )
    }
}
