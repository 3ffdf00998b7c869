//! Preloaded into a Jupyter kernel, so that it can do without TCP.
//!
//! If it listens on nothing else, as Deno's does, its five ports become Unix sockets. So it needs no
//! network, and nobody on the host's loopback can reach it.
//!
//! It guards nothing. Every other socket is left as it is.

mod ports;

use std::ffi::{CStr, c_int, c_void};
use std::mem::zeroed;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::LazyLock;

use libc::{AF_INET, AF_UNIX, sockaddr, sockaddr_in, sockaddr_un, socklen_t, syscall};

use self::ports::{PORTS, PREFIX_VARIABLE};

static PREFIX: LazyLock<Option<String>> = LazyLock::new(|| std::env::var(PREFIX_VARIABLE).ok());
const UNIX_LENGTH: socklen_t = size_of::<sockaddr_un>() as socklen_t;
const INET_LENGTH: socklen_t = size_of::<sockaddr_in>() as socklen_t;

fn path_of(port: u16) -> Option<String> {
    Some(format!("{}-{port}", PREFIX.as_ref()?)).filter(|_| PORTS.contains(&port))
}

/// The port that a socket stands for, if it listens on one or was accepted from one.
fn port_of(socket: c_int) -> Option<u16> {
    PREFIX.as_ref()?;
    // SAFETY: all zeros is an address. The call leaves its last byte alone, so its path ends.
    let path = unsafe {
        let (mut own, mut length) = (zeroed::<sockaddr_un>(), UNIX_LENGTH - 1);
        syscall(libc::SYS_getsockname, socket, &raw mut own, &raw mut length);
        let is_unix = c_int::from(own.sun_family) == AF_UNIX;
        is_unix.then(|| CStr::from_ptr(own.sun_path.as_ptr()).to_owned())?
    };
    let path = path.into_string().ok();
    { PORTS }.find(|port| path.is_some() && path_of(*port) == path)
}

/// Makes a `call` that returns an address, and gives a loopback one in place of a Unix one.
///
/// # Safety
/// `address` is null, or has room for `*length` bytes.
unsafe fn with_address(
    socket: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
    call: impl FnOnce() -> libc::c_long,
) -> c_int {
    // SAFETY: up to the caller.
    let has_room = !address.is_null() && unsafe { length.as_ref() } >= Some(&INET_LENGTH);
    let port = port_of(socket).filter(|_| has_room);
    let result = call() as c_int;
    if let Some(port) = port.filter(|_| result >= 0) {
        let s_addr = Ipv4Addr::LOCALHOST.to_bits().to_be();
        let loopback = sockaddr_in {
            sin_family: AF_INET as _,
            sin_port: port.to_be(),
            sin_addr: libc::in_addr { s_addr },
            sin_zero: [0; 8],
        };
        // SAFETY: there is room for it.
        unsafe {
            address.cast::<sockaddr_in>().write_unaligned(loopback);
            length.write(INET_LENGTH);
        }
    }
    result
}

/// The sandbox may refuse TCP sockets. Until all ports are bound, a Unix one then holds the place.
#[unsafe(no_mangle)]
extern "C" fn socket(family: c_int, kind: c_int, protocol: c_int) -> c_int {
    let is_unbound = |port| path_of(port).is_some_and(|path| !Path::new(&path).exists());
    let may_be_port = family == AF_INET && { PORTS }.any(is_unbound);
    // SAFETY: these calls touch no memory.
    unsafe {
        match syscall(libc::SYS_socket, family, kind, protocol) {
            -1 if may_be_port => syscall(libc::SYS_socket, AF_UNIX, kind, 0) as c_int,
            made => made as c_int,
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bind(socket: c_int, address: *const sockaddr, length: socklen_t) -> c_int {
    let is_long_enough = !address.is_null() && length >= INET_LENGTH;
    // SAFETY: the caller gives `length` bytes.
    let asked = is_long_enough.then(|| unsafe { address.cast::<sockaddr_in>().read_unaligned() });
    let asked = asked.filter(|it| c_int::from(it.sin_family) == AF_INET);
    let Some(path) = asked.and_then(|it| path_of(u16::from_be(it.sin_port))) else {
        // SAFETY: the arguments are the caller's.
        return unsafe { syscall(libc::SYS_bind, socket, address, length) } as c_int;
    };
    // SAFETY: all zeros is an address, the new socket is ours, and the caller's is only replaced.
    unsafe {
        let mut own = zeroed::<sockaddr_un>();
        own.sun_family = AF_UNIX as _;
        for (place, byte) in own.sun_path.iter_mut().zip(path.bytes()) {
            *place = byte as _;
        }
        let waiting = libc::fcntl(socket, libc::F_GETFL) & libc::O_NONBLOCK;
        let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | waiting;
        let unix = syscall(libc::SYS_socket, AF_UNIX, kind, 0) as c_int;
        libc::dup3(unix, socket, libc::O_CLOEXEC);
        libc::close(unix);
        syscall(libc::SYS_bind, socket, &raw const own, UNIX_LENGTH) as c_int
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accept4(
    socket: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let call = || syscall(libc::SYS_accept4, socket, address, length, flags);
        with_address(socket, address, length, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accept(
    socket: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe { accept4(socket, address, length, 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getsockname(
    socket: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let call = || syscall(libc::SYS_getsockname, socket, address, length);
        with_address(socket, address, length, call)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getpeername(
    socket: c_int,
    address: *mut sockaddr,
    length: *mut socklen_t,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    unsafe {
        let call = || syscall(libc::SYS_getpeername, socket, address, length);
        with_address(socket, address, length, call)
    }
}

/// A Unix socket would refuse TCP's options, and needs none of them.
#[unsafe(no_mangle)]
unsafe extern "C" fn setsockopt(
    socket: c_int,
    level: c_int,
    name: c_int,
    value: *const c_void,
    length: socklen_t,
) -> c_int {
    if level == libc::IPPROTO_TCP && port_of(socket).is_some() {
        return 0;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { syscall(libc::SYS_setsockopt, socket, level, name, value, length) as c_int }
}

/// libzmq aborts if it may not list the interfaces, but goes on if the host cannot.
#[unsafe(no_mangle)]
unsafe extern "C" fn getifaddrs(list: *mut *mut libc::ifaddrs) -> c_int {
    type Real = unsafe extern "C" fn(*mut *mut libc::ifaddrs) -> c_int;
    // SAFETY: the C library has a function of this name and type, and the argument is the caller's.
    unsafe {
        let real = libc::dlsym(libc::RTLD_NEXT, c"getifaddrs".as_ptr());
        let result = std::mem::transmute::<*mut c_void, Real>(real)(list);
        if result == -1 && *libc::__errno_location() == libc::EACCES {
            *libc::__errno_location() = libc::EOPNOTSUPP;
        }
        result
    }
}
