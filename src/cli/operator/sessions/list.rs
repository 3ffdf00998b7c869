//! Every manager's sessions, as rows for `sessions` and `top`.

use std::time::Duration;

use cellkeep::SessionInfo;
use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::cli::operator::table::duration;
use crate::console::Failure;
use crate::console::terminal::safe_line;
use crate::daemon::client::Client;
use crate::daemon::connection::CallError;

const PATIENCE: Duration = Duration::from_secs(5);
const MIB: f64 = 1024.0 * 1024.0;
/// The name comes last and whole, since `sweep` and `close` need all of it.
pub const HEADINGS: [&str; 8] = [
    "CPU", "MEMORY", "PROCS", "CELLS", "IDLE", "KERNELS", "MANAGER", "SESSION",
];
pub const CPU: usize = 0;
pub const SESSION: usize = 7;

pub type Row = [String; HEADINGS.len()];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListedSession {
    #[serde(flatten)]
    pub info: SessionInfo,
    /// The process of its private manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager_pid: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sessions {
    pub sessions: Vec<ListedSession>,
    /// Why some managers' sessions are missing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unreachable: Vec<String>,
}

pub async fn of_all(clients: Vec<Client>, only: Option<&str>) -> Sessions {
    let mut whole = Sessions::default();
    for part in join_all(clients.into_iter().map(|client| of_one(client, only))).await {
        whole.sessions.extend(part.sessions);
        whole.unreachable.extend(part.unreachable);
    }
    whole
}

pub async fn of_one(mut client: Client, only: Option<&str>) -> Sessions {
    let mut part = Sessions::default();
    let params = json!({ "usage": true });
    match client.ask_within(PATIENCE, "session.list", params).await {
        Ok(answer) => part = answer,
        Err(CallError::Absent | CallError::Lost) => {}
        Err(error) => part.unreachable.push(Failure::from(error).message),
    }
    part.sessions.retain_mut(|listed| {
        listed.manager_pid = client.address.private_pid;
        only.is_none_or(|name| name == listed.info.session)
    });
    part
}

impl ListedSession {
    pub fn row(&self) -> Row {
        let Self { info, manager_pid } = self;
        let kernels = info.kernels.iter().flatten();
        let kernels: Vec<_> = kernels.map(|it| it.language.to_string()).collect();
        [
            info.usage.map(|usage| duration(usage.cpu_ms)),
            info.usage
                .map(|usage| format!("{:.1}M", usage.memory_bytes as f64 / MIB)),
            info.usage.map(|usage| usage.processes.to_string()),
            Some(info.live_cells.to_string()),
            info.idle_ms.filter(|_| info.live_cells == 0).map(duration),
            (!kernels.is_empty()).then(|| kernels.join(",")),
            Some(manager_pid.map_or_else(|| "daemon".to_owned(), |pid| pid.to_string())),
            Some(safe_line(&info.session)),
        ]
        .map(|field| field.unwrap_or_else(|| "-".to_owned()))
    }
}

impl Sessions {
    pub fn text(&self) -> String {
        lines(self.sessions.iter().map(ListedSession::row)).join("\n") + "\n"
    }
}

/// The headings and the rows, aligned. All but the last column are ASCII.
pub fn lines(rows: impl Iterator<Item = Row>) -> Vec<String> {
    let rows: Vec<_> = [HEADINGS.map(String::from)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; SESSION] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).fold(0, usize::max));
    let line = |row: &Row| {
        let padded = (row.iter().zip(widths)).map(|(field, width)| format!("{field:width$}  "));
        padded.collect::<String>() + &row[SESSION]
    };
    rows.iter().map(line).collect()
}
