//! Builds and installs seccomp filters. What a kernel's filter says is in `syscall_rules`.

pub(crate) mod calls;
pub(crate) mod loader;
pub(crate) mod program;

use std::io;

use self::program::Program;

/// Installs a filter with no rules on this thread, to learn whether the host allows it.
pub(crate) fn try_empty(flags: libc::c_ulong) -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    match flags {
        0 => Program::new().install(),
        _ => Program::new().install_with_listener().map(drop),
    }
}
