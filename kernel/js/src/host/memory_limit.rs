//! Decides whether an instance's memory may grow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wasmtime::{ResourceLimiter, Result, bail};

/// A refused allocation must leave this much free, or the next cell could not even clear a name.
const WORKING_ROOM: usize = 4 << 20;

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
