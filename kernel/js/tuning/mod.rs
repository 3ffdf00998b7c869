//! Rewrites the engine's code for build.rs. Its makers optimised it for size and left its tracing
//! in, and wasmtime's own means to reach running code would cost a fifth of its time.

mod inlining;
mod program;
mod quickjs;
mod switches;
mod ticks;

use crate::Result;
use program::Program;

/// What the host must know of the rewritten code.
pub const CONSTANTS: [(&str, u32); 3] = [
    ("TICK", ticks::TICK),
    ("TICK_ADDRESS", ticks::TICK_ADDRESS),
    ("TICK_SLOT", ticks::TICK_SLOT),
];

/// `memory` is what an instance starts with.
pub fn engine(wasm: Vec<u8>, memory: &[u8]) -> Result<Vec<u8>> {
    let mut program = Program::read(wasm.leak())?;
    quickjs::drop_tracing(&mut program)?;
    quickjs::split_off_fast_paths(&mut program)?;
    switches::shorten(&mut program);
    inlining::inline_small_functions(&mut program);
    ticks::add_checks(&mut program)?;
    quickjs::drop_checks_of_setup(&mut program)?;
    quickjs::shorten_dispatch(&mut program, memory)?;
    program.write()
}

pub fn extension(wasm: Vec<u8>) -> Result<Vec<u8>> {
    let mut program = Program::read(wasm.leak())?;
    ticks::add_checks(&mut program)?;
    program.write()
}
