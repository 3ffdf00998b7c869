//! Turns the results of C calls into errors.

use std::io;

/// The result of a C call that sets `errno`.
pub(crate) fn checked<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}
