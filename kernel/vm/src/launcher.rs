//! Sends a launch to its session's machine, where the level has one.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use cellkeep_keeper::driver::INNER_PORT;
use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, Language, LaunchError, Launcher, Level};
use cellkeep_sandbox::Needs;
use parking_lot::Mutex;

use crate::kernel::MachineKernel;
use crate::machine::{Lease, Machine};
use crate::messages::Launch;
use crate::monitor;
use crate::parts::Parts;

/// A session's place for its machine, locked while one starts.
type Slot = Arc<tokio::sync::Mutex<Weak<Lease>>>;

/// The virtual machines of one manager.
#[derive(Clone)]
pub struct Machines {
    python_needs: fn(&KernelSpec) -> Result<Needs, LaunchError>,
    /// By home.
    slots: Arc<Mutex<HashMap<u64, Slot>>>,
}

#[derive(Clone)]
struct Router {
    machines: Machines,
    language: Language,
    on_host: Arc<dyn Launcher>,
    has_agent: bool,
}

impl Machines {
    /// `python_needs` says how to reach the session's Python.
    pub fn new(python_needs: fn(&KernelSpec) -> Result<Needs, LaunchError>) -> Self {
        let slots = Arc::default();
        Self {
            python_needs,
            slots,
        }
    }

    /// `on_host` serves the other levels. Where the agent lacks the language, a machine refuses it.
    pub fn launcher(
        &self,
        language: Language,
        on_host: Arc<dyn Launcher>,
        has_agent: bool,
    ) -> Arc<dyn Launcher> {
        Arc::new(Router {
            machines: self.clone(),
            language,
            on_host,
            has_agent,
        })
    }

    async fn lease(
        &self,
        spec: &KernelSpec,
        parts: Parts,
        needs: Needs,
    ) -> Result<Arc<Lease>, String> {
        let slot = {
            let mut slots = self.slots.lock();
            let has_machine = |slot: &Slot| slot.try_lock().is_ok_and(|it| it.strong_count() > 0);
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || has_machine(slot));
            slots.entry(spec.home).or_default().clone()
        };
        let mut slot = slot.lock().await;
        if let Some(lease) = slot.upgrade().filter(|lease| !lease.0.is_doomed()) {
            return Ok(lease);
        }
        let monitor = monitor::start(spec, parts, needs).await?;
        let lease = Arc::new(Machine::adopt(monitor).map_err(|error| error.to_string())?);
        *slot = Arc::downgrade(&lease);
        Ok(lease)
    }
}

impl Router {
    /// Also says what would start. It blocks.
    fn find_parts(&self, spec: &KernelSpec) -> Result<(Parts, String), LaunchError> {
        if !self.has_agent {
            return Err(LaunchError(format!(
                "{} is not available under the vm sandbox, which runs Python and bash. Use one of \
                 those, or a session with another sandbox",
                self.language.title()
            )));
        }
        // This records the grants, against which the parts are then judged.
        let found = self.on_host.check(spec)?;
        Ok((Parts::find(&spec.machine).map_err(cannot_start)?, found))
    }

    /// It blocks.
    fn prepare(&self, spec: &KernelSpec) -> Result<(Parts, Needs, Launch), LaunchError> {
        let (parts, _) = self.find_parts(spec)?;
        let needs = (self.machines.python_needs)(spec).unwrap_or_default();
        let gateway = spec.gateway.as_ref().filter(|it| it.needs_port());
        let gateway = gateway.map(|it| it.environment(INNER_PORT)).transpose();
        let mut policy = spec.policy.clone();
        policy.level = Level::Strict;
        let temporary = monitor::temporary(&policy).display().to_string();
        policy.set_env.insert(0, ("TMPDIR".into(), temporary));
        let launch = Launch {
            language: self.language,
            policy,
            // A shim could not run in the machine.
            python: needs.programs.first().or(spec.python.as_ref()).cloned(),
            rollback: spec.rollback,
            rollback_max_mb: spec.rollback_max_mb,
            interrupt_grace: spec.interrupt_grace,
            parallel_width: spec.parallel_width,
            splits_streams: spec.splits_streams,
            installs: spec.installs.clone(),
            gateway: gateway.map_err(cannot_start)?,
        };
        Ok((parts, needs, launch))
    }

    async fn start(self, spec: KernelSpec) -> Result<Box<dyn Kernel>, LaunchError> {
        let preparing = tokio::task::spawn_blocking({
            let (this, spec) = (self.clone(), spec.clone());
            move || this.prepare(&spec)
        });
        let (parts, needs, launch) = preparing.await.map_err(cannot_start)??;
        let lease = self.machines.lease(&spec, parts, needs).await;
        let gateway = spec.gateway.filter(|_| launch.gateway.is_some());
        let kernel = MachineKernel::launch(lease.map_err(cannot_start)?, launch, gateway).await;
        Ok(Box::new(kernel.map_err(cannot_start)?))
    }
}

impl Launcher for Router {
    fn launch(&self, spec: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>> {
        match spec.policy.level.has_machine() {
            true => Box::pin(self.clone().start(spec)),
            false => self.on_host.launch(spec),
        }
    }

    fn check(&self, spec: &KernelSpec) -> Result<String, LaunchError> {
        match spec.policy.level.has_machine() {
            true => self.find_parts(spec).map(|(_, found)| found),
            false => self.on_host.check(spec),
        }
    }

    fn finish(&self) -> BoxFuture<'static, ()> {
        self.on_host.finish()
    }
}

fn cannot_start(why: impl std::fmt::Display) -> LaunchError {
    LaunchError(format!("the vm sandbox cannot start a kernel: {why}"))
}
