//! A manager's sessions: opening, finding and closing them.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use cellkeep_kernel::Language;
use cellkeep_notify::NoticeQueue;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::cell::{Aliases, Host, Launchers, NoticePublisher, Record, Reply, RunIds, Services};
use crate::egress_log::EgressLog;
use crate::folders::{self, ManagerFolder, Temporary};
use crate::output::Spills;
use crate::persisted::Persisted;
use crate::session::{
    Dormant, History, Home, Inheritance, Resident, SessionContext, SessionCore, Site, on_disk,
};
use crate::settings::Resolved;
use crate::stage::recoveries;
use crate::store::{Lock, Recovered, Store, Write};
use crate::tools::Toolbox;
use crate::{Closed, Error, ErrorKind, OnClose, Result, Run, Settings, limits, wording};

/// What a manager is made from.
pub struct Setup {
    /// The operator's settings, and the sessions' defaults. Its `state_dir` is not read.
    pub settings: Settings,
    pub state_dir: PathBuf,
    /// Further folders that no cell may reach.
    pub hidden: Vec<PathBuf>,
    /// Whether detached cells and notices are kept in the state folder's store.
    pub durable: bool,
    pub launchers: Launchers,
    pub aliases: Aliases,
}

pub(crate) struct Registry {
    pub context: SessionContext,
    pub state_dir: PathBuf,
    pub default_settings: Resolved,
    given_settings: Settings,
    /// Acknowledged cells of earlier daemons, oldest first.
    archive: Vec<Arc<Record>>,
    sessions: Mutex<Sessions>,
}

struct Sessions {
    open: HashMap<String, Arc<SessionCore>>,
    closing: Vec<Arc<SessionCore>>,
    /// Sessions whose stored settings are lost. Only `open` may open them.
    unknown_settings: HashSet<String>,
    ever_opened: u64,
    is_draining: bool,
    is_shut_down: bool,
    /// The recovery folders that the shutdown has left.
    kept: Vec<PathBuf>,
    folder: Option<ManagerFolder>,
}

impl Sessions {
    fn check_is_free(&self, name: &str) -> Result<()> {
        if self.open.contains_key(name) {
            let message = format!("Session {name:?} is open. Close it first, or use another name.");
            return Err(Error::new(ErrorKind::SessionConflict, message));
        }
        Ok(())
    }

    fn check_not_draining(&self) -> Result<()> {
        if self.is_draining {
            return Err(Error::unavailable(
                "The manager is draining: it takes no new cells, and shuts down when its live ones have ended. Try again after that.",
            ));
        }
        Ok(())
    }
}

pub(crate) fn start(setup: Setup) -> Result<Registry> {
    let runtime = Handle::try_current()
        .map_err(|_| Error::unavailable("Start the manager inside a tokio runtime."))?;
    cellkeep_sandbox::once_writable::keep_in(&setup.state_dir, |why| tracing::warn!("{why}"));
    let default_settings = Resolved::new(setup.settings.clone())?;
    folders::make_private(&setup.state_dir)?;
    let state_dir = setup
        .state_dir
        .canonicalize()
        .map_err(|error| folders::unusable(&setup.state_dir, &error))?;
    let lock = setup.durable.then(|| Lock::take(&state_dir)).transpose()?;
    // A dead manager's cells may have filled the disk, so this comes before any write.
    folders::sweep(&state_dir);
    let (store, recovered) = match lock.map(|lock| Store::open(&state_dir, lock)).transpose()? {
        Some((store, recovered)) => (Some(store), recovered),
        None => (None, Recovered::default()),
    };
    let run_ids = RunIds::new();
    let folder = ManagerFolder::create(&state_dir, run_ids.prefix())?;
    let lasting = if setup.durable {
        &state_dir
    } else {
        &folder.path
    };
    let spill_dir = lasting.join("spill");
    folders::make_private(&spill_dir)?;
    let services = Arc::new(Services {
        runtime: runtime.clone(),
        launchers: setup.launchers,
        aliases: setup.aliases,
        hidden: [state_dir.clone()]
            .into_iter()
            .chain(setup.hidden)
            .collect(),
        event_bus: Arc::default(),
        run_ids,
        spills: Spills::new(spill_dir, default_settings.spill_total_bytes(), runtime),
        egress_log: setup.durable.then(|| EgressLog::new(&state_dir)),
        store,
        persisted: Persisted::new(lasting.join("saved"), folder.path.clone()),
        shared_tools: Default::default(),
        install_approver: Default::default(),
    });
    let unknown_settings = (recovered.sessions.iter())
        .filter(|(_, settings)| settings.is_none())
        .map(|(name, _)| name.clone())
        .collect();
    let (context, archive) = restore(services, recovered);
    let sessions = Sessions {
        open: HashMap::new(),
        closing: Vec::new(),
        unknown_settings,
        ever_opened: 0,
        is_draining: false,
        is_shut_down: false,
        kept: Vec::new(),
        folder: Some(folder),
    };
    Ok(Registry {
        context,
        state_dir,
        default_settings,
        given_settings: setup.settings,
        archive,
        sessions: Mutex::new(sessions),
    })
}

fn restore(services: Arc<Services>, recovered: Recovered) -> (SessionContext, Vec<Arc<Record>>) {
    let archive = recovered
        .acknowledged
        .into_iter()
        .map(|saved| Record::restore(&services, saved, false))
        .collect();
    let pending = recovered.pending.into_iter().map(|saved| {
        (
            saved.cell.session.clone(),
            saved.cell.notice_seq.unwrap_or_default(),
            Record::restore(&services, saved, true),
        )
    });
    let notices = NoticeQueue::new(
        NoticePublisher(services.clone()),
        recovered.last_seq,
        pending,
    );
    services.spills.remove_strays();
    let history = Arc::new(History::new(services.clone(), recovered.generation_ceiling));
    for (name, settings) in recovered.sessions {
        let losses =
            (services.languages()).map(|language| (language, wording::DAEMON_RESTARTED.to_owned()));
        history.closed(
            &name,
            Some(Dormant {
                settings: settings.unwrap_or_default(),
                tools: Toolbox::default(),
                losses: losses.collect(),
            }),
        );
    }
    (
        SessionContext {
            services,
            notices,
            history,
        },
        archive,
    )
}

impl Registry {
    pub fn open(
        self: &Arc<Self>,
        name: &str,
        mut settings: Settings,
        tools: Toolbox,
    ) -> Result<Settings> {
        settings.refuse_operator_settings()?;
        // An opener who forgot it would otherwise find the variables gone.
        let open = self.sessions.lock().open.get(name).cloned();
        let earlier = open.map(|session| session.own_settings.clone());
        let earlier = earlier.or_else(|| self.context.history.dormant_settings(name));
        settings.persist = settings.persist.or(earlier.and_then(|it| it.persist));
        let (own, settings) = (settings.clone(), self.resolve(settings)?);
        let mut sessions = self.sessions.lock();
        let session = match sessions.open.get(name) {
            Some(session) if session.settings == settings => session.clone(),
            Some(_) => {
                let message = format!(
                    "Session {name:?} is open with other settings. Give the same ones, close it first, or use another name."
                );
                return Err(Error::new(ErrorKind::SessionConflict, message));
            }
            None => self.add(&mut sessions, name, settings, &own, None)?,
        };
        session.bind_tools(tools);
        Ok(session.settings_in_force())
    }

    pub fn accept(self: &Arc<Self>, name: &str, run: Run, reply: Reply) -> Result<Arc<Record>> {
        self.context.services.check_backlog()?;
        // Held throughout, so that no cell slips into a session that is closing.
        let mut sessions = self.sessions.lock();
        sessions.check_not_draining()?;
        self.enter(&mut sessions, name)?.accept(run, reply)
    }

    pub fn check_name_is_free(&self, name: &str) -> Result<()> {
        limits::check_id("The fork's name", name)?;
        self.sessions.lock().check_is_free(name)
    }

    /// Opens a fork of `original`. It takes the place of a dormant session of that name.
    pub fn add_fork(
        self: &Arc<Self>,
        name: &str,
        original: &SessionCore,
        inheritance: Inheritance,
    ) -> Result<()> {
        let mut sessions = self.sessions.lock();
        sessions.check_is_free(name)?;
        self.context.history.opened(name);
        let services = &self.context.services;
        services.persisted.forget(name, &services.runtime);
        let (settings, own) = (original.settings.clone(), &original.own_settings);
        let fork = self.add(&mut sessions, name, settings, own, Some(inheritance))?;
        fork.bind_tools(original.tools());
        Ok(())
    }

    pub fn find_or_open(self: &Arc<Self>, name: &str) -> Result<Arc<SessionCore>> {
        self.enter(&mut self.sessions.lock(), name)
    }

    /// The open session of this name, else a new one with the settings that it last had.
    fn enter(self: &Arc<Self>, sessions: &mut Sessions, name: &str) -> Result<Arc<SessionCore>> {
        match sessions.open.get(name) {
            Some(session) => Ok(session.clone()),
            // The defaults might confine it less than its owner asked.
            None if sessions.unknown_settings.contains(name) => Err(Error::unavailable(format!(
                "The stored settings of session {name:?} are lost. Open it again, or close it to start anew."
            ))),
            None => {
                let own = self
                    .context
                    .history
                    .dormant_settings(name)
                    .unwrap_or_default();
                let settings = self.resolve(own.clone()).map_err(|mut error| {
                    error.message +=
                        " The session was opened with that earlier; close it to start anew.";
                    error
                })?;
                self.add(sessions, name, settings, &own, None)
            }
        }
    }

    /// Whether a session with these settings of its own has `persist` on.
    pub fn persists(&self, own: &Settings) -> bool {
        own.persist.unwrap_or(self.default_settings.persist)
    }

    fn resolve(&self, own: Settings) -> Result<Resolved> {
        if own == Settings::default() {
            return Ok(self.default_settings.clone());
        }
        Resolved::new(own.or(self.given_settings.clone()))
    }

    fn add(
        self: &Arc<Self>,
        sessions: &mut Sessions,
        name: &str,
        settings: Resolved,
        own: &Settings,
        inheritance: Option<Inheritance>,
    ) -> Result<Arc<SessionCore>> {
        limits::check_id("The session's name", name)?;
        sessions.check_not_draining()?;
        let folder = sessions.folder.as_ref().filter(|_| !sessions.is_shut_down);
        let folder = folder.ok_or_else(shutting_down)?;
        if sessions.open.len() >= limits::OPEN_SESSIONS {
            return Err(Error::limit(format!(
                "{} sessions are open. Close some first.",
                limits::OPEN_SESSIONS
            )));
        }
        self.context.services.check_backlog()?;
        sessions.ever_opened += 1;
        let services = &self.context.services;
        let earlier = sessions.closing.iter().filter(|it| it.name == name);
        let earlier: Vec<_> = earlier.map(|it| it.closed.clone()).collect();
        let inheritance = match inheritance {
            // The last session of its stage has just closed.
            Some(fork) if fork.home.staging.as_ref().is_some_and(|it| !it.join()) => {
                return Err(Error::unavailable("The original closed during the fork."));
            }
            Some(inheritance) => inheritance,
            None => {
                let scratch = Temporary(folder.path.join(sessions.ever_opened.to_string()));
                let site = Site {
                    state_dir: &self.state_dir,
                    id: format!("{}-{}", services.run_ids.prefix(), sessions.ever_opened),
                    earlier: earlier.clone(),
                };
                Inheritance {
                    home: Home::new(&settings, scratch, site, Resident::new(name, services))?,
                    copies: Default::default(),
                }
            }
        };
        let session = SessionCore::open(name, settings, own, inheritance, self.context.clone());
        services.save(|| Write::Session(name.to_owned(), Box::new(session.own_settings.clone())));
        sessions.unknown_settings.remove(name);
        session.persist(earlier);
        services
            .runtime
            .spawn(close_when_idle(Arc::downgrade(self), session.clone()));
        sessions.open.insert(name.to_owned(), session.clone());
        tracing::debug!(session = ?name, "session opened");
        Ok(session)
    }

    /// Cancels the session's cells now. The result resolves to `None` if there was no such session.
    pub fn close(
        self: &Arc<Self>,
        name: &str,
        on_close: OnClose,
    ) -> impl Future<Output = Option<Closed>> + use<> {
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.open.get(name) {
            let _ = session.on_close.set(on_close);
        }
        let was_dormant = self.context.history.dormant_settings(name).is_some();
        if was_dormant || sessions.open.contains_key(name) {
            sessions.unknown_settings.remove(name);
            self.context.history.closed(name, None);
            self.retire(&mut sessions, name);
        }
        let closing: Vec<_> = sessions
            .closing
            .iter()
            .filter(|session| session.name == name)
            .cloned()
            .collect();
        let (state_dir, name) = (self.state_dir.clone(), name.to_owned());
        async move {
            for session in &closing {
                session.closed.cancelled().await;
            }
            if let Some(newest) = closing.last() {
                return Some(newest.left.get().cloned().unwrap_or_default());
            }
            was_dormant.then_some(())?;
            // An idle close or a killed daemon may have left changes, of which its owner knows nothing.
            let mut left = on_disk(move || Ok(recoveries(&state_dir)))
                .await
                .into_iter()
                .flatten();
            let recovery = left.rfind(|it| it.session == name).map(|it| it.folder);
            Some(Closed {
                recovery,
                ..Closed::default()
            })
        }
    }

    pub fn kept_at_shutdown(&self) -> Vec<PathBuf> {
        self.sessions.lock().kept.clone()
    }

    fn retire(self: &Arc<Self>, sessions: &mut Sessions, name: &str) {
        let Some(session) = sessions.open.remove(name) else {
            return;
        };
        session.begin_close();
        sessions.closing.push(session.clone());
        let registry = self.clone();
        self.context.services.runtime.spawn(async move {
            session.finish_close().await;
            let mut sessions = registry.sessions.lock();
            sessions
                .closing
                .retain(|other| !Arc::ptr_eq(other, &session));
            if sessions.is_shut_down && session.on_close.get().is_none() {
                (sessions.kept).extend(session.left.get().and_then(|it| it.recovery.clone()));
            }
            drop(sessions);
            tracing::debug!(session = ?session.name, "session closed");
            let closed = session.closed.clone();
            drop(session);
            closed.cancel();
        });
    }

    /// Refuses new cells now. The result resolves once the live ones are done.
    pub fn drain(&self) -> impl Future<Output = ()> + use<> {
        self.sessions.lock().is_draining = true;
        let sessions = self.sessions(None);
        let live: Vec<_> = sessions.iter().flat_map(|it| it.records(0)).collect();
        async move {
            for record in live {
                record.reach(|stage| stage.done).await;
            }
        }
    }

    /// Cancels every cell now. The result resolves once all is settled, stored and ended.
    pub fn shut_down(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let services = self.context.services.clone();
        if services.store.is_some() {
            services.spills.outlive_cells();
        }
        let mut sessions = self.sessions.lock();
        sessions.is_shut_down = true;
        for name in sessions.open.keys().cloned().collect::<Vec<_>>() {
            self.retire(&mut sessions, &name);
        }
        let closing: Vec<_> = sessions
            .closing
            .iter()
            .map(|session| session.closed.clone())
            .collect();
        let registry = self.clone();
        async move {
            for closed in closing {
                closed.cancelled().await;
            }
            // No kernel can start any more, so the reserve is given back.
            services
                .committed(|| {
                    Write::GenerationCeiling(registry.context.history.highest_generation())
                })
                .await;
            services.committed(|| Write::Close).await;
            services.event_bus.end();
            let folder = registry.sessions.lock().folder.take();
            let removal = services.runtime.spawn_blocking(move || drop(folder));
            let _ = removal.await;
            for launcher in services.launchers.values() {
                launcher.finish().await;
            }
        }
    }

    /// Open sessions, and those still closing; newest first within one name.
    pub fn sessions(&self, scope: Option<&str>) -> Vec<Arc<SessionCore>> {
        let sessions = self.sessions.lock();
        let closing = sessions.closing.iter().rev();
        match scope {
            Some(name) => sessions
                .open
                .get(name)
                .into_iter()
                .chain(closing.filter(|it| it.name == name))
                .cloned()
                .collect(),
            None => sessions.open.values().chain(closing).cloned().collect(),
        }
    }

    /// Cells that a notice or the store keeps, whatever became of their sessions; newest first.
    pub fn kept_records(&self, scope: Option<&str>) -> Vec<Arc<Record>> {
        let archived = self
            .archive
            .iter()
            .filter(|record| scope.is_none_or(|name| record.session_name == name));
        let mut records: Vec<_> = archived.cloned().collect();
        self.context
            .notices
            .read(|index| records.extend(index.pending(scope, 0).cloned()));
        records.reverse();
        records
    }

    /// A cell by its id in `session`, else by its run id.
    pub fn find(&self, session: Option<&str>, id: &str) -> Option<Arc<Record>> {
        let own = session.and_then(|name| {
            let remembered = self
                .sessions(Some(name))
                .iter()
                .find_map(|session| session.find(id));
            remembered.or_else(|| {
                self.kept_records(Some(name))
                    .into_iter()
                    .find(|record| record.cell_id == id)
            })
        });
        own.or_else(|| self.context.services.run_ids.find(id))
            .filter(|record| !record.is_refused())
    }

    /// What a new session would start for `language`, or why it could not.
    pub fn check(&self, language: Language) -> Result<String> {
        let scratch = self
            .sessions
            .lock()
            .folder
            .as_ref()
            .map(|folder| folder.path.join("0"));
        let scratch = &scratch.ok_or_else(shutting_down)?;
        self.default_settings.make_scratch(scratch)?;
        let services = &self.context.services;
        let spec = self
            .default_settings
            .kernel_spec(language, scratch, &services.hidden)?;
        services
            .launcher(language)?
            .check(&spec)
            .map_err(|refusal| Error::unavailable(refusal.0))
    }
}

fn shutting_down() -> Error {
    Error::unavailable("The manager is shutting down. Start another.")
}

async fn close_when_idle(registry: Weak<Registry>, session: Arc<SessionCore>) {
    let patience = session.settings.idle_timeout;
    let due = || session.idle_since().unwrap_or_else(Instant::now) + patience;
    while session
        .closing
        .run_until_cancelled(tokio::time::sleep_until(due()))
        .await
        .is_some()
    {
        let Some(registry) = registry.upgrade() else {
            return;
        };
        let mut sessions = registry.sessions.lock();
        if !session.is_closing()
            && session
                .idle_since()
                .is_some_and(|since| since.elapsed() >= patience)
        {
            session.note_idle_close();
            session.history.closed(
                &session.name,
                Some(session.to_dormant(&wording::idled_out(patience))),
            );
            registry.retire(&mut sessions, &session.name);
        }
    }
}
