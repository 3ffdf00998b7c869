//! Judges where a session's cells may connect, and connects there.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cellkeep_kernel::{Language, Policy};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::hosts::{HostRule, Target, is_public};
use crate::secrets::Secret;
use crate::tls::{Authority, random_token};

/// Those that one session's processes may have open to the gateway.
pub const CONNECTIONS: usize = 256;
/// For each of a host's addresses.
const CONNECT_PATIENCE: Duration = Duration::from_secs(10);

/// One connection that a cell asked for.
pub struct Attempt {
    pub language: Language,
    pub host: String,
    pub port: u16,
    pub allowed: bool,
}

/// Why a request got no answer from its host, as a sentence for the cell.
pub enum Failure {
    Refused(String),
    Failed(String),
}

impl Failure {
    pub fn of(target: &Target, error: impl std::fmt::Display) -> Self {
        Self::Failed(format!("the connection to {target} failed: {error}"))
    }

    pub fn into_text(self) -> String {
        let (Self::Refused(text) | Self::Failed(text)) = self;
        text
    }
}

/// What one session may reach.
pub struct Access {
    pub policy: Policy,
    /// Secrets' hosts included.
    pub hosts: Vec<HostRule>,
    pub secrets: Vec<Secret>,
    /// Only a session with secrets has one.
    pub authority: Option<Arc<Authority>>,
    /// The proxy's password, since other users can reach a port of the host's loopback.
    pub token: String,
    pub connections: Semaphore,
    pub report: Box<dyn Fn(Attempt) + Send + Sync>,
}

/// A target that has been allowed, and the only addresses at which it may be reached.
#[derive(Clone)]
pub struct Route {
    pub target: Target,
    addresses: Vec<SocketAddr>,
}

impl Access {
    pub fn new(
        policy: Policy,
        mut hosts: Vec<HostRule>,
        secrets: Vec<Secret>,
        report: Box<dyn Fn(Attempt) + Send + Sync>,
    ) -> Result<Self, String> {
        hosts.extend(secrets.iter().flat_map(|secret| secret.hosts.clone()));
        let authority = (!secrets.is_empty()).then(|| Authority::new().map(Arc::new));
        Ok(Self {
            policy,
            hosts,
            secrets,
            authority: (authority.transpose())
                .map_err(|error| format!("No certificate could be made: {error}."))?,
            token: random_token(),
            connections: Semaphore::new(CONNECTIONS),
            report,
        })
    }

    /// A copy of a kernel remembers its original's stand-ins, password and authority.
    pub fn for_copy(&self, policy: Policy, report: Box<dyn Fn(Attempt) + Send + Sync>) -> Self {
        Self {
            policy,
            hosts: self.hosts.clone(),
            secrets: self.secrets.clone(),
            authority: self.authority.clone(),
            token: self.token.clone(),
            connections: Semaphore::new(CONNECTIONS),
            report,
        }
    }

    /// Whether cells have the host's whole network anyway.
    pub fn is_open(&self) -> bool {
        self.policy.network || !self.policy.level.confines()
    }

    pub fn lists(&self, target: &Target) -> bool {
        self.is_open() || self.hosts.iter().any(|rule| rule.covers(target))
    }

    pub fn secrets_for(&self, target: &Target) -> Vec<&Secret> {
        let own = self.secrets.iter().filter(|secret| secret.is_for(target));
        own.collect()
    }

    /// Judges a connection, and reports it.
    pub async fn admit(&self, language: Language, target: Target) -> Result<Route, Failure> {
        let judged = self.addresses(&target).await;
        (self.report)(Attempt {
            language,
            host: target.name(),
            port: target.port,
            allowed: !matches!(judged, Err(Failure::Refused(_))),
        });
        judged.map(|addresses| Route { target, addresses })
    }

    /// A name that is not listed is never looked up, since DNS could carry data out.
    async fn addresses(&self, target: &Target) -> Result<Vec<SocketAddr>, Failure> {
        if !self.lists(target) {
            return Err(Failure::Refused(format!(
                "{target} is not a host that this session may reach. Ask the user to add it to \
                 `allowHosts`."
            )));
        }
        let found = lookup_host((target.name(), target.port)).await;
        let found = found.map_err(|error| Failure::of(target, error))?;
        let (allowed, inner): (Vec<_>, Vec<_>) =
            found.partition(|it| is_public(it.ip()) || self.lists(&target.at(it.ip())));
        match (allowed.is_empty(), inner.first()) {
            (true, Some(address)) => Err(Failure::Refused(format!(
                "{target} leads to the private address {address}, which counts only if it is \
                 itself listed. Ask the user to add it to `allowHosts`."
            ))),
            _ => Ok(allowed),
        }
    }
}

impl Route {
    pub async fn connect(&self) -> Result<TcpStream, Failure> {
        let mut last_error = io::Error::other("it has no address");
        for address in &self.addresses {
            match timeout(CONNECT_PATIENCE, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    let _ = stream.set_nodelay(true);
                    return Ok(stream);
                }
                Ok(Err(error)) => last_error = error,
                Err(elapsed) => last_error = elapsed.into(),
            }
        }
        Err(Failure::of(&self.target, last_error))
    }
}
