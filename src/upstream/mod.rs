//! Other MCP servers as host tools: `[mcp.NAME]` in the config file gives cells `tool.NAME.TOOL(...)`.

mod approval;
mod calls;
mod client;
mod command;
mod process;
pub mod questions;
mod results;
mod secrets;
mod server;
mod spec;
mod terminal;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use approval::{Approver, Attendance, is_refusal};
use cellkeep::{Manager, Tool};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::questions::Questions;
use crate::config::{Config, warn_of_unset};
use crate::console::Failure;

/// How long a cell that asks for the tools' schemas waits for servers that are still starting.
const LISTING_PATIENCE: Duration = Duration::from_secs(20);

/// The configured servers. Clones share them.
#[derive(Clone)]
pub struct Upstreams {
    shared: Arc<Shared>,
    servers: Vec<Arc<server::Server>>,
    keepers: TaskTracker,
}

/// What all the servers use.
struct Shared {
    manager: Manager,
    deciders: Arc<approval::Deciders>,
    grounds: command::Grounds,
    tools: Mutex<BTreeMap<String, Vec<Tool>>>,
    closing: CancellationToken,
}

impl Upstreams {
    /// Starts the servers in the background and gives `manager` their tools. It fails only on a bad
    /// table: a server that does not start fails just the calls to it.
    pub fn start(config: &Config, manager: &Manager, approver: Approver) -> Result<Self, Failure> {
        // Every command that runs cells in its own process comes through here once.
        warn_of_unset("env", config.settings.env.as_deref().unwrap_or_default());
        let specs = spec::read_all(config)?;
        let deciders = Arc::new(approval::Deciders::new(approver));
        manager.set_install_approver(deciders.clone());
        let shared = Arc::new(Shared {
            manager: manager.clone(),
            deciders,
            grounds: command::Grounds::new(config)?,
            tools: Mutex::default(),
            closing: CancellationToken::new(),
        });
        let keepers = TaskTracker::new();
        let servers = specs
            .into_iter()
            .map(|spec| server::Server::start(spec, &shared, &keepers))
            .collect();
        keepers.close();
        Ok(Self {
            shared,
            servers,
            keepers,
        })
    }

    /// Puts the session's questions to an MCP client's user, for as long as the result is held.
    pub fn attend(&self, session: &str, questions: Arc<Questions>, is_auto: bool) -> Attendance {
        self.shared.deciders.attend(session, questions, is_auto)
    }

    /// `tool_schema()` cannot wait as a call does, so code that names it waits before it runs.
    pub async fn ready_for(&self, code: &str) {
        if code.contains("tool_schema") {
            let is_named = |server: &&Arc<server::Server>| {
                ['"', '\'']
                    .iter()
                    .any(|quote| code.contains(&format!("tool_schema({quote}{}", server.name())))
            };
            let wants_all = !self.servers.iter().any(|server| is_named(&server));
            let wanted = self
                .servers
                .iter()
                .filter(|server| wants_all || is_named(server));
            let started = futures::future::join_all(wanted.map(|server| server.started()));
            let _ = tokio::time::timeout(LISTING_PATIENCE, started).await;
        }
    }

    /// Whether a question stands on the terminal.
    pub fn is_asking(&self) -> bool {
        self.shared.deciders.is_asking()
    }

    /// Ends the servers and all that they started, within about a second.
    pub async fn close(&self) {
        self.shared.closing.cancel();
        self.keepers.wait().await;
    }

    pub fn names(&self) -> Vec<&str> {
        self.servers.iter().map(|server| server.name()).collect()
    }
}

impl Shared {
    fn publish(&self, server: &str, tools: Vec<Tool>) {
        let mut all = self.tools.lock();
        all.insert(server.to_owned(), tools);
        if let Err(error) = self
            .manager
            .set_shared_tools(all.values().flatten().cloned().collect())
        {
            tracing::warn!("cannot offer the tools of the MCP server {server}: {error}");
        }
    }
}
