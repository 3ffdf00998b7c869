//! A session as a value: fork it, restore it from a fork, and undo a cell.

use std::sync::Arc;

use cellkeep_kernel::Language;

use crate::error::joined;
use crate::session::{SessionCore, nothing_to_undo};
use crate::{CopyFiles, Restored, Result, Session, Undone};

/// A new session that began as a copy of another.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Forked {
    /// The new session.
    pub session: Session,
    /// What the copy lacks, such as child processes.
    pub note: Option<String>,
}

impl Session {
    /// Opens a session named `name` with the same settings and tools, and with copies of the kernels
    /// as they were after their last settled cells. Either may close first.
    ///
    /// A fork in which nothing runs is a snapshot. Dropping the future never cancels it.
    pub fn fork(
        &self,
        name: &str,
        files: CopyFiles,
    ) -> impl Future<Output = Result<Forked>> + Send + use<> {
        let (session, registry) = (self.manager.session(name), self.manager.registry().clone());
        let begun = registry.check_name_is_free(&session.name).and_then(|()| {
            let original = registry.find_or_open(&self.name)?;
            let bequeathed = original.bequeath(&session.name, files)?;
            Ok(async move {
                let (inheritance, note) = bequeathed.await?;
                registry.add_fork(&session.name, &original, inheritance)?;
                Ok(Forked { session, note })
            })
        });
        self.see_through(begun)
    }

    /// Replaces this session's kernels with copies of those of a fork or another relative, and its
    /// files too if it has its own. It is refused as busy while a cell is live.
    ///
    /// Dropping the future never cancels it.
    pub fn restore(&self, from: &Session) -> impl Future<Output = Result<Restored>> + Send + use<> {
        let begun = (self.open_core()).and_then(|core| core.restore(&from.open_core()?));
        let restored = self.see_through(begun);
        async { restored.await.map(|note| Restored { note }) }
    }

    /// Puts a kernel's variables back to before its last settled cell. Files stand. The setting
    /// `undoDepth` says how often. Dropping the future never cancels it.
    pub fn undo(&self, language: Language) -> impl Future<Output = Result<Undone>> + Send + use<> {
        let registry = self.manager.registry();
        let language = registry.context.services.kernel_of(language);
        let begun = (registry.context.services.launcher(language)).and_then(|_| {
            let depth = registry.default_settings.undo_depth;
            let core = self
                .open_core()
                .map_err(|_| nothing_to_undo(language, depth))?;
            core.undo(language)
        });
        let undone = self.see_through(begun);
        async { undone.await.map(|(cell_id, note)| Undone { cell_id, note }) }
    }

    pub(super) fn open_core(&self) -> Result<Arc<SessionCore>> {
        self.core().ok_or_else(|| self.unknown())
    }

    fn see_through<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        begun: Result<F>,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let runtime = &self.manager.registry().context.services.runtime;
        let task = begun.map(|work| runtime.spawn(work));
        async move { joined(task?, "The copy failed").await }
    }
}
