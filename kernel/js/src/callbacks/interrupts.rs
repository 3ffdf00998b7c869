//! The two places where running code heeds a request.
//!
//! The engine polls at jumps and calls, where it can throw an uncatchable error and keep its state.
//! A tick reaches it everywhere, even inside a built-in function, but can only trap.

use wasmtime::{Caller, Result, bail};

use crate::host::interrupt_state::Killed;
use crate::host::{Host, Js};
use crate::traceback;

/// Looks at a running cell before its stack is reported.
const SAMPLES: usize = 3;

/// The engine's interrupt handler: 1 interrupts.
pub(crate) fn on_poll(mut caller: Caller<'_, Host>, _context: u32, _opaque: u32) -> u32 {
    let mut js = Js::of(&mut caller);
    pace_collector(&mut js);
    let host = js.host();
    let Some(cell) = host
        .cell
        .as_mut()
        .filter(|cell| cell.interrupts.interruptible && !cell.interrupts.is_loading_prelude)
    else {
        return 0;
    };
    if cell.has_finished() && host.owner == cell.owner {
        js.heap().poll_soon();
        return 1;
    }
    let Some(stop) = cell.interrupts.control.stop() else {
        cell.interrupts.share.take_turns();
        return 0;
    };
    if host.owner != cell.owner && !host.ended.contains(&host.owner) {
        // An earlier cell's callback may finish. If it does not, it would hang every later cell.
        if !cell.interrupts.has_spent(stop, 2) {
            return 0;
        }
        host.ended.insert(host.owner);
        cell.interrupts.ended_earlier_work = true;
    }
    // A few built-in functions swallow the error: throw it again until it gets out.
    js.heap().poll_soon();
    1
}

/// Keeps garbage from counting against the memory limit.
pub(crate) fn pace_collector(js: &mut Js<'_>) {
    if let Some(session) = &js.host().session {
        let max_bytes = session.max_bytes();
        js.heap().collect_before(max_bytes);
    }
}

/// Ticks come only while the cell has a request to heed.
pub(crate) fn on_tick(mut caller: Caller<'_, Host>) -> Result<()> {
    if let Some(cell) = &mut caller.data_mut().cell {
        let state = &mut cell.interrupts;
        if state.control.is_abandoned() {
            bail!(Killed);
        }
        if state.interruptible {
            let (stop, wants_stack) = (state.control.stop(), state.control.wants_stack());
            if stop.is_some_and(|stop| state.has_spent(stop, 1)) {
                bail!(Killed);
            }
            let mut js = Js::of(&mut caller);
            if stop.is_some() {
                js.heap().poll_soon();
            }
            if wants_stack {
                sample_stack(&mut js);
            }
        }
    }
    Ok(())
}

/// The engine records a position only at calls and slow operations. A call that goes on polling
/// with no new position is therefore in a loop, which may lie past that position.
fn sample_stack(js: &mut Js<'_>) {
    let sample = js.heap().sample();
    let Some(cell) = &mut js.host().cell else {
        return;
    };
    cell.interrupts.samples.push(sample);
    if cell.interrupts.samples.len() < SAMPLES {
        return;
    }
    let samples = std::mem::take(&mut cell.interrupts.samples);
    let control = cell.interrupts.control.clone();
    let is_looping = sample.position.is_some()
        && samples
            .iter()
            .all(|other| other.position == sample.position)
        && (samples.iter()).any(|other| other.poll_countdown != sample.poll_countdown);
    control.answer_stack(&traceback::running_stack(js, is_looping));
}
