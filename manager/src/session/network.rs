//! Sets up a session's gateway, and turns its connections into events.

use std::sync::{Arc, OnceLock, Weak};

use cellkeep_gateway::{Access, Attempt, Secret};
use cellkeep_kernel::Policy;

use super::SessionCore;
use crate::events::{Event, EventKind};
use crate::settings::Resolved;
use crate::{Error, Result};

/// `session` is filled in once that exists.
pub(super) fn access(
    settings: &Resolved,
    policy: Policy,
    session: Arc<OnceLock<Weak<SessionCore>>>,
) -> Result<Access> {
    let secrets = (settings.secrets.iter())
        .map(|(name, hosts)| Secret::from_environment(name, hosts.clone()))
        .collect::<Result<_, _>>();
    let report = Box::new(move |attempt| {
        if let Some(session) = session.get().and_then(Weak::upgrade) {
            report(&session, attempt);
        }
    });
    let hosts = settings.allow_hosts.clone();
    (secrets.and_then(|secrets| Access::new(policy, hosts, secrets, report)))
        .map_err(Error::invalid)
}

fn report(session: &SessionCore, attempt: Attempt) {
    let running = session
        .cells
        .lock()
        .in_line(attempt.language)
        .next()
        .cloned();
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
