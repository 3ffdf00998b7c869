//! What the host keeps beside an instance's memory.

pub(crate) mod cell_sources;
pub(crate) mod display_budget;
pub(crate) mod file_errors;
pub(crate) mod interrupt_state;
pub(crate) mod memory_limit;
pub(crate) mod module_resolver;
pub(crate) mod module_versions;
pub(crate) mod open_requests;
pub(crate) mod pending_calls;
pub(crate) mod rejections;
pub(crate) mod session;
pub(crate) mod timers;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cellkeep_kernel::{CellSink, Data};

use crate::engine::{self, Api, HostState, Owner};
use cell_sources::Sources;
use display_budget::DisplayBudget;
use interrupt_state::InterruptState;
use memory_limit::MemoryLimit;
use module_resolver::Resolver;
use module_versions::Modules;
use open_requests::{OpenRequests, RequestWaits};
use pending_calls::{OpenCalls, ToolCalls};
use rejections::Rejections;
use session::Session;
use timers::Timers;

pub(crate) type Js<'a> = engine::Js<'a, Host>;

/// It outlives its instance: a rollback moves it to the next one.
#[derive(Default)]
pub(crate) struct Host {
    api: Option<Arc<Api>>,
    /// `None` while the prelude is run into the image.
    pub session: Option<Session>,
    pub cell: Option<Cell>,
    pub handles: Handles,
    /// The cell on whose behalf code runs now. It may be an earlier one.
    pub owner: Owner,
    /// Cells whose timers and continuations must never run.
    pub ended: HashSet<Owner>,
    pub open_calls: OpenCalls,
    pub open_requests: OpenRequests,
    pub sources: Sources,
    pub memory: MemoryLimit,
}

/// All that points into the instance's memory, and so is saved and restored with it.
#[derive(Default, Clone)]
pub(crate) struct Handles {
    pub timers: Timers,
    pub tool_calls: ToolCalls,
    pub requests: RequestWaits,
    pub rejections: Rejections,
    pub modules: Modules,
}

/// The cell whose turn it is.
pub(crate) struct Cell {
    pub owner: Owner,
    pub sink: Arc<dyn CellSink>,
    pub data: Option<Data>,
    /// What the cell gave to `process.exit`.
    pub exit_code: Option<i32>,
    pub interrupts: InterruptState,
    pub displays: DisplayBudget,
    /// It remembers what it saw of the disk, so it lives no longer than a cell.
    pub resolver: Option<Resolver>,
    /// The ES modules whose imports the engine is loading, outermost first.
    pub compiling: Vec<PathBuf>,
}

impl HostState for Host {
    fn api(&mut self) -> &mut Option<Arc<Api>> {
        &mut self.api
    }

    /// It stands at zero in the image, so it starts with each kernel.
    fn uptime(&self) -> Duration {
        (self.session.as_ref()).map_or(Duration::ZERO, |session| session.started.elapsed())
    }
}

impl Host {
    pub fn has_ended(&self, owner: Owner) -> bool {
        owner == Owner::NOBODY || self.ended.contains(&owner)
    }

    pub fn print(&self, bytes: &[u8]) {
        self.print_to(bytes, |sink, bytes| sink.output(bytes));
    }

    pub fn print_to(&self, bytes: &[u8], write: fn(&dyn CellSink, &[u8])) {
        if let Some(cell) = &self.cell {
            while cell.sink.is_behind() {
                std::thread::sleep(Duration::from_millis(1));
            }
            write(&*cell.sink, bytes);
        }
    }
}

impl Cell {
    pub fn has_finished(&self) -> bool {
        self.exit_code.is_some() || self.data.as_ref().is_some_and(|data| data.is_finished)
    }
}
