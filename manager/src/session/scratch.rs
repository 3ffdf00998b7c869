//! A scratch cell's own little session: a throw-away copy of one kernel, in a home of its own.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, KernelState, Language, Verdict};
use parking_lot::Mutex;

use super::SessionCore;
use super::home::{Home, Resident};
use crate::cell::{Copying, Host, KernelSlot, Notices, Record};
use crate::tools::Toolbox;
use crate::{Cell, CopyFiles, Error, Result};

/// A kill costs nothing here, so the longer grace of a cell without a checkpoint is not needed.
const GRACE: Duration = Duration::from_secs(1);
const UNTOUCHED: &str = "The cell ran in a throw-away copy, so no variable has changed.";

/// Once it is dropped, its kernel and its files go in the background.
pub(crate) struct Scratch {
    session: Arc<SessionCore>,
    files: CopyFiles,
    pub resident: Arc<Resident>,
    /// `None` if the session has no such kernel, and once it has been awaited.
    copying: Mutex<Option<Copying>>,
    /// The home that its own derives from, if that is not the session's.
    beside: Option<Arc<Home>>,
    home: OnceLock<Home>,
    awaits_load: bool,
    slot: Arc<KernelSlot>,
}

impl Scratch {
    /// The copy is asked for now, so that no later cell comes before it.
    pub fn new(session: &Arc<SessionCore>, language: Language, files: CopyFiles) -> Self {
        let copying = session.kernel_slot(language).copy();
        Self::from(session, language, files, copying)
    }

    /// One for the manager's own work, which no cell waits for. `None` if there is no such kernel.
    pub fn aside(session: &Arc<SessionCore>, language: Language) -> Option<Self> {
        let copying = session.kernel_slot(language).copy_aside()?;
        Some(Self::from(
            session,
            language,
            CopyFiles::Shared,
            Some(copying),
        ))
    }

    /// One for this copy, which sees the files of `home` even if a restore gives the session others.
    pub fn beside(
        session: &Arc<SessionCore>,
        home: &Arc<Home>,
        language: Language,
        copying: Copying,
    ) -> Self {
        let mut scratch = Self::from(session, language, CopyFiles::Shared, Some(copying));
        scratch.beside = Some(home.clone());
        scratch
    }

    fn from(
        session: &Arc<SessionCore>,
        language: Language,
        files: CopyFiles,
        copying: Option<Copying>,
    ) -> Self {
        let resident = Resident::new(&session.name, &session.services);
        resident.session.get_or_init(|| Arc::downgrade(session));
        let awaits_load = session.kernel_slot(language).is_reserved();
        let (loss, runtime) = (
            session.kernel_slot(language).loss(),
            &session.services.runtime,
        );
        Self {
            session: session.clone(),
            files,
            resident,
            copying: Mutex::new(copying),
            beside: None,
            home: OnceLock::new(),
            awaits_load,
            slot: Arc::new(KernelSlot::new(language, loss, runtime.clone())),
        }
    }

    /// Wakes the copy, and puts one question or cell to it.
    pub async fn ask<T>(
        &self,
        ask: impl FnOnce(&mut dyn Kernel) -> BoxFuture<'static, T>,
    ) -> Result<T> {
        self.slot.start(self).await?;
        let asked = self.slot.with_kernel(ask);
        Ok(asked
            .ok_or_else(|| Error::unavailable("The copy has ended."))?
            .await)
    }
}

impl Host for Scratch {
    fn launch(&self, language: Language) -> BoxFuture<'_, Result<Box<dyn Kernel>>> {
        Box::pin(async move {
            let copying = self.copying.lock().take();
            // Taking the copy flushes the kernel's files, so it comes before a copy of those.
            let copy = match copying {
                Some(copying) => copying.await?.map(|copy| copy.kernel),
                None => None,
            };
            if self.awaits_load {
                (self.slot).note_loss(self.session.kernel_slot(language).loss());
            }
            let home = (self.beside.clone()).map_or_else(|| self.session.home(), Ok)?;
            let home = home.for_copy(self.files, self.resident.clone());
            let _ = self.home.set(home.await?);
            let spec = self.kernel_spec(language)?;
            let Some(mut copy) = copy else {
                return self.session.launch_with(language, spec).await;
            };
            let lacks = copy.wake(spec).await;
            (self.slot).note_lacks(lacks.map_err(|why| Error::no_copy(language, &why))?);
            Ok(copy)
        })
    }

    fn kernel_spec(&self, language: Language) -> Result<KernelSpec> {
        let home = self.home.get();
        let home = home.ok_or_else(|| Error::unavailable("The copy has not been made."))?;
        let mut spec = home.kernel_spec(&self.session, language)?;
        spec.rollback = false;
        spec.interrupt_grace =
            (spec.interrupt_grace).or((!language.is_embedded()).then_some(GRACE));
        Ok(spec)
    }

    fn ready_workspace(&self) -> BoxFuture<'_, Result<Option<String>>> {
        self.session.ready_workspace()
    }

    fn restate(&self, mut verdict: Verdict) -> Verdict {
        if !(self.is_closing() && verdict.state == KernelState::Lost) {
            let may_run = verdict.state == KernelState::Unknown;
            let more =
                may_run.then_some(" The copy did not end, so its code may still be running.");
            verdict.note = (verdict.note).map(|_| UNTOUCHED.to_owned() + more.unwrap_or_default());
            verdict.state = KernelState::Kept;
        }
        verdict
    }

    fn kernel_slot(&self, _: Language) -> &KernelSlot {
        &self.slot
    }

    fn next_generation(&self, language: Language) -> u64 {
        self.session
            .kernel_slot(language)
            .generation(&*self.session)
    }

    fn notices(&self) -> &Arc<Notices> {
        &self.session.notices
    }

    fn tools(&self) -> Toolbox {
        self.session.tools()
    }

    fn is_closing(&self) -> bool {
        self.session.is_closing()
    }

    fn unacknowledged_display_bytes(&self) -> usize {
        self.session.unacknowledged_display_bytes()
    }

    fn ahead_of(&self, _: &Record) -> Option<Cell> {
        None
    }

    fn refuse_queue_behind(&self, _: &Record) {}

    fn leave(&self, record: &Arc<Record>) {
        self.slot.discard();
        self.session.leave(record);
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let (slot, home) = (self.slot.clone(), (self.home.take(), self.beside.take()));
        let runtime = self.session.services.runtime.clone();
        slot.discard();
        let ending = async move {
            slot.ended().await;
            let _ = tokio::task::spawn_blocking(move || drop(home)).await;
        };
        self.session.drivers.spawn_on(ending, &runtime);
    }
}
