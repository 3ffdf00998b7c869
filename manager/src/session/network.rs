//! Sets up a session's gateway, and turns its connections into events.

use std::sync::Arc;

use cellkeep_gateway::{Access, Attempt, Secret};
use cellkeep_kernel::Policy;

use super::home::Resident;
use crate::events::{Event, EventKind};
use crate::settings::Resolved;
use crate::{Error, Result};

pub(super) fn access(
    settings: &Resolved,
    policy: Policy,
    resident: Arc<Resident>,
) -> Result<Access> {
    let secrets = (settings.secrets.iter())
        .map(|(name, hosts)| Secret::from_environment(name, hosts.clone()))
        .collect::<Result<_, _>>();
    let hosts = settings.allow_hosts.clone();
    (secrets.and_then(|secrets| Access::new(policy, hosts, secrets, report(resident))))
        .map_err(Error::invalid)
}

pub(super) fn report(resident: Arc<Resident>) -> Box<dyn Fn(Attempt) + Send + Sync> {
    Box::new(move |attempt| publish(&resident, attempt))
}

fn publish(session: &Resident, attempt: Attempt) {
    let running = session.running_cell(attempt.language);
    let kind = EventKind::Network {
        cell_id: running.map(|record| record.cell_id.clone()),
        host: attempt.host,
        port: attempt.port,
        allowed: attempt.allowed,
    };
    let services = &session.services;
    if let Some(log) = &services.egress_log
        && let Err(error) = log.append(&Event::now(&session.name, kind.clone()))
    {
        tracing::warn!("egress.log cannot be written: {error}");
    }
    services.event_bus.emit(&session.name, |_| kind.clone());
}
