//! Where kernels run: their files and their gateway. A session has one, and so has a scratch cell.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use cellkeep_gateway::{Access, KernelGateway, Relay};
use cellkeep_kernel::{Installs, KernelSpec, Language, Policy};
use cellkeep_sandbox::{Files, own_files};

use super::installs::{self, Approval};
use super::staging::{Site, Staging};
use super::{SessionCore, network};
use crate::cell::{Record, Services};
use crate::error::joined;
use crate::folders::Temporary;
use crate::settings::Resolved;
use crate::{CopyFiles, Error, Result};

static LAST_HOME: AtomicU64 = AtomicU64::new(0);

/// What a session has in common with its forks and theirs.
pub(crate) struct Family {
    /// A copy's memory names this path, so it lasts until the last of them closes.
    pub scratch: Temporary,
    pub approval: Approval,
}

/// Dropping it may remove folders, which blocks.
pub(crate) struct Home {
    pub id: u64,
    pub family: Arc<Family>,
    pub files: Files,
    /// Whether nobody but its shared forks sees its changes.
    pub has_own_files: bool,
    pub resident: Arc<Resident>,
    pub staging: Option<Arc<Staging>>,
    access: Arc<Access>,
    relay: Arc<Relay>,
    changes: Option<Arc<Temporary>>,
}

/// On whose behalf a home's gateway reports and asks.
pub(crate) struct Resident {
    pub name: String,
    pub services: Arc<Services>,
    /// These are filled in once they exist.
    pub session: OnceLock<Weak<SessionCore>>,
    pub scratch_cell: OnceLock<Weak<Record>>,
}

impl Resident {
    pub fn new(name: &str, services: &Arc<Services>) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            services: services.clone(),
            session: OnceLock::new(),
            scratch_cell: OnceLock::new(),
        })
    }

    pub fn session(&self) -> Option<Arc<SessionCore>> {
        self.session.get()?.upgrade()
    }

    pub fn running_cell(&self, language: Language) -> Option<Arc<Record>> {
        match self.scratch_cell.get() {
            Some(cell) => cell.upgrade(),
            None => self.session()?.first_in_line(language),
        }
    }
}

impl Home {
    /// That of a session which is no fork.
    pub fn new(
        settings: &Resolved,
        scratch: Temporary,
        site: Site,
        resident: Arc<Resident>,
    ) -> Result<Self> {
        settings.make_scratch(&scratch.0)?;
        // Grants that cannot be made safe are refused now, not at the first cell.
        let hidden = &resident.services.hidden;
        let mut policy = (settings.kernel_spec(Language::Python, &scratch.0, hidden)?).policy;
        let id = LAST_HOME.fetch_add(1, Ordering::Relaxed);
        let stage = || Staging::new(site, &resident.name, id, &mut policy);
        let staging = settings.is_staged().then(stage).transpose()?;
        let approval = Approval::default();
        let approve = installs::approve(resident.clone(), approval.clone());
        Ok(Self {
            id,
            staging,
            family: Arc::new(Family { scratch, approval }),
            files: Files::new(&policy),
            has_own_files: false,
            relay: Arc::new(Relay::new(policy.clone(), settings.python.clone(), approve)),
            access: Arc::new(network::access(settings, policy, resident.clone())?),
            resident,
            changes: None,
        })
    }

    /// One for copies of the kernels that run here.
    pub async fn for_copy(
        self: Arc<Self>,
        files: CopyFiles,
        resident: Arc<Resident>,
    ) -> Result<Self> {
        if files == CopyFiles::Shared {
            return self.derive(false, resident);
        }
        let runtime = resident.services.runtime.clone();
        let made = runtime.spawn_blocking(move || self.derive(true, resident));
        joined(made, "Cannot copy the files").await
    }

    fn derive(&self, has_own_files: bool, resident: Arc<Resident>) -> Result<Self> {
        let id = LAST_HOME.fetch_add(1, Ordering::Relaxed);
        let (mut policy, mut changes) = (self.policy().clone(), self.changes.clone());
        if has_own_files {
            let folder = Temporary(policy.scratch.with_extension(format!("changes-{id}")));
            let made = own_files::create(&policy, &folder.0).map_err(|why| {
                Error::unavailable(format!(
                    "The copy cannot have files of its own, as {why}. Let it share them instead."
                ))
            })?;
            (policy.own_files, changes) = (Some(Arc::new(made)), Some(Arc::new(folder)));
        }
        let approve = installs::approve(resident.clone(), self.family.approval.clone());
        let report = network::report(resident.clone());
        Ok(Self {
            id,
            family: self.family.clone(),
            files: Files::new(&policy),
            has_own_files,
            staging: self.staging.clone().filter(|_| !has_own_files),
            relay: Arc::new(self.relay.for_copy(policy.clone(), approve)),
            access: Arc::new(self.access.for_copy(policy, report)),
            resident,
            changes,
        })
    }

    /// Whether its changes to files end with it.
    pub fn is_throw_away(&self) -> bool {
        self.changes.is_some()
    }

    pub fn policy(&self) -> &Policy {
        &self.access.policy
    }

    pub fn kernel_spec(&self, session: &SessionCore, language: Language) -> Result<KernelSpec> {
        let hidden = &session.services.hidden;
        let mut spec = (session.settings).kernel_spec(language, &session.scratch, hidden)?;
        spec.home = self.id;
        spec.policy = Policy {
            memory_mb: spec.policy.memory_mb,
            ..self.policy().clone()
        };
        let is_confined = spec.policy.level.confines();
        spec.installs = session.installs(is_confined);
        // Unconfined installers read the user's settings themselves.
        let needs_relay = is_confined && spec.installs == Installs::Layered;
        spec.gateway = Some(Arc::new(KernelGateway {
            access: self.access.clone(),
            relay: needs_relay.then(|| self.relay.clone()),
            language,
        }));
        Ok(spec)
    }
}
