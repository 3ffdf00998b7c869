//! All that the engine can call in the host.

mod date_text;
mod file_calls;
mod hashes;
mod imports;
pub(crate) mod interrupts;
pub(crate) mod native_functions;
mod promises;

use wasmtime::{Func, Store};

use crate::engine::Callbacks;
use crate::host::Host;

pub(crate) fn connect(store: &mut Store<Host>) -> Callbacks {
    store.limiter(|host| &mut host.memory);
    Callbacks {
        tick: Func::wrap(&mut *store, interrupts::on_tick),
        native: Func::wrap(&mut *store, native_functions::dispatch),
        interrupt: Func::wrap(&mut *store, interrupts::on_poll),
        promise_event: Func::wrap(&mut *store, promises::on_event),
        rejection: Func::wrap(&mut *store, promises::on_rejection),
        resolve_module: Func::wrap(&mut *store, imports::on_resolve),
        load_module: Func::wrap(&mut *store, imports::on_load),
    }
}
