//! The sockets by which operators reach private managers: `STATE/managers/PID-TIME.sock`.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cellkeep::Manager;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::socket::{self, Listener};
use crate::config::Config;
use crate::console::Failure;
use crate::protocol;

const FOLDER: &str = "managers";

/// Lets `ps`, `top`, `peek` and `stop` reach a private manager. The socket that a killed process
/// leaves is removed by the next manager or operator that finds it.
pub struct OperatorSocket {
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl OperatorSocket {
    /// A manager works without its socket, so a failure is only logged.
    pub fn open(manager: &Manager, config: &Config) -> Self {
        let stop = CancellationToken::new();
        let (manager, stopped, bound) = (manager.clone(), stop.clone(), bind(config));
        let task = tokio::spawn(async move {
            match bound {
                Ok((listener, state_dir)) => {
                    let mut connections = JoinSet::new();
                    let serve = |it| protocol::serve_socket(manager.clone(), it, stopped.clone());
                    tokio::join!(
                        listener.serve(serve, &stopped, &mut connections),
                        sweep(&state_dir)
                    );
                    drop(listener);
                    connections.join_all().await;
                }
                Err(failure) => {
                    tracing::warn!("operators cannot reach this manager: {}", failure.message);
                }
            }
        });
        Self {
            stop,
            task: AbortOnDropHandle::new(task),
        }
    }

    /// Call it after the manager's shutdown. It removes the socket, and gives operators who are
    /// connected a second to read their last answers.
    pub async fn close(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

fn bind(config: &Config) -> Result<(Listener, PathBuf), Failure> {
    let state_dir = config.builder().state_dir()?;
    let folder = state_dir.join(FOLDER);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)?;
    // Containers that share a state folder may use the same process id.
    let time = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .subsec_nanos();
    let name = format!("{}-{time:x}.sock", std::process::id());
    Ok((Listener::bind(folder.join(name))?, state_dir))
}

/// The sockets of the private managers, each with its process id. Dead ones may be among them.
pub fn all(state_dir: &Path) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(state_dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    let sockets = entries.filter_map(|entry| {
        let name = entry.file_name();
        let (pid, _) = name.to_str()?.strip_suffix(".sock")?.split_once('-')?;
        Some((pid.parse().ok()?, entry.path()))
    });
    sockets.collect()
}

/// Removes the sockets of dead managers. A refusal alone proves nothing: a live socket refuses
/// callers between its `bind` and its `listen`.
pub async fn sweep(state_dir: &Path) {
    for (pid, path) in all(state_dir) {
        let process = pid.try_into().ok().and_then(Pid::from_raw);
        if process.is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH))
            && matches!(socket::connect(&path).await, Ok(None))
        {
            let _ = fs::remove_file(path);
        }
    }
}
