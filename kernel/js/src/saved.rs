//! A kernel's state between two cells, and the shelf from which copies take it while a cell runs.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::engine::{Checkpoint, Owner};
use crate::host::Handles;
use crate::host::cell_sources::Sources;

/// Once a copy shares it, the kernel leaves it as it is and starts another.
pub(crate) struct Saved {
    pub memory: Checkpoint,
    pub handles: Handles,
    /// A rollback keeps the kernel's own, so only a copy needs it.
    pub past: Option<Past>,
}

/// What the host knows of a kernel's cells, beside its memory.
#[derive(Clone)]
pub(crate) struct Past {
    pub owner: Owner,
    pub ended: HashSet<Owner>,
    pub sources: Sources,
    pub started: Instant,
    pub has_had_bare_tools: bool,
}

/// The error says why there is none.
pub(crate) type Offer = Result<Arc<Saved>, String>;

/// What a kernel's thread leaves out for its handle.
#[derive(Default)]
pub(crate) struct Shelf(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    /// `None` from a cell's end until the checkpoint has caught up.
    offer: Option<Offer>,
    waiting: Vec<oneshot::Sender<Offer>>,
    /// The size of the instance's memory.
    gauge: Arc<AtomicU64>,
}

impl Shelf {
    pub fn put(&self, offer: Offer) {
        let mut stock = self.0.lock();
        for reply in stock.waiting.drain(..) {
            let _ = reply.send(offer.clone());
        }
        stock.offer = Some(offer);
    }

    pub fn watch(&self, gauge: Arc<AtomicU64>) {
        self.0.lock().gauge = gauge;
    }

    pub fn memory_size(&self) -> u64 {
        self.0.lock().gauge.load(Relaxed)
    }

    pub fn clear(&self) {
        self.0.lock().offer = None;
    }

    /// Also says whether the answer has to wait for the kernel.
    pub fn ask(&self) -> (oneshot::Receiver<Offer>, bool) {
        let ((reply, answer), mut stock) = (oneshot::channel(), self.0.lock());
        match stock.offer.clone() {
            Some(offer) => drop(reply.send(offer)),
            None => stock.waiting.push(reply),
        }
        (answer, stock.offer.is_none())
    }
}
