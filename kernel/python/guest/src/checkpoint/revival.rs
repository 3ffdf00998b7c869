//! Starts each thread again in a promoted checkpoint, where it was frozen.
//!
//! Linux gives it a new id, but the C library's record keeps the old one. A recursive mutex or a
//! write lock names its holder by that id, and could otherwise never be released.

use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicUsize};
use std::time::Duration;

use cellkeep_keeper::socket::timespec;
use cellkeep_keeper::thread_image::ThreadImage;
use cellkeep_keeper::{processor, progress};
use rustix::thread::futex;

use super::fork::ExitRecords;
use super::heap::map_uncounted;
use super::identity;

/// A thread starts on a stack of this size, and keeps it as its stack for signals. Which one it had
/// cannot be read from outside, and runtimes such as Go's need one.
const STACK_BYTES: usize = 96 * 1024;

/// A thread that is held back goes on after this all the same, in case it holds a lock too.
const MENDING_PATIENCE: Duration = Duration::from_secs(2);

/// The stacks of the last revival.
static STACKS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
static STACKS_BYTES: AtomicUsize = AtomicUsize::new(0);
/// Not 0 while threads that were waiting for the outside are held back.
static IS_MENDING: AtomicU32 = AtomicU32::new(0);

/// It lies at the top of the new thread's stack.
#[repr(C)]
struct Launch {
    image: ThreadImage,
    records: ExitRecords,
    stack: *mut c_void,
}

/// Returns each thread's old id and its new one.
///
/// A thread that was waiting for the outside goes on only at [`finish`], so that it does not find
/// a child or a connection gone before Python has been told. The others may hold locks that are
/// needed for that.
///
/// # Safety
/// The images must be of this memory, whose only thread is the caller, with all signals blocked.
pub unsafe fn start(images: &[Box<ThreadImage>], own: ExitRecords) -> io::Result<Vec<(i32, i32)>> {
    const AS_A_THREAD: c_int = libc::CLONE_VM
        | libc::CLONE_FS
        | libc::CLONE_FILES
        | libc::CLONE_SIGHAND
        | libc::CLONE_THREAD
        | libc::CLONE_SYSVSEM
        | libc::CLONE_SETTLS
        | libc::CLONE_PARENT_SETTID
        | libc::CLONE_CHILD_CLEARTID;
    let stacks = new_stacks(images)?;
    IS_MENDING.store(1, SeqCst);
    let mut ids = Vec::with_capacity(images.len());
    for (index, image) in images.iter().enumerate() {
        let pointer = processor::thread_pointer(&image.registers);
        let records = own.shifted(pointer.wrapping_sub(processor::own_thread_pointer()));
        // SAFETY: each stack is the new thread's alone, and the caller vouches for the image.
        let id = unsafe {
            let stack = stacks.byte_add(index * STACK_BYTES);
            let top = stack.byte_add(STACK_BYTES).cast::<Launch>().sub(1);
            top.write(Launch {
                image: **image,
                records,
                stack,
            });
            let noted = identity::note_thread(index, *records.id);
            let (top, noted) = (top.cast(), noted.map_or(null_mut(), AtomicI32::as_ptr));
            libc::clone(launch, top, AS_A_THREAD, top, noted, pointer, records.id)
        };
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        ids.push((image.id, id));
    }
    Ok(ids)
}

pub fn finish() {
    progress::announce(&IS_MENDING, 0);
}

fn new_stacks(images: &[Box<ThreadImage>]) -> io::Result<*mut c_void> {
    let (old, old_bytes) = (STACKS.load(SeqCst), STACKS_BYTES.load(SeqCst));
    let is_on_old_stack = |image: &ThreadImage| {
        (processor::free_stack(&image.registers) as usize).wrapping_sub(old.addr()) < old_bytes
    };
    let bytes = images.len() * STACK_BYTES;
    // SAFETY: no thread that will run has a frame on the old stacks, and the mapping is new.
    let stacks = unsafe {
        if !old.is_null() && !images.iter().any(|image| is_on_old_stack(image)) {
            rustix::mm::munmap(old, old_bytes)?;
        }
        map_uncounted(null_mut(), bytes)?
    };
    STACKS.store(stacks, SeqCst);
    STACKS_BYTES.store(bytes, SeqCst);
    Ok(stacks)
}

/// It already has the thread's own variables, so it leaves them as they are, `errno` included.
extern "C" fn launch(launch: *mut c_void) -> c_int {
    // SAFETY: `start` passes a `Launch` that nothing else uses, and each call only reads from it.
    unsafe {
        let Launch {
            image,
            records,
            stack,
        } = &*launch.cast();
        let errno = *libc::__errno_location();
        records.register_list();
        let rseq = image.rseq;
        if rseq.area != 0 {
            libc::syscall(libc::SYS_rseq, rseq.area, rseq.length, 0, rseq.signature);
        }
        libc::prctl(libc::PR_SET_NAME, image.name.as_ptr());
        libc::sched_setaffinity(0, size_of_val(&image.processors), &image.processors);
        libc::setpriority(libc::PRIO_PROCESS, 0, image.nice);
        let for_signals = libc::stack_t {
            ss_sp: *stack,
            ss_flags: 0,
            ss_size: STACK_BYTES - size_of::<Launch>(),
        };
        libc::sigaltstack(&for_signals, null_mut());
        if image.waits_for_outside != 0 {
            let patience = timespec(MENDING_PATIENCE);
            let _ = futex::wait(&IS_MENDING, futex::Flags::empty(), 1, Some(&patience));
        }
        // The C library's wrapper would leave its own signals out of the mask.
        let (how, mask) = (libc::SIG_SETMASK, &raw const image.blocked_signals);
        libc::syscall(
            libc::SYS_rt_sigprocmask,
            how,
            mask,
            0usize,
            size_of::<u64>(),
        );
        *libc::__errno_location() = errno;
        processor::resume(image)
    }
}
