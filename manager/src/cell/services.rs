//! What all of a manager's sessions and cells share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use cellkeep_kernel::{Language, Launcher};
use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::{InstallApprover, RunIds};
use crate::egress_log::EgressLog;
use crate::events::EventBus;
use crate::output::Spills;
use crate::persisted::Persisted;
use crate::store::{Store, Write};
use crate::tools::Toolbox;
use crate::{Error, Result};

/// What starts the kernels of each language.
pub type Launchers = BTreeMap<Language, Arc<dyn Launcher>>;

/// The languages whose cells run in the kernel of another, each with that other.
pub type Aliases = BTreeMap<Language, Language>;

pub(crate) struct Services {
    pub runtime: Handle,
    pub launchers: Launchers,
    pub aliases: Aliases,
    /// Folders that no cell may reach.
    pub hidden: Vec<PathBuf>,
    pub event_bus: Arc<EventBus>,
    pub run_ids: RunIds,
    pub spills: Arc<Spills>,
    pub egress_log: Option<EgressLog>,
    pub store: Option<Store>,
    pub persisted: Persisted,
    /// Host tools that every session has.
    pub shared_tools: RwLock<Toolbox>,
    pub install_approver: RwLock<Option<Arc<dyn InstallApprover>>>,
}

impl Services {
    /// The language under which a session keeps the kernel for these cells.
    pub fn kernel_of(&self, language: Language) -> Language {
        *self.aliases.get(&language).unwrap_or(&language)
    }

    pub fn launcher(&self, language: Language) -> Result<&dyn Launcher> {
        let launcher = self
            .launchers
            .get(&self.kernel_of(language))
            .map(Arc::as_ref);
        launcher.ok_or_else(|| {
            Error::unavailable(format!(
                "This manager has no {} kernel. info lists its languages.",
                language.title()
            ))
        })
    }

    /// One for each kernel.
    pub fn languages(&self) -> impl Iterator<Item = Language> {
        self.launchers.keys().copied()
    }

    pub fn tools(&self) -> Toolbox {
        self.shared_tools.read().clone()
    }

    pub fn install_approver(&self) -> Option<Arc<dyn InstallApprover>> {
        self.install_approver.read().clone()
    }

    /// Calls `then` once the write is safe, in the order of these calls. With no store that is now.
    pub fn commit(&self, write: impl FnOnce() -> Write, then: impl FnOnce() + Send + 'static) {
        match &self.store {
            Some(store) => store.commit(write(), Some(Box::new(then))),
            None => then(),
        }
    }

    /// Like [`commit`](Self::commit), for a write that nothing waits for.
    pub fn save(&self, write: impl FnOnce() -> Write) {
        if let Some(store) = &self.store {
            store.commit(write(), None);
        }
    }

    /// Removes what would let a session of this name go on.
    pub fn forget_session(&self, name: &str) {
        self.persisted.forget(name, &self.runtime);
        self.save(|| Write::ForgetSession(name.to_owned()));
    }

    pub fn check_backlog(&self) -> Result<()> {
        self.store.as_ref().map_or(Ok(()), Store::check_backlog)
    }

    pub async fn committed(&self, write: impl FnOnce() -> Write) {
        let (done, committed) = oneshot::channel();
        self.commit(write, move || {
            let _ = done.send(());
        });
        let _ = committed.await;
    }
}
