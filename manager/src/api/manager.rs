//! A handle on a manager.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cellkeep_kernel::Language;
use cellkeep_notify::Query;

use crate::cell::wake_status;
use crate::registry::{self, Registry, Setup};
use crate::store::{Store, Write};
use crate::tools::Toolbox;
use crate::{
    Cell, CellHandle, Error, ErrorKind, Info, Notice, NoticeQuery, Result, Session, Status,
    Subscription, Tool, wording,
};

/// Owns sessions, their kernels and their notices. Clones share one manager.
///
/// Call [`shutdown`](Self::shutdown) before the runtime ends. Dropping the last handle, its
/// sessions included, shuts it down in the background.
#[derive(Clone)]
pub struct Manager(Arc<Owner>);

struct Owner(Arc<Registry>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.context.services.runtime.spawn(self.0.shut_down());
    }
}

/// Starts a manager on the current tokio runtime.
pub fn start(setup: Setup) -> Result<Manager> {
    Ok(Manager(Arc::new(Owner(Arc::new(registry::start(setup)?)))))
}

impl Manager {
    /// The session of a caller who names none.
    pub const DEFAULT_SESSION: &'static str = "default";

    /// The session of this name, open or not.
    pub fn session(&self, name: impl Into<String>) -> Session {
        Session {
            manager: self.clone(),
            name: name.into(),
        }
    }

    /// Any session's cell, by its run id.
    pub fn cell(&self, run_id: &str) -> Result<CellHandle> {
        self.registry()
            .find(None, run_id)
            .map(CellHandle)
            .ok_or_else(|| unknown_cell(run_id))
    }

    /// All sessions' cells without their output: live ones first, then newest first.
    pub fn list(&self, limit: Option<usize>) -> Vec<Cell> {
        self.list_in(None, limit)
    }

    /// The wake-source state of all sessions.
    pub fn status(&self) -> Status {
        self.status_in(None)
    }

    /// The unacknowledged notices of all sessions, by `seq`. It is safe to cancel.
    pub async fn notices(&self, query: NoticeQuery) -> Vec<Notice> {
        self.notices_in(None, query).await
    }

    /// Acknowledges exactly these notices, and resolves once that is stored. Repeating it is harmless.
    pub fn ack(&self, seqs: &[u64]) -> impl Future<Output = ()> + Send + use<> {
        let context = self.registry().context.clone();
        let notices = context.notices;
        let pending: Vec<_> = notices.read(|index| {
            seqs.iter()
                .copied()
                .filter(|seq| index.is_pending(*seq))
                .collect()
        });
        if !pending.is_empty() {
            let stored = pending.clone();
            context.services.commit(
                || Write::Acknowledge(stored),
                move || {
                    for record in notices.acknowledge(&pending) {
                        record.awaits_ack.store(false, Ordering::Relaxed);
                    }
                },
            );
        }
        async move { context.services.committed(|| Write::Barrier).await }
    }

    /// Acknowledges the notice of a cell that a wait or a stop gave, if it has one.
    pub fn ack_cell(&self, cell: &Cell) -> impl Future<Output = ()> + Send + use<> {
        let stored = cell.notice_seq.map(|seq| self.ack(&[seq]));
        async move {
            if let Some(stored) = stored {
                stored.await;
            }
        }
    }

    /// The events of all sessions from now on.
    pub fn subscribe(&self) -> Subscription {
        self.subscribe_in(None, &[])
    }

    /// Like [`subscribe`](Self::subscribe), and ends `narrower` in the same step, so that each
    /// event goes to exactly one of them.
    #[doc(hidden)]
    pub fn subscribe_in_place_of(&self, narrower: &[Arc<Subscription>]) -> Subscription {
        self.subscribe_in(None, narrower)
    }

    /// Replaces the host tools that every session has beside its own.
    pub fn set_shared_tools(&self, tools: Vec<Tool>) -> Result<()> {
        *self.registry().context.services.shared_tools.write() = Toolbox::new(tools)?;
        Ok(())
    }

    /// Names who decides on installs where `packages` is `ask`, for kernels that start from now on.
    #[doc(hidden)]
    pub fn set_install_approver(&self, approver: Arc<dyn crate::InstallApprover>) {
        *self.registry().context.services.install_approver.write() = Some(approver);
    }

    /// What a session with the default settings would start for `language`, or why it could not.
    /// It may look for an interpreter, which blocks briefly.
    pub fn check(&self, language: Language) -> Result<String> {
        self.registry().check(language)
    }

    /// The language whose kernel runs cells of this one, as JavaScript's does TypeScript.
    #[doc(hidden)]
    pub fn kernel_of(&self, language: Language) -> Language {
        self.registry().context.services.kernel_of(language)
    }

    /// The version, the sandbox level and the languages. It blocks as [`check`](Self::check) does.
    pub fn info(&self) -> Info {
        let registry = self.registry();
        let services = &registry.context.services;
        let mut languages: Vec<_> = (services.languages())
            .filter(|language| self.check(*language).is_ok())
            .collect();
        for (alias, kernel) in &services.aliases {
            languages.extend(languages.contains(kernel).then_some(alias));
        }
        languages.sort();
        Info {
            version: env!("CARGO_PKG_VERSION").into(),
            schema_version: "1".into(),
            pid: std::process::id(),
            sandbox: registry.default_settings.level().ok(),
            languages,
            state_dir: registry.state_dir.clone(),
            hard_limit_max: registry.default_settings.hard_limit_max.as_secs_f64(),
        }
    }

    /// Closes every session now, and resolves once all cells have settled and all kernels have
    /// ended. Notices stay readable, and subscriptions end after their last events.
    pub fn shutdown(&self) -> impl Future<Output = ()> + Send + use<> {
        self.registry().shut_down()
    }

    /// Refuses new cells and sessions from now on, and resolves once the live cells, queued ones
    /// included, have ended. Everything else works until [`shutdown`](Self::shutdown).
    pub fn drain(&self) -> impl Future<Output = ()> + Send + use<> {
        self.registry().drain()
    }

    /// Fails if a notice or an acknowledgement that was shown is not in the store.
    #[doc(hidden)]
    pub fn check_written(&self) -> Result<()> {
        let store = self.registry().context.services.store.as_ref();
        store.map_or(Ok(()), Store::check_written)
    }

    pub(super) fn registry(&self) -> &Arc<Registry> {
        &self.0.0
    }

    pub(super) fn list_in(&self, scope: Option<&str>, limit: Option<usize>) -> Vec<Cell> {
        let limit = limit.unwrap_or(usize::MAX);
        let sessions = self.registry().sessions(scope);
        let remembered = sessions.iter().flat_map(|session| session.records(limit));
        let mut seen = HashSet::new();
        let mut records: Vec<_> = remembered
            .chain(self.registry().kept_records(scope))
            .filter(|record| !record.is_refused() && seen.insert(Arc::as_ptr(record)))
            .collect();
        records.sort_by_cached_key(|record| {
            record.with_shown(|cell| {
                (
                    cell.is_settled(),
                    Reverse((record.turn, cell.started_at_ms)),
                )
            })
        });
        records
            .iter()
            .take(limit)
            .map(|record| record.outline())
            .collect()
    }

    pub(super) fn status_in(&self, scope: Option<&str>) -> Status {
        self.registry()
            .context
            .notices
            .read(|index| wake_status(index, scope))
    }

    pub(super) async fn notices_in(&self, scope: Option<&str>, query: NoticeQuery) -> Vec<Notice> {
        let NoticeQuery { after, limit, wait } = query;
        let query = Query {
            scope,
            after,
            limit: limit.unwrap_or(usize::MAX),
            wait,
        };
        self.registry()
            .context
            .notices
            .poll(query)
            .await
            .iter()
            .map(|record| record.notice())
            .collect()
    }

    pub(super) fn subscribe_in(
        &self,
        scope: Option<&str>,
        replaced: &[Arc<Subscription>],
    ) -> Subscription {
        let context = &self.registry().context;
        // Under the notice queue's lock, so that no change falls between the first state and the next.
        context.notices.read(|index| {
            context
                .services
                .event_bus
                .subscribe(scope, wake_status(index, scope), replaced)
        })
    }
}

impl std::fmt::Debug for Manager {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_tuple("Manager")
            .field(&self.registry().state_dir)
            .finish()
    }
}

pub(super) fn unknown_cell(id: &str) -> Error {
    let id = wording::cut(id.to_owned(), 300);
    Error::new(
        ErrorKind::UnknownCell,
        format!("No cell {id:?} is remembered. Use list to see those that are."),
    )
}
