//! Writes a save, from copies of the kernels: no cell waits for it, and none can be harmed by it.

use std::path::PathBuf;
use std::sync::Arc;

use cellkeep_kernel::{Copied, KILL_PATIENCE, Kernel, Language};
use futures::future::join_all;
use futures::{FutureExt, TryFutureExt};

use super::cells::{Failure, Report};
use super::format::{self, FIRST_LINE, Index, Part};
use super::places::{Draft, Handover, Target, failed};
use super::{ALL_NAMES, clause};
use crate::cell::{Copying, Host};
use crate::limits::{FATAL_VARIABLES, ID_BYTES};
use crate::session::save_state::can_be_saved;
use crate::session::{Scratch, SessionCore};
use crate::{Error, Result, SaveReport, SavedVariable, SkippedVariable, events, wording};

impl SessionCore {
    /// Saves the kernels as they are after their last settled cells, now.
    pub(crate) fn save(
        self: &Arc<Self>,
        path: PathBuf,
    ) -> Result<impl Future<Output = Result<SaveReport>> + Send + use<>> {
        let (permit, session) = (self.saves.permit()?, self.clone());
        self.cells.lock().check_not_exchanging()?;
        let slots = self.kernel_slots.iter();
        let copying = slots
            .filter_map(|(it, slot)| Some((*it, slot.copy()?)))
            .collect();
        Ok(self.carry_out(permit, async move {
            let target = move |it: &Arc<Self>| Target::new(it, &path);
            session.write_save(copying, target, Handover::Link).await
        }))
    }

    pub(super) async fn write_save(
        self: &Arc<Self>,
        copying: Vec<(Language, Copying)>,
        target: impl FnOnce(&Arc<Self>) -> Result<Target> + Send + 'static,
        handover: Handover,
    ) -> Result<SaveReport> {
        let home = self.home()?;
        // A later cell may wait for these, so they come first.
        let (languages, copying): (Vec<_>, Vec<_>) = copying.into_iter().unzip();
        let copies = join_all(copying).await;
        let mut index = Index {
            saved_at_ms: events::now_ms(),
            was_confined: self.is_confined(),
            ..Index::default()
        };
        let begin = |it: &Arc<Self>| Ok((target(it)?, Draft::new(home, FIRST_LINE.as_bytes())?));
        let (target, draft) = self.on_disk(begin).await?;
        let (mut whole, mut refusal) = (SaveReport::default(), None);
        for (language, copy) in languages.into_iter().zip(copies) {
            let code = language.as_str();
            let report = match copy.transpose() {
                None => continue,
                _ if !can_be_saved(language) => {
                    let why = "this kind of kernel cannot be saved";
                    (whole.skipped).push(SkippedVariable::new(code, ALL_NAMES, why));
                    continue;
                }
                Some(Err(error)) => {
                    (whole.skipped).push(SkippedVariable::new(code, ALL_NAMES, &error.message));
                    refusal = Some(error);
                    continue;
                }
                Some(Ok(copy)) => {
                    let (part, report) = self.append_part(language, copy, &draft).await?;
                    index.parts.push(part);
                    report
                }
            };
            let saved = report.done.into_iter().map(|name| SavedVariable {
                language,
                name: wording::cut(name, ID_BYTES),
            });
            whole.saved.extend(saved);
            let skipped = report.skipped.iter();
            (whole.skipped)
                .extend(skipped.map(|(name, why)| SkippedVariable::new(code, name, why)));
        }
        // An empty save must not replace a good one.
        if let Some(refusal) = refusal.filter(|_| index.parts.is_empty()) {
            return Err(Error::unavailable(format!(
                "Nothing was saved. {}",
                refusal.message
            )));
        }
        let skipped = whole.skipped.iter().cloned();
        index.skipped = skipped.map(|it| (it.language, it.name, it.why)).collect();
        self.on_disk(move |_| {
            let file = draft.home.files.open(&draft.path)?;
            let ending = format::ending(&file, &index).map_err(|error| failed("save", &error))?;
            draft.home.files.append(&draft.path, &ending)?;
            (target.replace_with(&draft, &file, handover)).map_err(|error| failed("save", &error))
        })
        .await?;
        Ok(whole)
    }

    /// A variable that hangs or ends its kernel costs one copy, and is left out of the next try.
    async fn append_part(
        self: &Arc<Self>,
        language: Language,
        mut snapshot: Copied,
        draft: &Draft,
    ) -> Result<(Part, Report)> {
        let size = || draft.home.files.metadata(&draft.path).map(|it| it.len());
        let mut fatal: Vec<(String, String)> = Vec::new();
        let outcome = loop {
            let leave_out: Vec<_> = fatal.iter().map(|(name, _)| name.as_str()).collect();
            let offset = size()?;
            let tried = async {
                let copying = snapshot.kernel.copy().map_ok(Some);
                let copying = copying.map_err(move |why| Error::no_copy(language, &why));
                let scratch = Scratch::beside(self, &draft.home, language, copying.boxed());
                let mut kernel = scratch.launch(language).await.map_err(clause)?;
                let part = self.write_part((language, &mut *kernel), &draft.path, &leave_out);
                let written = part.await;
                // It must not write on, behind the start of the next part.
                end(kernel).await;
                written
            };
            match tried.await {
                Ok(report) => break Ok((offset, report)),
                Err(Failure {
                    name: Some(name),
                    why,
                }) if fatal.len() < FATAL_VARIABLES => {
                    fatal.push((name, format!("saving it failed: {why}")));
                }
                Err(failure) => break Err(failure.why),
            }
        };
        end(snapshot.kernel).await;
        let (offset, mut report) = outcome.map_err(|why| {
            let title = language.title();
            Error::unavailable(format!("Nothing was saved, since {title} failed: {why}."))
        })?;
        report.skipped.extend(fatal);
        let part = Part {
            language: language.as_str().into(),
            offset,
            length: size()?.saturating_sub(offset),
        };
        Ok((part, report))
    }
}

async fn end(kernel: Box<dyn Kernel>) {
    let _ = tokio::time::timeout(KILL_PATIENCE, kernel.shutdown()).await;
}
