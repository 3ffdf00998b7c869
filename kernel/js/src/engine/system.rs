//! All that the engine gets of the system: clocks, the time zone and random bytes.

use std::io;
use std::mem::MaybeUninit;
use std::time::SystemTime;

use rustix::rand::{GetRandomFlags, getrandom};
use wasmtime::{Caller, Func, Result, Store};

use super::api::{HostState, Js};

const WASI_REALTIME: u32 = 0;

/// The import of this name, if it is one that the system answers.
pub(super) fn import(store: &mut Store<impl HostState>, name: &str) -> Option<Func> {
    Some(match name {
        "clock_time_get" => Func::wrap(store, clock_time_get),
        "random_get" => Func::wrap(store, random_get),
        "host_get_timezone_offset" => Func::wrap(store, timezone_offset),
        // Only a failed assertion writes, just before it aborts.
        "fd_write" => Func::wrap(store, |_: u32, _: u32, _: u32, _: u32| 8_u32),
        _ => return None,
    })
}

fn clock_time_get(
    mut caller: Caller<'_, impl HostState>,
    clock: u32,
    _: u64,
    out: u32,
) -> Result<u32> {
    let time = match clock {
        WASI_REALTIME => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        _ => caller.data().uptime(),
    };
    Js::of(&mut caller).write(out, &(time.as_nanos() as u64).to_le_bytes())?;
    Ok(0)
}

fn random_get(mut caller: Caller<'_, impl HostState>, address: u32, len: u32) -> Result<u32> {
    fill_random(Js::of(&mut caller).bytes_mut(address, len)?)?;
    Ok(0)
}

pub(super) fn fill_random(mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        let filled =
            rustix::io::retry_on_intr(|| getrandom(&mut *buffer, GetRandomFlags::empty()))?;
        buffer = &mut buffer[filled..];
    }
    Ok(())
}

/// Seconds east of UTC at a moment.
fn timezone_offset(high: i32, low: u32) -> i32 {
    let moment = (i64::from(high) << 32 | i64::from(low)) as libc::time_t;
    let mut local = MaybeUninit::uninit();
    // SAFETY: both pointers are valid, and the result is null or points to the filled `local`.
    let local = unsafe { libc::localtime_r(&moment, local.as_mut_ptr()).as_ref() };
    local.map_or(0, |local| local.tm_gmtoff as i32)
}
