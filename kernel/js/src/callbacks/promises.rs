//! Marks each new promise with its owner, and notes those rejected with nobody listening.

use wasmtime::{Caller, Result};

use crate::engine::Value;
use crate::host::{Host, Js};

const EVENT_CREATED: u32 = 0;

/// The engine's promise hook.
pub(crate) fn on_event(
    mut caller: Caller<'_, Host>,
    _context: u32,
    event: u32,
    promise: u64,
    _parent: u64,
    _opaque: u32,
) {
    if event == EVENT_CREATED {
        let owner = caller.data().owner;
        Js::of(&mut caller).heap().set_owner(Value(promise), owner);
    }
}

/// The engine's rejection tracker.
pub(crate) fn on_rejection(
    mut caller: Caller<'_, Host>,
    _context: u32,
    promise: u64,
    _reason: u64,
    handled: u32,
    _opaque: u32,
) -> Result<()> {
    let mut js = Js::of(&mut caller);
    if handled != 0 {
        let forgiven = js.host().handles.rejections.remove(Value(promise));
        return js.free(forgiven.unwrap_or(Value::UNDEFINED));
    }
    let promise = js.duplicate(Value(promise));
    js.host().handles.rejections.add(promise);
    Ok(())
}
