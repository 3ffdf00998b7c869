//! The C library's own buffers for files.

use std::ffi::{c_int, c_void};
use std::os::fd::RawFd;

use libc::FILE;

// glibc has exported its list of streams since 2.2.
unsafe extern "C" {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_iter_begin() -> *mut c_void;
    fn _IO_iter_end() -> *mut c_void;
    fn _IO_iter_next(place: *mut c_void) -> *mut c_void;
    fn _IO_iter_file(place: *mut c_void) -> *mut FILE;
    fn __fpending(stream: *mut FILE) -> usize;
    fn ftrylockfile(stream: *mut FILE) -> c_int;
    fn funlockfile(stream: *mut FILE);
}

/// Flushes the streams on these descriptors. `fflush(NULL)` would wait for a thread that reads one.
pub fn flush(files: &[RawFd]) {
    // SAFETY: no stream is closed while the list is locked.
    unsafe {
        _IO_list_lock();
        let mut place = _IO_iter_begin();
        while place != _IO_iter_end() {
            let stream = _IO_iter_file(place);
            if files.contains(&libc::fileno(stream)) && ftrylockfile(stream) == 0 {
                if __fpending(stream) > 0 {
                    libc::fflush(stream);
                }
                funlockfile(stream);
            }
            place = _IO_iter_next(place);
        }
        _IO_list_unlock();
    }
}
