//! All of this user's managers that share a state folder, and the cells in them.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use cellkeep::{Cell, ErrorKind};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::eval::folder_session;
use crate::config::{Config, SettingsArgs};
use crate::console::{Failure, Printer};
use crate::daemon::client::{Address, Client};
use crate::daemon::connection::CallError;
use crate::daemon::{StateFolder, operator_socket};

/// One manager that is stopped or hung holds up a look at the others for this long.
const LIST_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_LIST: usize = 64;

/// Which cells a command covers.
#[derive(clap::Args)]
pub struct Scope {
    /// Only this session; a cell may then be named by its own id too
    #[arg(short, long, value_name = "NAME")]
    pub session: Option<String>,
    #[command(flatten)]
    settings: SettingsArgs<false>,
}

impl Scope {
    pub fn managers(&self) -> Result<Managers, Failure> {
        Managers::new(self.settings.load()?, self.session.clone())
    }

    /// Asks the manager that has the session open, since another would open an empty one.
    pub async fn ask_open_session<T: DeserializeOwned>(
        &self,
        method: &str,
        mut params: Value,
    ) -> Result<T, Failure> {
        let session = self.session.clone().map_or_else(folder_session, Ok)?;
        for mut client in self.managers()?.running().await {
            let listed: Value = (client.ask("session.list", json!({})).await).unwrap_or_default();
            let mut open = listed["sessions"].as_array().into_iter().flatten();
            if open.any(|it| it["session"] == session) {
                params["session"] = session.into();
                return Ok(client.call(method, params).await?);
            }
        }
        Err(not_open(&session))
    }
}

#[derive(clap::Args)]
pub struct Scoped {
    #[command(flatten)]
    pub printer: Printer,
    #[command(flatten)]
    pub scope: Scope,
}

pub fn not_open(session: &str) -> Failure {
    Failure::new(format!(
        "No session {session:?} is open. `cellkeep sessions` shows those that are."
    ))
}

pub struct Managers {
    pub folder: StateFolder,
    config: Rc<Config>,
    session: Option<String>,
}

/// A cell in a list, and where it lives.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    #[serde(flatten)]
    pub cell: Cell,
    /// Of its private manager.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manager_pid: Option<u32>,
    #[serde(skip)]
    pub address: Address,
}

#[derive(Clone, Default, Serialize)]
pub struct Listing {
    pub cells: Vec<Listed>,
    /// Why some managers' cells are missing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<String>,
}

impl Listing {
    /// Live cells first, then the newest.
    pub fn merge(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.cells.extend(part.cells);
            whole.unreachable.extend(part.unreachable);
        }
        whole
            .cells
            .sort_by_key(|listed| (listed.cell.is_settled(), Reverse(listed.cell.started_at_ms)));
        whole
    }
}

impl Managers {
    pub fn new(config: Config, session: Option<String>) -> Result<Self, Failure> {
        Ok(Self {
            folder: StateFolder::of(&config)?,
            config: Rc::new(config),
            session,
        })
    }

    pub fn daemon(&self) -> Client {
        Client::of_daemon(&self.folder)
    }

    pub fn daemon_or_store(&self) -> Client {
        self.daemon().or_store(self.config.clone())
    }

    pub async fn private(&self) -> Vec<Client> {
        operator_socket::sweep(self.folder.path()).await;
        let mut sockets = operator_socket::all(self.folder.path());
        sockets.sort();
        let client = |(pid, socket)| {
            Client::at(Address {
                socket,
                private_pid: Some(pid),
            })
        };
        sockets.into_iter().map(client).collect()
    }

    pub async fn running(&self) -> Vec<Client> {
        [self.daemon()]
            .into_iter()
            .chain(self.private().await)
            .collect()
    }

    /// `params`, for the session if one was given and else for all.
    pub fn scoped(&self, mut params: Value) -> Value {
        params["session"] = json!(self.session);
        params["all"] = self.session.is_none().into();
        params
    }

    /// Every live cell, and up to `settled` others from each manager.
    pub async fn list(&self, settled: usize) -> Listing {
        let mut clients = self.running().await;
        if settled > 0 {
            clients[0] = self.daemon_or_store();
        }
        Listing::merge(
            join_all(
                clients
                    .into_iter()
                    .map(|client| self.list_one(client, settled)),
            )
            .await,
        )
    }

    pub async fn list_one(&self, mut client: Client, settled: usize) -> Listing {
        #[derive(Deserialize)]
        struct Answer {
            cells: Vec<Cell>,
        }
        // Live cells come first, so a list that reaches a settled one has them all.
        let mut limit = FIRST_LIST.max(settled);
        let mut cells = loop {
            let params = self.scoped(json!({ "usage": true, "limit": limit }));
            match client.ask_within(LIST_PATIENCE, "list", params).await {
                Ok(Answer { cells }) if cells.get(limit - 1).is_none_or(Cell::is_settled) => {
                    break cells;
                }
                Ok(_) => limit *= 8,
                Err(CallError::Absent | CallError::Lost) => return Listing::default(),
                Err(error) => {
                    let unreachable = vec![Failure::from(error).message];
                    return Listing {
                        unreachable,
                        ..Listing::default()
                    };
                }
            }
        };
        cells.truncate(
            cells
                .partition_point(|cell| !cell.is_settled())
                .saturating_add(settled),
        );
        let address = client.address;
        let listed = |cell| Listed {
            cell,
            manager_pid: address.private_pid,
            address: address.clone(),
        };
        Listing {
            cells: cells.into_iter().map(listed).collect(),
            unreachable: Vec::new(),
        }
    }

    /// The cell with this id, and its manager. A run id is found without waiting for the others.
    pub async fn find(&self, id: &str) -> Result<(Client, Cell), Failure> {
        let look = async |mut client: Client| {
            let params = json!({ "session": self.session, "cellId": id });
            (client.ask::<Cell>("peek", params).await, client)
        };
        let mut looks: FuturesUnordered<_> = self.running().await.into_iter().map(&look).collect();
        let mut store = Some(self.daemon_or_store());
        let (mut found, mut errors) = (Vec::new(), Vec::new());
        loop {
            let (outcome, client) = match looks.next().await {
                Some(seen) => seen,
                None if found.is_empty()
                    && let Some(store) = store.take() =>
                {
                    look(store).await
                }
                None => break,
            };
            let is_daemon = client.address.private_pid.is_none();
            if is_daemon && !matches!(outcome, Err(CallError::Absent)) {
                store = None;
            }
            let client = if is_daemon {
                client.or_store(self.config.clone())
            } else {
                client
            };
            match outcome {
                Ok(cell) if cell.run_id == id => return Ok((client, cell)),
                Ok(cell) => found.push((client, cell)),
                Err(CallError::Absent | CallError::Lost) => {}
                Err(error) if error.is_refusal(ErrorKind::UnknownCell) => {}
                Err(error) if error.is_refusal(ErrorKind::UnknownSession) => {}
                Err(error) => errors.push(Failure::from(error).message),
            }
        }
        if found.len() > 1 {
            let run_ids: Vec<_> = found.iter().map(|(_, cell)| cell.run_id.as_str()).collect();
            return Err(Failure::usage(format!(
                "Several managers have a cell {id:?}. Give one of the run ids {}.",
                run_ids.join(", ")
            )));
        }
        found.pop().ok_or_else(|| {
            errors.insert(
                0,
                format!("No cell {id:?} was found. `cellkeep ps --all` shows the run ids."),
            );
            let kind = match errors.len() {
                1 => ErrorKind::UnknownCell,
                _ => ErrorKind::Unavailable,
            };
            Failure::new(errors.join("\n")).of_kind(kind)
        })
    }
}
