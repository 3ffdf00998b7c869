//! Fork, restore and undo: each puts sleeping copies of kernels in a session's slots.

use std::collections::BTreeMap;
use std::sync::Arc;

use cellkeep_kernel::{Copied, Language};
use futures::future::try_join_all;
use futures::{FutureExt, TryFutureExt};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::SessionCore;
use super::home::{Home, Resident};
use crate::cell::Host;
use crate::limits::FORK_DEPTH;
use crate::{CopyFiles, Error, ErrorKind, Result, wording};

type Copies = BTreeMap<Language, Copied>;

/// What a new fork starts with.
pub(crate) struct Inheritance {
    pub home: Home,
    pub copies: Copies,
}

/// While this lives the session takes no cell, since its kernels are changing places.
struct Exchange {
    session: Arc<SessionCore>,
    _open: TaskTrackerToken,
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.session.cells.lock().is_exchanging = false;
    }
}

impl SessionCore {
    /// The copies are asked for at once.
    fn copy_kernels(&self) -> Result<impl Future<Output = Result<Copies>> + Send + use<>> {
        self.cells.lock().check_not_exchanging()?;
        let copy = |(language, slot): (&Language, &crate::cell::KernelSlot)| {
            let language = *language;
            Some(slot.copy()?.map_ok(move |copy| Some((language, copy?))))
        };
        let copying = try_join_all(
            self.kernel_slots
                .iter()
                .filter_map(copy)
                .collect::<Vec<_>>(),
        );
        Ok(copying.map_ok(|copies| copies.into_iter().flatten().collect()))
    }

    /// What a fork of this name is to start with, and what it is known to lack.
    pub fn bequeath(
        &self,
        name: &str,
        files: CopyFiles,
    ) -> Result<impl Future<Output = Result<(Inheritance, Option<String>)>> + Send + use<>> {
        let (copying, home) = (self.copy_kernels()?, self.home()?);
        let (open, resident) = (self.hold_open(), Resident::new(name, &self.services));
        Ok(async move {
            let _open = open;
            let copies = copying.await?;
            check_depth(copies.values())?;
            let note = note(
                copies
                    .iter()
                    .map(|(language, it)| (*language, it.note.clone())),
            );
            // Taking the copies flushed the kernels' files.
            let home = home.for_copy(files, resident).await?;
            Ok((Inheritance { home, copies }, note))
        })
    }

    /// Resolves to what the new kernels lack. Nothing changes unless every copy can be made.
    pub fn restore(
        self: &Arc<Self>,
        from: &Arc<Self>,
    ) -> Result<impl Future<Output = Result<Option<String>>> + Send + use<>> {
        let (own, theirs) = (self.home()?, from.home()?);
        if !Arc::ptr_eq(&own.family, &theirs.family) {
            return Err(Error::invalid(format!(
                "Session {:?} is no relative of this one. Restore from a fork of it, or from the \
                 session that it was forked from.",
                from.name
            )));
        }
        let copying = from.copy_kernels()?;
        let (exchange, source) = (self.begin_exchange(None)?, from.hold_open());
        Ok(async move {
            let (session, _source) = (&exchange.session, source);
            let mut copies = copying.await?;
            let home = match own.has_own_files {
                true => Arc::new(
                    theirs
                        .for_copy(CopyFiles::Own, own.resident.clone())
                        .await?,
                ),
                false => own.clone(),
            };
            check_depth(copies.values().filter(|copy| copy.home != home.id))?;
            *session.home.write() = Some(home);
            for (language, slot) in &session.kernel_slots {
                slot.keep_steps(0);
                slot.replace(copies.remove(language).map(|copy| copy.kernel));
                session.note_exchange(*language);
            }
            let woken = session.wake(session.services.languages()).await;
            for slot in session.kernel_slots.values() {
                slot.ended().await;
            }
            let _ = tokio::task::spawn_blocking(move || drop(own)).await;
            woken
        })
    }

    /// Resolves to the id of the cell that was undone, and to what the kernel now lacks.
    pub fn undo(
        self: &Arc<Self>,
        language: Language,
    ) -> Result<impl Future<Output = Result<(String, Option<String>)>> + Send + use<>> {
        let exchange = self.begin_exchange(Some(language))?;
        let slot = self.kernel_slot(language);
        let step = slot
            .pop_step()
            .ok_or_else(|| nothing_to_undo(language, self.undo_depth()))?;
        let cell_id = step.cell_id;
        let before = step.before.map_err(|why| {
            Error::unavailable(format!("Cell {cell_id} cannot be undone, as {why}."))
        })?;
        slot.replace(Some(before));
        self.note_exchange(language);
        Ok(async move { Ok((cell_id, exchange.session.wake([language]).await?)) })
    }

    /// Refused while a cell of that language, or of any, is live. Scratch cells have their own kernels.
    fn begin_exchange(self: &Arc<Self>, language: Option<Language>) -> Result<Exchange> {
        let open = self.hold_open().ok_or_else(|| self.has_closed())?;
        let mut cells = self.cells.lock();
        cells.check_not_exchanging()?;
        let mut slots = self.kernel_slots.iter();
        if slots.any(|(it, slot)| language.is_none_or(|own| own == *it) && slot.is_reserved()) {
            let message = "A save is being loaded, so nothing was changed. Try again after that.";
            return Err(Error::new(ErrorKind::Busy, message));
        }
        let mut live = cells.live.iter().filter(|record| !record.is_scratch);
        if let Some(live) = live.find(|it| language.is_none_or(|own| own == it.language)) {
            let mut busy = Error::busy(live.snapshot());
            busy.message = format!(
                "Cell {} is live, so nothing was changed. Wait for it or stop it, then try again.",
                live.run_id
            );
            return Err(busy);
        }
        cells.is_exchanging = true;
        Ok(Exchange {
            session: self.clone(),
            _open: open,
        })
    }

    async fn wake(&self, languages: impl IntoIterator<Item = Language>) -> Result<Option<String>> {
        let wake = |language| {
            let slot = self.kernel_slot(language);
            let woken = slot.wake(self);
            woken.map(move |woken| woken.map(|()| (language, slot.take_lacks())))
        };
        let woken = futures::future::join_all(languages.into_iter().map(wake)).await;
        Ok(note(woken.into_iter().collect::<Result<Vec<_>>>()?))
    }
}

pub(crate) fn nothing_to_undo(language: Language, depth: usize) -> Error {
    let language = language.title();
    Error::unavailable(match depth {
        0 => "Nothing can be undone, as `undoDepth` is 0. Raise it for later cells.".into(),
        _ => format!(
            "No {language} cell is left to undo. A session keeps its last {depth} (`undoDepth`)."
        ),
    })
}

fn check_depth<'a>(mut copies: impl Iterator<Item = &'a Copied>) -> Result<()> {
    if copies.all(|copy| copy.depth < FORK_DEPTH) {
        return Ok(());
    }
    let message = format!(
        "The kernel is {FORK_DEPTH} copies deep, which is the limit. Save the session and open the \
         file as a new one, which starts again at 0."
    );
    Err(Error::new(ErrorKind::Limit, message))
}

fn note(lacks: impl IntoIterator<Item = (Language, Option<String>)>) -> Option<String> {
    let titled = |(language, lacks): (Language, Option<String>)| {
        Some(format!(
            "{}: {}",
            language.title(),
            wording::one_line(&lacks?, 2000)
        ))
    };
    let notes: Vec<_> = lacks.into_iter().filter_map(titled).collect();
    (!notes.is_empty()).then(|| notes.join(" "))
}
