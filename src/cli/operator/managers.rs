//! All of this user's managers that share a state folder, and the cells in them.

use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use cellkeep::{Cell, ErrorKind};
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::link::Trouble;
use super::peer::{Address, Peer};
use crate::cli::Failure;
use crate::cli::config::{Config, SettingsArgs};
use crate::cli::daemon::{StateFolder, door};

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

    pub fn daemon(&self) -> Peer {
        Peer::at(Address {
            socket: self.folder.socket(),
            private_pid: None,
        })
    }

    pub fn daemon_or_store(&self) -> Peer {
        self.daemon().or_store(self.config.clone())
    }

    pub async fn private(&self) -> Vec<Peer> {
        door::sweep(self.folder.path()).await;
        let mut doors = door::all(self.folder.path());
        doors.sort();
        let peer = |(pid, socket)| {
            Peer::at(Address {
                socket,
                private_pid: Some(pid),
            })
        };
        doors.into_iter().map(peer).collect()
    }

    pub async fn running(&self) -> Vec<Peer> {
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
        let mut peers = self.running().await;
        if settled > 0 {
            peers[0] = self.daemon_or_store();
        }
        Listing::merge(join_all(peers.into_iter().map(|peer| self.list_one(peer, settled))).await)
    }

    pub async fn list_one(&self, mut peer: Peer, settled: usize) -> Listing {
        #[derive(Deserialize)]
        struct Answer {
            cells: Vec<Cell>,
        }
        // Live cells come first, so a list that reaches a settled one has them all.
        let mut limit = FIRST_LIST.max(settled);
        let mut cells = loop {
            let params = self.scoped(json!({ "usage": true, "limit": limit }));
            match peer.ask_within(LIST_PATIENCE, "list", params).await {
                Ok(Answer { cells }) if cells.get(limit - 1).is_none_or(Cell::is_settled) => {
                    break cells;
                }
                Ok(_) => limit *= 8,
                Err(Trouble::Absent | Trouble::Lost) => return Listing::default(),
                Err(trouble) => {
                    let unreachable = vec![Failure::from(trouble).message];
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
        let address = peer.address;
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
    pub async fn find(&self, id: &str) -> Result<(Peer, Cell), Failure> {
        let look = async |mut peer: Peer| {
            let params = json!({ "session": self.session, "cellId": id });
            (peer.ask::<Cell>("peek", params).await, peer)
        };
        let mut looks: FuturesUnordered<_> = self.running().await.into_iter().map(&look).collect();
        let mut store = Some(self.daemon_or_store());
        let (mut found, mut troubles) = (Vec::new(), Vec::new());
        loop {
            let (outcome, peer) = match looks.next().await {
                Some(seen) => seen,
                None if found.is_empty()
                    && let Some(store) = store.take() =>
                {
                    look(store).await
                }
                None => break,
            };
            let is_daemon = peer.address.private_pid.is_none();
            if is_daemon && !matches!(outcome, Err(Trouble::Absent)) {
                store = None;
            }
            let peer = if is_daemon {
                peer.or_store(self.config.clone())
            } else {
                peer
            };
            match outcome {
                Ok(cell) if cell.run_id == id => return Ok((peer, cell)),
                Ok(cell) => found.push((peer, cell)),
                Err(Trouble::Absent | Trouble::Lost) => {}
                Err(trouble) if trouble.is_refusal(ErrorKind::UnknownCell) => {}
                Err(trouble) if trouble.is_refusal(ErrorKind::UnknownSession) => {}
                Err(trouble) => troubles.push(Failure::from(trouble).message),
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
            troubles.insert(
                0,
                format!("No cell {id:?} was found. `cellkeep ps --all` shows the run ids."),
            );
            let kind = match troubles.len() {
                1 => ErrorKind::UnknownCell,
                _ => ErrorKind::Unavailable,
            };
            Failure::new(troubles.join("\n")).of_kind(kind)
        })
    }
}
