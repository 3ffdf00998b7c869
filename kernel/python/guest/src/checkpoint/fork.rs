//! Copies the kernel as a child of the keeper, where the cell's `os.wait` cannot find it.
//!
//! No fork handler runs, of the C library's or of CPython's. They prepare for a child that lacks
//! the other threads, and a checkpoint lacks none.

use std::io;
use std::ptr::null_mut;

use cellkeep_keeper::os;

/// Where the C library keeps what Linux reads and writes when the calling thread ends.
#[derive(Clone, Copy)]
pub struct ExitRecords {
    pub id: *mut i32,
    pub robust_list: *mut i32,
    pub robust_length: usize,
}

impl ExitRecords {
    /// Called on the main thread.
    pub fn find() -> io::Result<Self> {
        /// glibc has only padding and one pointer between a thread's id and its list.
        const WORDS_APART: usize = 8;
        let (mut id, mut robust_list, mut robust_length) = (null_mut::<i32>(), null_mut(), 0);
        // SAFETY: the calls fill in what they are given, and what is read lies in the thread's record.
        unsafe {
            let (list, length) = (&raw mut robust_list, &raw mut robust_length);
            libc::syscall(libc::SYS_get_robust_list, 0, list, length);
            libc::prctl(libc::PR_GET_TID_ADDRESS, &raw mut id);
            // Some builds of Linux will not say where the id is.
            let near_list = (1..=WORDS_APART).filter(|_| !<*mut i32>::is_null(robust_list));
            let near_list = near_list.map(|words| robust_list.sub(words));
            let mut places = std::iter::once(id).chain(near_list);
            let id = places.find(|place| !place.is_null() && **place == os::pid());
            Ok(Self {
                id: id.ok_or(io::ErrorKind::Unsupported)?,
                robust_list,
                robust_length,
            })
        }
    }

    /// Those of the thread whose record lies this far from ours.
    pub fn shifted(self, bytes: usize) -> Self {
        Self {
            id: self.id.wrapping_byte_add(bytes),
            robust_list: self.robust_list.wrapping_byte_add(bytes),
            ..self
        }
    }

    /// A new thread starts without a list.
    pub fn register_list(self) {
        // SAFETY: Linux only notes the address.
        unsafe {
            let (list, length) = (self.robust_list, self.robust_length);
            libc::syscall(libc::SYS_set_robust_list, list, length);
        }
    }
}

/// Returns the copy's id, or `None` in the copy.
///
/// # Safety
/// The copy must take no lock of the C library's until the other threads run in it again.
pub unsafe fn sibling(records: ExitRecords) -> io::Result<Option<i32>> {
    let flags = libc::CLONE_PARENT | libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID;
    let (flags, stack, parent_id) = ((flags | libc::SIGCHLD) as libc::c_ulong, 0usize, 0usize);
    // Processors differ in whether the address is the fourth or the fifth argument.
    let id = records.id;
    // SAFETY: the copy has its own memory, and the caller vouches for the rest.
    match unsafe { libc::syscall(libc::SYS_clone, flags, stack, parent_id, id, id) } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            records.register_list();
            Ok(None)
        }
        copy => Ok(Some(copy as i32)),
    }
}
