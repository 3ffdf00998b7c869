//! Makes a running instance call the host, wherever it is. tuning/ticks.rs put the checks in.

use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::api::{HostState, Js};
use super::code::{TICK, TICK_ADDRESS};

/// Holds the address of the word that the checks read, while there is an instance to tick.
#[derive(Default)]
pub(crate) struct Ticker(Mutex<Option<usize>>);

impl Ticker {
    /// Ticks reach the instance during `work`, and at no other time.
    pub fn attached_to<'a, H: HostState, T>(
        &self,
        mut js: Js<'a, H>,
        work: impl FnOnce(Js<'a, H>) -> T,
    ) -> T {
        let word = js.memory_mut()[TICK_ADDRESS as usize..].as_mut_ptr();
        *self.0.lock() = Some(word.expose_provenance());
        let _detach = Detach(self);
        work(js)
    }

    pub fn tick(&self) {
        if let Some(address) = *self.0.lock() {
            // SAFETY: the word is aligned. It stays mapped while the lock is held, since its store
            // is borrowed until `Detach` has taken the lock, and a memory never moves. It holds
            // nobody's data, so no more than the time of a call depends on what a reader sees.
            let word = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address)) };
            word.store(TICK.to_le(), Ordering::Relaxed);
        }
    }
}

/// A panic must detach too.
struct Detach<'a>(&'a Ticker);

impl Drop for Detach<'_> {
    fn drop(&mut self) {
        *self.0.0.lock() = None;
    }
}
