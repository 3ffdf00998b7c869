//! Loads a save into fresh kernels, which are confined as all of the session's are.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cellkeep_kernel::{Kernel, Language};

use super::cells::{Failure, Report};
use super::format::{self, Index, Part};
use super::places::{self, Draft};
use super::{ALL_NAMES, clause};
use crate::cell::Host;
use crate::session::SessionCore;
use crate::session::save_state::can_be_saved;
use crate::{Error, ErrorKind, Result, SkippedVariable};

/// A save that has passed its checks.
pub(super) struct Save {
    file: Arc<File>,
    /// Where the session's cells can read it.
    in_reach: Option<PathBuf>,
    pub index: Index,
}

impl Save {
    pub fn check(path: &Path, file: File, in_reach: Option<PathBuf>) -> Result<Self> {
        let index = format::read_index(&file);
        Ok(Self {
            index: index.map_err(|why| Error::invalid(format!("{path:?} {why}.")))?,
            file: Arc::new(file),
            in_reach,
        })
    }

    /// What it has lacked since it was made.
    pub fn skipped(&self) -> Vec<SkippedVariable> {
        let skipped = self.index.skipped.iter();
        (skipped.map(|(language, name, why)| SkippedVariable::new(language, name, why))).collect()
    }
}

impl SessionCore {
    /// Cells that come meanwhile wait. Resolves to what the save lacks, and what did not load.
    pub(crate) fn load(
        self: &Arc<Self>,
        path: PathBuf,
    ) -> Result<impl Future<Output = Result<Vec<SkippedVariable>>> + Send + use<>> {
        let (permit, session) = (self.saves.permit()?, self.clone());
        let slots = || {
            self.services
                .languages()
                .map(|it| (it, self.kernel_slot(it)))
        };
        let cells = self.cells.lock();
        cells.check_not_exchanging()?;
        if slots().any(|(_, slot)| slot.is_taken()) || !cells.live.is_empty() {
            let message = format!(
                "Session {:?} has variables of its own, so nothing was loaded. Close it first, or use another name.",
                self.name
            );
            return Err(Error::new(ErrorKind::SessionConflict, message));
        }
        let mut reservations: Vec<_> = slots().map(|(it, slot)| (it, slot.reserve())).collect();
        drop(cells);
        Ok(self.carry_out(permit, async move {
            let opened = session.on_disk(move |session| {
                let (file, in_reach) = places::open(session, &path)?;
                Save::check(&path, file, in_reach)
            });
            let save = opened.await?;
            let is_saved = |it: Language| {
                save.index
                    .parts
                    .iter()
                    .any(|part| part.language == it.as_str())
            };
            (reservations.extract_if(.., |it| !is_saved(it.0))).for_each(|it| it.1.fulfil());
            let (mut skipped, mut failures) = (save.skipped(), Vec::new());
            for part in &save.index.parts {
                let found = reservations
                    .iter()
                    .position(|it| it.0.as_str() == part.language);
                let Some((language, reservation)) = found.map(|it| reservations.remove(it)) else {
                    failures.push((part, "this manager has no such kernel".to_owned()));
                    continue;
                };
                match session.load_part(language, &save, part).await {
                    Ok((kernel, missing)) => {
                        session
                            .kernel_slot(language)
                            .fill(reservation, Some(kernel), |_| None);
                        session.note_change(language);
                        skipped.extend(missing);
                    }
                    Err(why) => failures.push((part, why)),
                }
            }
            if let Some((_, why)) = failures.first()
                && failures.len() == save.index.parts.len()
            {
                return Err(Error::unavailable(format!("Nothing was loaded: {why}.")));
            }
            let all = |(part, why): (&Part, String)| {
                SkippedVariable::new(&part.language, ALL_NAMES, &why)
            };
            skipped.extend(failures.into_iter().map(all));
            Ok(skipped)
        }))
    }

    /// A new kernel with the part's variables, and those that did not load.
    pub(super) async fn load_part(
        self: &Arc<Self>,
        language: Language,
        save: &Save,
        part: &Part,
    ) -> Result<(Box<dyn Kernel>, Vec<SkippedVariable>), String> {
        if !can_be_saved(language) {
            return Err("this kind of kernel cannot load a save".into());
        }
        let mut kernel = self.launch(language).await.map_err(clause)?;
        let draft;
        let (path, offset) = match &save.in_reach {
            Some(path) if language == Language::Python => (path, part.offset),
            _ => {
                let (file, part) = (save.file.clone(), part.clone());
                let copying = self.on_disk(move |it| Draft::of_part(it, &file, &part));
                draft = copying.await.map_err(clause)?;
                (&draft.path, 0)
            }
        };
        let read = self.read_part((language, &mut *kernel), path, offset).await;
        let Report { skipped, .. } = read.map_err(|Failure { name, why }| match name {
            Some(name) => format!("loading {name:.256} failed: {why}"),
            None => why,
        })?;
        let skipped = skipped.iter();
        let named = skipped.map(|(name, why)| SkippedVariable::new(language.as_str(), name, why));
        Ok((kernel, named.collect()))
    }
}
