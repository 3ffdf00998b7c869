//! The engine's WebAssembly modules, as they are embedded and once they are compiled.

use std::path::Path;

use wasmtime::{Config, Module, Result};

use super::cache;

/// The engine's own stack, in its memory: room for about as many calls as Node allows.
pub(super) const GUEST_STACK: u32 = 3 << 20;
/// Below the stack: room for C code that recurses without checking, then a tripwire of zeros.
pub(super) const STACK_SLACK: u32 = 256 << 10;
/// With less than this ratio, the native stack can run out before the engine's check throws.
pub(crate) const NATIVE_STACK: usize = 32 * GUEST_STACK as usize;

/// One WebAssembly module of the npm package, as build.rs embeds it.
pub(super) struct Part {
    pub name: &'static str,
    pub code: &'static [u8],
    pub data: &'static [u8],
    pub data_offset: u32,
    pub memory_size: u32,
    pub table_size: u32,
}

include!(concat!(env!("OUT_DIR"), "/engine.rs"));

/// The compiled modules.
pub(super) struct Code {
    pub engine: wasmtime::Engine,
    pub main: Module,
    pub extensions: Vec<(&'static Part, Module)>,
}

impl Code {
    /// Compiles the modules, or reads them from the cache.
    pub fn load(cache_dir: &Path) -> Result<Self> {
        let mut config = Config::new();
        config
            .max_wasm_stack(NATIVE_STACK)
            .async_stack_size(NATIVE_STACK)
            .memory_may_move(false)
            .memory_init_cow(false)
            .generate_address_map(false)
            .wasm_backtrace_max_frames(None);
        // What is hoisted out of the interpreter's loop is paid for by every call of a function.
        // SAFETY: the flag only turns off an optimisation.
        unsafe { config.cranelift_flag_set("enable_licm", "false") };
        let engine = wasmtime::Engine::new(&config)?;
        let compile = |part: &Part| cache::module(&engine, part.name, part.code, cache_dir);
        Ok(Self {
            main: compile(&MAIN)?,
            extensions: (EXTENSIONS.iter())
                .map(|part| Ok((part, compile(part)?)))
                .collect::<Result<_>>()?,
            engine,
        })
    }
}
