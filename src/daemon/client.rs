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

use super::connection::{CallError, Connection};
use crate::config::Config;
use crate::console::Failure;
use crate::daemon::{self, StateFolder, socket};
use crate::protocol;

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

pub struct Client {
    pub address: Address,
    connection: Option<Connection>,
    /// How to open the store when no daemon runs.
    store: Option<Rc<Config>>,
}

impl Client {
    pub fn of_daemon(folder: &StateFolder) -> Self {
        Self::at(Address {
            socket: folder.socket(),
            private_pid: None,
        })
    }

    pub fn at(address: Address) -> Self {
        Self {
            address,
            connection: None,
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
        self.connection.is_some()
    }

    pub fn disconnect(&mut self) {
        self.connection = None;
    }

    pub async fn connection(&mut self) -> Result<&mut Connection, CallError> {
        if self.connection.is_none() {
            let stream = socket::connect(&self.address.socket)
                .await
                .map_err(|error| {
                    Failure::new(format!("{} cannot be reached: {error}.", self.address))
                })?;
            self.connection = stream.map(Connection::new);
        }
        self.connection.as_mut().ok_or(CallError::Absent)
    }

    /// Like [`call`](Self::call), for what is answered at once.
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
    ) -> Result<T, CallError> {
        self.ask_within(PATIENCE, method, params).await
    }

    /// Like [`ask`](Self::ask), for a request that tells the manager to wait for `seconds`.
    pub async fn wait<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: Value,
        seconds: Option<f64>,
    ) -> Result<T, CallError> {
        let patience = seconds.map_or(Duration::MAX, |it| Duration::from_secs_f64(it) + PATIENCE);
        self.ask_within(patience, method, params).await
    }

    pub async fn ask_within<T: DeserializeOwned>(
        &mut self,
        patience: Duration,
        method: &str,
        params: Value,
    ) -> Result<T, CallError> {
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
    ) -> Result<T, CallError> {
        for _ in 0..RECONNECTIONS {
            let outcome = match self.connection().await {
                Ok(connection) => connection.call(method, &params).await,
                Err(CallError::Absent) => self.call_store(method, params.clone()).await,
                Err(error) => Err(error),
            };
            match outcome {
                Err(CallError::Lost) => self.disconnect(),
                outcome => return outcome,
            }
        }
        Err(CallError::Lost)
    }

    /// Is the store's manager for one request, so that looking leaves no daemon behind.
    async fn call_store<T: DeserializeOwned>(
        &self,
        method: &str,
        mut params: Value,
    ) -> Result<T, CallError> {
        let mut config = Config::clone(self.store.as_ref().ok_or(CallError::Absent)?);
        let folder = StateFolder::of(&config)?;
        if !folder.store().exists() {
            return Err(CallError::Absent);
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
            .ok_or(CallError::Lost)?;
        tokio::spawn(protocol::serve_socket(
            manager.clone(),
            theirs,
            CancellationToken::new(),
        ));
        // Nothing new can come, and a daemon could not start meanwhile.
        params["wait"] = Value::Null;
        let outcome = Connection::new(ours).call(method, &params).await;
        manager.shutdown().await;
        manager.check_written().map_err(Failure::from)?;
        outcome
    }
}
