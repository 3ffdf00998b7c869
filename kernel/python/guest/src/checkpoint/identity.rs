//! Hides from native libraries that a promoted checkpoint and its threads have new ids.
//!
//! A library that finds a new process id takes itself for a fork's child, whose threads are gone:
//! ZeroMQ then never answers again. `runtime/identity.py` does the same for Python code.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicUsize};

use cellkeep_keeper::os;
use cellkeep_sandbox::THREAD_ALLOWANCE;
use libc::pthread_t;

use super::fork::ExitRecords;
use super::imports::libraries;

/// A library that calls one of these must see the real id. It may pass that to Linux, or reseed
/// its random numbers when it changes, as it should after a rollback.
const NEEDS_REAL_ID: [&[u8]; 7] = [
    b"getentropy",
    b"getrandom",
    b"kill",
    b"sched_getaffinity",
    b"sched_setaffinity",
    b"sigqueue",
    b"tgkill",
];

/// asyncio is often a part of the interpreter, so `running_loops` sees to it in any case.
/// The others are parts of glibc before 2.34, which pass the id straight to Linux.
const SEE_REAL_ID: [&str; 3] = ["/_asyncio.", "/libpthread.so", "/librt.so"];

/// The process in which the ids below hold. A child of the cell's has ids of its own.
static PROMOTED: AtomicI32 = AtomicI32::new(0);
/// Libraries that were loaded between the same two rollbacks know the same id.
static KNOWN_IDS: [AtomicI32; GETPIDS.len()] = [const { AtomicI32::new(0) }; _];
static KNOWN_COUNT: AtomicUsize = AtomicUsize::new(0);

macro_rules! getpids {
    ($($index:literal)*) => { [$(known_id::<$index>),*] };
}
const GETPIDS: [extern "C" fn() -> i32; 16] = getpids!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Each revived thread's id in the C library's record, with its real one.
static THREADS: [(AtomicI32, AtomicI32); THREAD_ALLOWANCE as usize] =
    [const { (AtomicI32::new(0), AtomicI32::new(0)) }; _];
/// Where that record holds it.
static ID_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// Has the stand-ins take effect in this process, before its threads start.
pub fn keep(own: ExitRecords) {
    PROMOTED.store(os::pid(), SeqCst);
    // SAFETY: it has no preconditions.
    let own_record = unsafe { libc::pthread_self() } as usize;
    ID_OFFSET.store(own.id.addr() - own_record, SeqCst);
    for (recorded, _) in THREADS.iter().take_while(|it| it.0.load(SeqCst) != 0) {
        recorded.store(0, SeqCst);
    }
}

/// Points the libraries at the stand-ins. `old_process` is the id that the kernel had.
///
/// # Safety
/// No other thread may run.
pub unsafe fn divert(old_process: i32) {
    let next = KNOWN_COUNT.load(SeqCst);
    // SAFETY: up to the caller, and each stand-in has its function's signature.
    for library in unsafe { libraries() } {
        let needs_real_id = || {
            SEE_REAL_ID.iter().any(|name| library.is_named(name))
                || library.imports().any(|it| NEEDS_REAL_ID.contains(&it.name))
        };
        for import in library.imports() {
            let is_new = || {
                !GETPIDS
                    .iter()
                    .any(|ours| *ours as *const () == import.target())
            };
            let ours = match import.name {
                b"pthread_kill" => pthread_kill as *const (),
                b"pthread_getcpuclockid" => pthread_getcpuclockid as _,
                b"getpid" if next < GETPIDS.len() && is_new() && !needs_real_id() => {
                    KNOWN_IDS[next].store(old_process, SeqCst);
                    KNOWN_COUNT.store(next + 1, SeqCst);
                    GETPIDS[next] as _
                }
                name => match about_self(name) {
                    Some(ours) => ours,
                    None => continue,
                },
            };
            // SAFETY: as above.
            let _ = unsafe { import.divert(ours) };
        }
    }
}

/// Returns where Linux is to write the real id of the thread with this id in its record.
pub fn note_thread(index: usize, recorded: i32) -> Option<&'static AtomicI32> {
    let (old, new) = THREADS.get(index)?;
    old.store(recorded, SeqCst);
    Some(new)
}

extern "C" fn known_id<const INDEX: usize>() -> i32 {
    match os::pid() {
        id if id == PROMOTED.load(SeqCst) => KNOWN_IDS[INDEX].load(SeqCst),
        id => id,
    }
}

fn recorded_id(thread: pthread_t) -> *mut i32 {
    (thread as usize + ID_OFFSET.load(SeqCst)) as *mut i32
}

/// 0 for a thread that has ended.
unsafe fn thread_id(thread: pthread_t) -> i32 {
    // SAFETY: the caller's thread has not been joined, so its record is there.
    let recorded = unsafe { *recorded_id(thread) };
    let mut revived = (THREADS.iter()).map(|(old, new)| (old.load(SeqCst), new.load(SeqCst)));
    let found = revived.find(|(old, _)| [0, recorded].contains(old));
    found
        .filter(|(old, _)| *old != 0)
        .map_or(recorded, |(_, new)| new)
}

unsafe extern "C" fn pthread_kill(thread: pthread_t, signal: c_int) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe {
        match thread_id(thread) {
            0 => 0,
            id if libc::syscall(libc::SYS_tgkill, os::pid(), id, signal) == 0 => 0,
            _ => *libc::__errno_location(),
        }
    }
}

unsafe extern "C" fn pthread_getcpuclockid(thread: pthread_t, clock: *mut c_int) -> c_int {
    /// The low bits of a clock that counts one thread's time on a processor.
    const THREAD_TIME: c_int = 6;
    // SAFETY: these are the caller's arguments.
    unsafe {
        match thread_id(thread) {
            0 => return libc::ESRCH,
            id => *clock = (!id << 3) | THREAD_TIME,
        }
    }
    0
}

/// The stand-in for a function that a thread mostly calls about itself. Its record has the real id
/// for the length of the call, which is safe since the thread takes no mutex of its own meanwhile.
fn about_self(function: &[u8]) -> Option<*const ()> {
    macro_rules! stand_ins {
        ($($name:ident)*) => {$({
            unsafe extern "C" fn stand_in(thread: pthread_t, first: usize, second: usize) -> c_int {
                type Any = unsafe extern "C" fn(pthread_t, usize, usize) -> c_int;
                // SAFETY: each takes a thread, and up to two more arguments that fit a register.
                unsafe {
                    let original = std::mem::transmute::<*const (), Any>(libc::$name as _);
                    if thread != libc::pthread_self() {
                        return original(thread, first, second);
                    }
                    let recorded = recorded_id(thread).replace(thread_id(thread));
                    let result = original(thread, first, second);
                    *recorded_id(thread) = recorded;
                    result
                }
            }
            if function == stringify!($name).as_bytes() {
                return Some(stand_in as _);
            }
        })*};
    }
    stand_ins!(pthread_getaffinity_np pthread_getattr_np pthread_getschedparam);
    stand_ins!(pthread_setaffinity_np pthread_setschedparam pthread_setschedprio);
    None
}
