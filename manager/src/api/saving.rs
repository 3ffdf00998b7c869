//! Saving a session to a file, and opening one from it.

use std::path::PathBuf;
use std::sync::Arc;

use crate::session::SessionCore;
use crate::{Result, SaveReport, Session, Settings, SkippedVariable, Tool};

impl Session {
    /// Writes the variables to one file, as they are after each kernel's last settled cell.
    ///
    /// It waits for no cell. What cannot be saved is named in the report. An absolute path is the
    /// host's, and any other is the session's. The file changes only once the save is whole, and
    /// dropping the future does not cancel it.
    pub fn save<P: Into<PathBuf>>(
        &self,
        path: P,
    ) -> impl Future<Output = Result<SaveReport>> + Send + use<P> {
        let core = self.with_variables().ok_or_else(|| self.unknown());
        let begun = core.and_then(|core| core.save(path.into()));
        async { begun?.await }
    }

    /// Like [`open`](Self::open), and loads a [save](Self::save) into the session, which must have
    /// no kernel yet. Resolves to what the save lacks and what did not load.
    ///
    /// Loading runs code from the file, in the session's sandbox. Cells that come meanwhile wait.
    pub fn open_from<P: Into<PathBuf>>(
        &self,
        path: P,
        settings: Settings,
        tools: Vec<Tool>,
    ) -> impl Future<Output = Result<Vec<SkippedVariable>>> + Send + use<P> {
        let (session, was_open) = (self.clone(), self.core().is_some());
        let core = (self.open(settings, tools)).and_then(|_| self.core().ok_or(self.unknown()));
        let begun = core.and_then(|core| Ok((core.load(path.into())?, core)));
        async move {
            let (loading, core) = begun?;
            let loaded = loading.await;
            // Cells that waited must not run in a session that lacks their variables.
            if loaded.is_err() && !was_open && !core.closing.is_cancelled() {
                let _ = session.close().await;
            }
            loaded
        }
    }

    /// The session if it is open. One that may have persisted variables is opened for them.
    pub(super) fn with_variables(&self) -> Option<Arc<SessionCore>> {
        let registry = self.manager.registry();
        match registry.context.history.dormant_settings(&self.name) {
            Some(own) if registry.persists(&own) => registry.find_or_open(&self.name).ok(),
            _ => self.core(),
        }
    }
}
