//! What the host keeps beside an instance's memory.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cellkeep_kernel::{CellSink, KernelSpec};
use cellkeep_sandbox::Files;
use wasmtime::{ResourceLimiter, Result, Store, bail};

use crate::engine::Api;
use crate::modules::{Modules, Resolver};
use crate::natives::DisplayBudget;
use crate::promises::{Owner, Rejections};
use crate::timers::Timers;
use crate::tools::{OpenCalls, ToolCalls};
use crate::traceback::Sources;
use crate::watch::{self, Watch};

/// A refused allocation must leave this much free, or the next cell could not even clear a name.
const WORKING_ROOM: usize = 4 << 20;
/// With its stacks, an instance must fit the 4 GiB of wasm32.
const MAX_MEMORY_MB: u64 = 4088;

/// It outlives its instance: a rollback moves it to the next one.
#[derive(Default)]
pub(crate) struct Host {
    pub api: Option<Arc<Api>>,
    /// `None` while the prelude is run into the image.
    pub session: Option<Session>,
    pub cell: Option<Cell>,
    pub handles: Handles,
    /// The cell on whose behalf code runs now. It may be an earlier one.
    pub owner: Owner,
    /// Cells whose timers and continuations must never run.
    pub ended: HashSet<Owner>,
    pub open_calls: OpenCalls,
    pub sources: Sources,
    pub memory: MemoryLimit,
}

/// All that points into the instance's memory, and so is saved and restored with it.
#[derive(Default, Clone)]
pub(crate) struct Handles {
    pub timers: Timers,
    pub tool_calls: ToolCalls,
    pub rejections: Rejections,
    pub modules: Modules,
}

pub(crate) struct Session {
    pub spec: KernelSpec,
    pub files: Files,
    started: Instant,
}

impl Session {
    pub fn new(spec: KernelSpec) -> Self {
        Self {
            files: Files::new(&spec.policy),
            spec,
            started: Instant::now(),
        }
    }

    /// The limit on the kernel's data.
    pub fn max_bytes(&self) -> usize {
        (self.spec.policy.memory_mb.min(MAX_MEMORY_MB) << 20) as usize
    }

    /// Text from a file is held twice in the kernel while it becomes a string.
    pub fn max_file_bytes(&self) -> u64 {
        self.max_bytes() as u64 / 2
    }
}

/// The cell whose turn it is.
pub(crate) struct Cell {
    pub owner: Owner,
    pub sink: Arc<dyn CellSink>,
    pub watch: Watch,
    pub displays: DisplayBudget,
    /// It remembers what it saw of the disk, so it lives no longer than a cell.
    pub resolver: Option<Resolver>,
}

impl Host {
    pub fn into_store(self, engine: &wasmtime::Engine) -> Store<Self> {
        let mut store = Store::new(engine, self);
        store.limiter(|host| &mut host.memory);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(watch::on_tick);
        store
    }

    /// `performance.now()`. It stands at zero in the image, so it starts with each kernel.
    pub fn uptime(&self) -> Duration {
        (self.session.as_ref()).map_or(Duration::ZERO, |session| session.started.elapsed())
    }

    pub fn has_ended(&self, owner: Owner) -> bool {
        owner == Owner::NOBODY || self.ended.contains(&owner)
    }

    pub fn print(&self, bytes: &[u8]) {
        if let Some(cell) = &self.cell {
            while cell.sink.is_behind() {
                std::thread::sleep(Duration::from_millis(1));
            }
            cell.sink.output(bytes);
        }
    }
}

/// The trap of an instance that asked for more than its limit.
#[derive(Debug, thiserror::Error)]
#[error("out of memory")]
pub(crate) struct OutOfMemory;

#[derive(Default)]
pub(crate) struct MemoryLimit {
    /// `None` while an instance is being made.
    pub max_bytes: Option<usize>,
    pub can_roll_back: bool,
    /// The memory's size, for other threads.
    pub size: Arc<AtomicU64>,
}

impl ResourceLimiter for MemoryLimit {
    /// A full heap blocks even `data = null`, so running out is a trap, which rolls back. With no
    /// checkpoint a trap loses everything: there, one outsize request fails as an ordinary error.
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        match self.max_bytes {
            Some(max) if desired > max => {
                if self.can_roll_back || current + WORKING_ROOM > max {
                    bail!(OutOfMemory);
                }
                Ok(false)
            }
            _ => {
                self.size.store(desired as u64, Ordering::Relaxed);
                Ok(true)
            }
        }
    }

    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> Result<bool> {
        Ok(true)
    }
}
