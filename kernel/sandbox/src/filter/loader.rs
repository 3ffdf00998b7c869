//! Where this process's dynamic loader lies in memory.

use std::ffi::{c_int, c_void};
use std::ops::Range;

/// The addresses of its code.
pub(crate) fn code() -> Option<Range<u64>> {
    let mut found: Option<Range<u64>> = None;
    // SAFETY: `visit` takes the pointer as the type that it has here.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

unsafe extern "C" fn visit(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
    // SAFETY: the C library describes one loaded object and its segments, for the time of the call.
    unsafe {
        let (base, count) = ((*object).dlpi_addr, (*object).dlpi_phnum.into());
        if base == libc::getauxval(libc::AT_BASE) {
            let mut segments = std::slice::from_raw_parts((*object).dlpi_phdr, count).iter();
            let code =
                segments.find(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0);
            *found.cast() = code.map(|it| base + it.p_vaddr..base + it.p_vaddr + it.p_memsz);
        }
    }
    0
}
