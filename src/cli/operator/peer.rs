//! A manager as an operator's command reaches it.

use std::fmt;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use cellkeep::Settings;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::link::{Link, Trouble};
use crate::cli::Failure;
use crate::cli::config::Config;
use crate::cli::daemon::{self, StateFolder, socket};
use crate::rpc;

/// For an answer that needs no waiting.
const PATIENCE: Duration = Duration::from_secs(20);
const RECONNECTIONS: usize = 3;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub socket: PathBuf,
    /// `None` for the daemon.
    pub private_pid: Option<u32>,
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.private_pid {
            Some(pid) => write!(formatter, "The private manager with process id {pid}"),
            None => write!(formatter, "The daemon at {:?}", self.socket),
        }
    }
}

pub struct Peer {
    pub address: Address,
    link: Option<Link>,
    /// How to open the store when no daemon runs.
    store: Option<Rc<Config>>,
}

impl Peer {
    pub fn at(address: Address) -> Self {
        Self {
            address,
            link: None,
            store: None,
        }
    }

    /// With no daemon, its store answers: notices that a dead daemon owed are still owed.
    pub fn or_store(self, config: Rc<Config>) -> Self {
        Self {
            store: Some(config),
            ..self
        }
    }

    pub fn is_connected(&self) -> bool {
        self.link.is_some()
    }

    pub fn disconnect(&mut self) {
        self.link = None;
    }

    pub async fn link(&mut self) -> Result<&mut Link, Trouble> {
        if self.link.is_none() {
            let stream = socket::connect(&self.address.socket)
                .await
                .map_err(|error| {
                    Failure::new(format!("{} cannot be reached: {error}.", self.address))
                })?;
            self.link = stream.map(Link::new);
        }
        self.link.as_mut().ok_or(Trouble::Absent)
    }

    /// Like [`call`](Self::call), for what is answered at once.
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<T, Trouble> {
        self.ask_within(PATIENCE, method, params).await
    }

    /// Like [`ask`](Self::ask), for a request that tells the manager to wait for `seconds`.
    pub async fn wait<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
        seconds: Option<f64>,
    ) -> Result<T, Trouble> {
        let patience = seconds.map_or(Duration::MAX, |it| Duration::from_secs_f64(it) + PATIENCE);
        self.ask_within(patience, method, params).await
    }

    pub async fn ask_within<T: DeserializeOwned>(
        &mut self,
        patience: Duration,
        method: &str,
        params: Value,
    ) -> Result<T, Trouble> {
        timeout(patience, self.call(method, params))
            .await
            .unwrap_or_else(|_| {
                self.disconnect();
                let message = format!(
                    "{} does not answer; it may be stopped or hung.",
                    self.address
                );
                Err(Failure::new(message).into())
            })
    }

    /// Makes a request that is harmless to repeat. It outlasts the death of the daemon.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<T, Trouble> {
        for _ in 0..RECONNECTIONS {
            let outcome = match self.link().await {
                Ok(link) => link.call(method, &params).await,
                Err(Trouble::Absent) => self.call_store(method, params.clone()).await,
                Err(trouble) => Err(trouble),
            };
            match outcome {
                Err(Trouble::Lost) => self.disconnect(),
                outcome => return outcome,
            }
        }
        Err(Trouble::Lost)
    }

    /// Is the store's manager for one request, so that looking leaves no daemon behind.
    async fn call_store<T: DeserializeOwned>(
        &self,
        method: &str,
        mut params: Value,
    ) -> Result<T, Trouble> {
        let mut config = Config::clone(self.store.as_ref().ok_or(Trouble::Absent)?);
        let folder = StateFolder::of(&config)?;
        if !folder.store().exists() {
            return Err(Trouble::Absent);
        }
        // No cell will run, so the sessions' defaults need not be usable here.
        let given = std::mem::take(&mut config.settings);
        config.settings.state_dir = given.state_dir;
        config.settings.workspace = Some(Settings::PRIVATE_WORKSPACE.into());
        // The daemon may have had a higher cap, and a look must not prune.
        config.settings.spill_total_mb = Some(1 << 30);
        let (ours, theirs) = UnixStream::pair().map_err(Failure::from)?;
        let manager = daemon::take_store(&config, &folder)
            .await?
            .ok_or(Trouble::Lost)?;
        tokio::spawn(rpc::serve_socket(
            manager.clone(),
            theirs,
            CancellationToken::new(),
        ));
        // Nothing new can come, and a daemon could not start meanwhile.
        params["wait"] = Value::Null;
        let outcome = Link::new(ours).call(method, &params).await;
        manager.shutdown().await;
        manager.check_written().map_err(Failure::from)?;
        outcome
    }
}
