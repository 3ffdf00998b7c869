//! A handle on one session.

use cellkeep_kernel::limits::VARIABLES;
use cellkeep_kernel::{Language, Variable};
use futures::FutureExt;
use futures::future::try_join_all;
use tokio::sync::oneshot;

use super::manager::unknown_cell;
use crate::cell::Host;
use crate::session::Scratch;
use crate::tools::Toolbox;
use crate::{
    Cell, CellHandle, Closed, Error, ErrorKind, Manager, Notice, NoticeQuery, OnClose, PendingRun,
    Result, Run, Settings, Status, Subscription, Tool, wording,
};

/// One agent's private kernels, by name: at most one of each language.
///
/// The first run opens it. Until then, and after it closes, it is simply empty.
#[derive(Debug, Clone)]
pub struct Session {
    pub(super) manager: Manager,
    pub(super) name: String,
}

impl Session {
    /// The session's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Opens the session with its own settings and host tools, and returns the settings in force.
    ///
    /// If it is open already, equal settings replace its tools; others are a conflict.
    pub fn open(&self, settings: Settings, tools: Vec<Tool>) -> Result<Settings> {
        self.manager
            .registry()
            .open(&self.name, settings, Toolbox::new(tools)?)
    }

    /// Runs a cell until it detaches or settles. A cell that raises is a result, not an error.
    pub async fn run(&self, run: Run) -> Result<Cell> {
        self.start(run)?.await
    }

    /// Like [`run`](Self::run), but the cell has its place in line when this returns.
    pub fn start(&self, run: Run) -> Result<PendingRun> {
        run.check()?;
        (self.manager.registry().context.services).launcher(run.language)?;
        let (reply, answer) = oneshot::channel();
        let record = self.manager.registry().accept(&self.name, run, reply)?;
        Ok(PendingRun {
            cell: CellHandle(record),
            answer,
        })
    }

    /// The session's newest cell with this id, or any session's cell with this run id.
    pub fn cell(&self, id: &str) -> Result<CellHandle> {
        let registry = self.manager.registry();
        registry
            .find(Some(&self.name), id)
            .map(CellHandle)
            .ok_or_else(|| {
                let is_known = self.name == Manager::DEFAULT_SESSION
                    || !registry.sessions(Some(&self.name)).is_empty();
                if is_known {
                    unknown_cell(id)
                } else {
                    self.unknown()
                }
            })
    }

    /// The session's cells without their output: live ones first, then newest first.
    pub fn list(&self, limit: Option<usize>) -> Vec<Cell> {
        self.manager.list_in(Some(&self.name), limit)
    }

    /// The session's wake-source state.
    pub fn status(&self) -> Status {
        self.manager.status_in(Some(&self.name))
    }

    /// The session's unacknowledged notices, by `seq`. It is safe to cancel.
    pub async fn notices(&self, query: NoticeQuery) -> Vec<Notice> {
        self.manager.notices_in(Some(&self.name), query).await
    }

    /// The session's events from now on.
    pub fn subscribe(&self) -> Subscription {
        self.manager.subscribe_in(Some(&self.name), &[])
    }

    /// Cancels the session's cells now. Once they have settled and the kernels have ended, it
    /// resolves to the unacknowledged notices. Dropping the future never cancels the closing.
    ///
    /// A staged workspace is synced first; [`close_with`](Self::close_with) tells how that went.
    pub fn close(&self) -> impl Future<Output = Result<Vec<Notice>>> + Send + use<> {
        (self.close_with(OnClose::Usual)).map(|closed| Ok(closed?.notices))
    }

    /// Like [`close`](Self::close), and says what became of a staged workspace's changes.
    pub fn close_with(
        &self,
        on_close: OnClose,
    ) -> impl Future<Output = Result<Closed>> + Send + use<> {
        let closed = self.manager.registry().close(&self.name, on_close);
        let session = self.clone();
        async move {
            let closed = closed.await;
            let notices = session.notices(NoticeQuery::default()).await;
            if closed.is_some() || !notices.is_empty() {
                Ok(Closed {
                    notices,
                    ..closed.unwrap_or_default()
                })
            } else {
                Err(session.unknown())
            }
        }
    }

    /// The names that cells have defined in a language's kernel, by name. It runs none of their
    /// code, and leaves no cell. It is refused as busy while that kernel has a live cell.
    pub fn variables(
        &self,
        language: Language,
    ) -> impl Future<Output = Result<Vec<Variable>>> + Send + use<> {
        let services = &self.manager.registry().context.services;
        let language = services.kernel_of(language);
        let asked = services.launcher(language).and_then(|_| {
            let Some(core) = self.with_variables() else {
                return Ok(None);
            };
            let slot = core.kernel_slot(language);
            match core.first_in_line(language) {
                Some(live) => Err(Error::busy(live.snapshot())),
                // A snapshot stays asleep, so a copy of it answers. A copy also waits for a load.
                None if slot.is_asleep() || slot.is_reserved() => {
                    Ok(Scratch::aside(&core, language).map(|copy| {
                        let listed = async move { copy.ask(|kernel| kernel.variables()).await };
                        listed.map(|it| it.map_err(|error| error.message)?).boxed()
                    }))
                }
                None => Ok(slot.with_kernel(|kernel| kernel.variables())),
            }
        });
        async move {
            let Some(asked) = asked? else {
                return Ok(Vec::new());
            };
            let failed =
                |why| Error::unavailable(format!("The variables cannot be listed: {why}."));
            let mut variables = asked.await.map_err(failed)?;
            variables.truncate(VARIABLES);
            for it in &mut variables {
                for text in [&mut it.name, &mut it.type_name, &mut it.summary] {
                    *text = wording::one_line(text, 200);
                }
            }
            Ok(variables)
        }
    }

    /// Kills the processes that the session's ended cells left running, and resolves to their
    /// number. Variables and threads stay. It is refused as busy while a cell is live, unless
    /// that is JavaScript, which has no processes.
    pub fn sweep(&self) -> impl Future<Output = Result<usize>> + Send + use<> {
        let begun = self.open_core().and_then(|core| {
            let live = core.records(0);
            if let Some(live) = live.iter().rfind(|it| !it.language.is_embedded() && !it.is_scratch) {
                let mut busy = Error::busy(live.snapshot());
                busy.message = format!(
                    "Cell {} is live, so no process was killed. Wait for it or stop it, then sweep again.",
                    live.run_id
                );
                return Err(busy);
            }
            let sweep = |language| core.kernel_slot(language).with_kernel(|kernel| kernel.sweep());
            Ok(try_join_all(core.services.languages().filter_map(sweep)))
        });
        async move {
            let counts = begun?.await.map_err(|why| {
                Error::unavailable(format!(
                    "Some processes may still run, as {why}. Sweep again, or close the session."
                ))
            })?;
            Ok(counts.into_iter().sum())
        }
    }

    pub(super) fn unknown(&self) -> Error {
        let name = wording::cut(self.name.clone(), 300);
        let message =
            format!("No session {name:?} is open. Use session.list to see those that are.");
        Error::new(ErrorKind::UnknownSession, message)
    }
}
