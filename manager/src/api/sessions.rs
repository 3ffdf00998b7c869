//! The list of a manager's sessions, and what they cost.

use std::sync::Arc;

use cellkeep_kernel::Language;
use futures::future::join_all;

use crate::cell::Host;
use crate::session::SessionCore;
use crate::{Error, KernelInfo, Manager, Result, Session, SessionInfo, SessionUsage, Settings};

impl Manager {
    /// The open sessions, by name.
    pub fn sessions(&self) -> Vec<SessionInfo> {
        self.open_sessions().iter().map(|it| outline(it)).collect()
    }

    /// Like [`sessions`](Self::sessions), with each one's usage, idle time and kernels, whether or
    /// not it has a live cell. A kernel that does not answer within 2 s counts as nothing.
    pub fn sessions_with_usage(&self) -> impl Future<Output = Vec<SessionInfo>> + Send + use<> {
        join_all(self.open_sessions().into_iter().map(measure))
    }

    fn open_sessions(&self) -> Vec<Arc<SessionCore>> {
        let mut sessions = self.registry().sessions(None);
        sessions.retain(|session| !session.is_closing());
        sessions.sort_by(|one, other| one.name.cmp(&other.name));
        sessions
    }
}

impl Session {
    /// The settings in force, if the session is open.
    #[doc(hidden)]
    pub fn settings(&self) -> Option<Settings> {
        Some(self.core()?.settings_in_force())
    }

    /// The languages whose kernels have started or are being loaded.
    #[doc(hidden)]
    pub fn kernel_languages(&self) -> Vec<Language> {
        let Some(core) = self.core() else {
            return Vec::new();
        };
        let has_kernel = |it: &Language| core.kernel_slot(*it).is_taken();
        core.services.languages().filter(has_kernel).collect()
    }

    /// Like [`Manager::check`], with this session's settings if it is open.
    #[doc(hidden)]
    pub fn check(&self, language: Language) -> Result<String> {
        let Some(core) = self.core() else {
            return self.manager.check(language);
        };
        let spec = (core.settings).kernel_spec(language, &core.scratch, &core.services.hidden)?;
        let checked = core.services.launcher(language)?.check(&spec);
        checked.map_err(|refusal| Error::unavailable(refusal.0))
    }

    /// `None` unless the session is open.
    pub(super) fn core(&self) -> Option<Arc<SessionCore>> {
        let found = self.manager.registry().sessions(Some(&self.name));
        found.into_iter().find(|core| !core.is_closing())
    }
}

fn outline(session: &SessionCore) -> SessionInfo {
    SessionInfo {
        session: session.name.clone(),
        live_cells: session.records(0).len(),
        settings: session.settings_in_force(),
        usage: None,
        idle_ms: None,
        kernels: None,
    }
}

async fn measure(session: Arc<SessionCore>) -> SessionInfo {
    let (mut usage, mut kernels) = (SessionUsage::default(), Vec::new());
    for language in session.services.languages() {
        if let Some(census) = session
            .kernel_slot(language)
            .with_kernel(|kernel| kernel.census())
        {
            let census = census.await;
            usage.cpu_ms += census.usage.cpu_ms;
            usage.memory_bytes += census.usage.memory_bytes;
            usage.processes += census.processes;
            let pid = census.pid;
            kernels.push(KernelInfo { language, pid });
        }
    }
    let idle = session.idle_since().map(|since| since.elapsed());
    SessionInfo {
        usage: Some(usage),
        idle_ms: Some(idle.unwrap_or_default().as_millis() as u64),
        kernels: Some(kernels),
        ..outline(&session)
    }
}
