//! A session's kernel of one language: started on demand, and replaced when it is lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use cellkeep_kernel::{Copied, KILL_PATIENCE, Kernel, Language};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::RwLock;
use tokio_util::task::TaskTracker;

use super::Host;
use crate::{Error, Result};

/// Only the cell whose turn it is starts or discards the kernel, or an undo or restore between cells.
pub(crate) struct KernelSlot {
    language: Language,
    kernel: Mutex<Option<Box<dyn Kernel>>>,
    /// Whether the kernel is a copy that has not been woken.
    is_asleep: AtomicBool,
    /// What a copy found missing as it woke, for its first cell to show.
    lacks: Mutex<Option<String>>,
    /// A cell waits here for the copies that were asked for before it.
    copying: Arc<RwLock<()>>,
    /// Oldest first.
    steps: Mutex<VecDeque<Step>>,
    identity: Mutex<Identity>,
    /// Discarded kernels that are still shutting down.
    ending: TaskTracker,
    runtime: Handle,
}

/// A cell that `undo` may take back.
pub(crate) struct Step {
    pub cell_id: String,
    /// A sleeping copy from before it, or why there is none.
    pub before: Result<Box<dyn Kernel>, String>,
}

struct Identity {
    /// Of the kernel that lives, or that the next cell starts.
    generation: Option<u64>,
    /// A loss that no cell has reported yet.
    replaced: Option<String>,
}

impl KernelSlot {
    pub fn new(language: Language, replaced: Option<String>, runtime: Handle) -> Self {
        let ending = TaskTracker::new();
        // A closed tracker still takes tasks; `wait` returns whenever it is empty.
        ending.close();
        Self {
            language,
            kernel: Mutex::new(None),
            is_asleep: AtomicBool::new(false),
            lacks: Mutex::default(),
            copying: Arc::default(),
            steps: Mutex::default(),
            identity: Mutex::new(Identity {
                generation: None,
                replaced,
            }),
            ending,
            runtime,
        }
    }

    pub fn with_kernel<R>(&self, use_it: impl FnOnce(&mut dyn Kernel) -> R) -> Option<R> {
        self.kernel
            .lock()
            .as_mut()
            .map(|kernel| use_it(kernel.as_mut()))
    }

    /// The generation of the kernel that the next code runs in.
    pub fn generation(&self, session: &dyn Host) -> u64 {
        let next = || session.next_generation(self.language);
        *self.identity.lock().generation.get_or_insert_with(next)
    }

    /// That, and any loss to report with it.
    pub fn identify(&self, session: &dyn Host) -> (u64, Option<String>) {
        (
            self.generation(session),
            self.identity.lock().replaced.take(),
        )
    }

    /// A loss that no cell has reported yet.
    pub fn loss(&self) -> Option<String> {
        self.identity.lock().replaced.clone()
    }

    /// Whether closing the session now is a loss that a later cell should hear of.
    pub fn has_state(&self) -> bool {
        self.kernel.lock().is_some() || self.identity.lock().replaced.is_some()
    }

    pub fn is_asleep(&self) -> bool {
        self.is_asleep.load(SeqCst)
    }

    /// Makes sure that there is a kernel that can run a cell, and says whether it is new.
    pub async fn start(&self, session: &dyn Host) -> Result<bool> {
        drop(self.copying.write().await);
        if self.kernel.lock().is_none() {
            // The old kernel's ports and locks are free before the new one runs anything.
            self.ending.wait().await;
            let kernel = session.launch(self.language).await?;
            *self.kernel.lock() = Some(kernel);
            return Ok(true);
        }
        self.wake(session).await?;
        Ok(false)
    }

    /// A copy that cannot wake is discarded, and the next cell hears of that.
    pub async fn wake(&self, session: &dyn Host) -> Result<()> {
        if !self.is_asleep() {
            return Ok(());
        }
        self.ending.wait().await;
        let spec = session.kernel_spec(self.language)?;
        let Some(waking) = self.with_kernel(|kernel| kernel.wake(spec)) else {
            return Ok(());
        };
        let woken = waking.await.map_err(|why| {
            self.discard();
            self.identity.lock().replaced = Some(format!("its copy could not wake: {why}"));
            Error::no_copy(self.language, &why)
        });
        self.is_asleep.store(false, SeqCst);
        woken.map(|lacks| self.note_lacks(lacks))
    }

    pub fn note_lacks(&self, lacks: Option<String>) {
        *self.lacks.lock() = lacks;
    }

    pub fn take_lacks(&self) -> Option<String> {
        self.lacks.lock().take()
    }

    /// A sleeping copy of the kernel, if there is one. No later cell starts until it is made.
    pub fn copy(&self) -> Option<impl Future<Output = Result<Copied>> + Send + use<>> {
        let copy = self.with_kernel(|kernel| kernel.copy())?;
        let (place, language) = (self.copying.clone().try_read_owned(), self.language);
        Some(async move {
            let _place = place;
            copy.await.map_err(|why| Error::no_copy(language, &why))
        })
    }

    /// Has a sleeping copy take the kernel's place, or with `None` leaves the slot empty.
    pub fn replace(&self, copy: Option<Box<dyn Kernel>>) {
        let mut identity = self.identity.lock();
        identity.replaced = None;
        identity.generation.take_if(|_| copy.is_none());
        self.is_asleep.store(copy.is_some(), SeqCst);
        let old = std::mem::replace(&mut *self.kernel.lock(), copy);
        self.end(old);
    }

    /// Ends the kernel in the background. The next cell gets a fresh one.
    pub fn discard(&self) {
        self.identity.lock().generation = None;
        self.is_asleep.store(false, SeqCst);
        self.note_lacks(None);
        let old = self.kernel.lock().take();
        self.end(old);
    }

    pub fn push_step(&self, step: Step, depth: usize) {
        self.steps.lock().push_back(step);
        self.keep_steps(depth);
    }

    /// The latest step, unless that cannot be undone: then it stays, and says why.
    pub fn pop_step(&self) -> Option<Step> {
        let mut steps = self.steps.lock();
        let Step { cell_id, before } = steps.back()?;
        match before {
            Ok(_) => steps.pop_back(),
            Err(why) => Some(Step {
                cell_id: cell_id.clone(),
                before: Err(why.clone()),
            }),
        }
    }

    /// Forgets all but this many of the latest.
    pub fn keep_steps(&self, count: usize) {
        let mut steps = self.steps.lock();
        let excess = steps.len().saturating_sub(count);
        (steps.drain(..excess)).for_each(|step| self.end(step.before.ok()));
    }

    fn end(&self, kernel: Option<Box<dyn Kernel>>) {
        if let Some(gone) = kernel.map(Kernel::shutdown) {
            let ended = async { tokio::time::timeout(KILL_PATIENCE, gone).await };
            self.ending.spawn_on(ended, &self.runtime);
        }
    }

    pub async fn ended(&self) {
        self.ending.wait().await;
    }
}
