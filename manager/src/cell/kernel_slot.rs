//! A session's kernel of one language: started on demand, and replaced when it is lost.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use cellkeep_kernel::{BoxFuture, Copied, KILL_PATIENCE, Kernel, Language};
use futures::future::OptionFuture;
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::RwLock;
use tokio_util::task::TaskTracker;

use super::Host;
use super::loading::{Loading, Reservation};
use crate::{Error, Result};

/// Only the cell whose turn it is starts or discards the kernel, or an undo or restore between cells.
pub(crate) struct KernelSlot {
    language: Language,
    kernel: Arc<Mutex<Option<Box<dyn Kernel>>>>,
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
    loading: Option<Arc<Loading>>,
}

impl Identity {
    fn loading(&self) -> Option<Arc<Loading>> {
        self.loading.clone().filter(|it| !it.is_over())
    }
}

/// A sleeping copy on its way. It is `None` if a save that was loading had no such kernel.
pub(crate) type Copying = BoxFuture<'static, Result<Option<Copied>>>;

impl KernelSlot {
    pub fn new(language: Language, replaced: Option<String>, runtime: Handle) -> Self {
        let ending = TaskTracker::new();
        // A closed tracker still takes tasks; `wait` returns whenever it is empty.
        ending.close();
        Self {
            language,
            kernel: Arc::default(),
            is_asleep: AtomicBool::new(false),
            lacks: Mutex::default(),
            copying: Arc::default(),
            steps: Mutex::default(),
            identity: Mutex::new(Identity {
                generation: None,
                replaced,
                loading: None,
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
        (self.generation(session), self.take_loss())
    }

    /// A loss that no cell has reported yet. While a save loads, it is not known.
    pub fn loss(&self) -> Option<String> {
        let identity = self.identity.lock();
        (identity.replaced.clone()).filter(|_| identity.loading().is_none())
    }

    pub fn take_loss(&self) -> Option<String> {
        let mut identity = self.identity.lock();
        let is_known = identity.loading().is_none();
        identity.replaced.take_if(|_| is_known)
    }

    pub fn note_loss(&self, loss: Option<String>) {
        self.identity.lock().replaced = loss;
    }

    /// Whether closing the session now is a loss that a later cell should hear of.
    pub fn has_state(&self) -> bool {
        let has_kernel = self.kernel.lock().is_some();
        has_kernel || self.identity.lock().replaced.is_some()
    }

    pub fn is_asleep(&self) -> bool {
        self.is_asleep.load(SeqCst)
    }

    /// Makes sure that there is a kernel that can run a cell, and says whether it is new.
    pub async fn start(&self, session: &dyn Host) -> Result<bool> {
        let loading = self.identity.lock().loading();
        if let Some(loading) = loading {
            loading.succeeds().await;
        }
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
            self.note_loss(Some(format!("its copy could not wake: {why}")));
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
    pub fn copy(&self) -> Option<Copying> {
        let (copy, place) = (self.copy_aside()?, self.copying.clone().try_read_owned());
        Some(Box::pin(async move {
            let _place = place;
            copy.await
        }))
    }

    /// One for which no cell waits.
    pub fn copy_aside(&self) -> Option<Copying> {
        let (language, kernel) = (self.language, self.kernel.clone());
        let refused = move |why: String| Error::no_copy(language, &why);
        let ask = move || kernel.lock().as_mut().map(|kernel| kernel.copy());
        let Some(loading) = self.identity.lock().loading() else {
            return Some(ask()?.map_ok(Some).map_err(refused).boxed());
        };
        Some(Box::pin(async move {
            if !loading.succeeds().await {
                return Err(refused("its save did not load".into()));
            }
            (OptionFuture::from(ask()).await.transpose()).map_err(refused)
        }))
    }

    /// The slot must be empty. Cells and copies wait until the reservation ends.
    pub fn reserve(&self) -> Reservation {
        self.keep_steps(0);
        Reservation(self.identity.lock().loading.insert(Arc::default()).clone())
    }

    pub fn is_reserved(&self) -> bool {
        self.identity.lock().loading().is_some()
    }

    /// Whether it has a kernel, or one is being loaded.
    pub fn is_taken(&self) -> bool {
        self.is_reserved() || self.kernel.lock().is_some()
    }

    /// Ends a reservation. `reword` turns the loss that was to be reported into what is true now.
    pub fn fill(
        &self,
        reservation: Reservation,
        kernel: Option<Box<dyn Kernel>>,
        reword: impl FnOnce(Option<String>) -> Option<String>,
    ) {
        let mut identity = self.identity.lock();
        if reservation.0.is_over() {
            return self.end(kernel);
        }
        identity.replaced = reword(identity.replaced.take());
        if kernel.is_some() {
            *self.kernel.lock() = kernel;
            reservation.fulfil();
        }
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
        let mut identity = self.identity.lock();
        identity.generation = None;
        identity.loading.take().inspect(|it| it.end());
        drop(identity);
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
