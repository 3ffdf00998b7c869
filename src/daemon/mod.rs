//! The daemon, the sockets by which operators reach it and the private managers, and their client.

pub mod client;
pub mod connection;
pub mod entry;
mod folder;
mod last_start;
pub mod launch;
mod log;
pub mod operator_socket;
pub mod socket;
pub mod visit;

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use cellkeep::{ErrorKind, Manager};
pub use folder::StateFolder;
pub use last_start::LastStart;
pub use operator_socket::OperatorSocket;
use socket::Listener;
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::console::Failure;
use crate::upstream::{Approver, Upstreams};

/// How long a daemon that is starting or ending may hold the store without listening.
const STORE_PATIENCE: Duration = Duration::from_secs(30);
const STORE_RETRY: Duration = Duration::from_millis(20);
const UPKEEP: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Foreground,
    /// Started by [`launch`].
    Background,
}

/// Serves until `stop` is cancelled, by a signal or by a caller.
pub async fn serve(
    config: &Config,
    place: Place,
    approver: Approver,
    visited: visit::Serve,
    stop: CancellationToken,
) -> Result<(), Failure> {
    let folder = StateFolder::of(config)?;
    let warning = folder.secure()?;
    // This comes before the store is read, which may hold many displays.
    cellkeep_kernel::keep_displays_as_text();
    let Some(taken) = stop.run_until_cancelled(take_store(config, &folder)).await else {
        return Ok(());
    };
    let manager = taken?.ok_or_else(|| {
        Failure::new(format!(
            "A daemon already listens on {:?}. Use it, or end it with `cellkeep shutdown`.",
            folder.socket()
        ))
    })?;
    let served = async {
        let upstreams = Upstreams::start(config, &manager, approver)?;
        let unrecorded = LastStart::record(config, &folder).err().map(|error| {
            format!("Cannot record this start, which auto_start and doctor rely on: {error}.")
        });
        let listener = listen(&folder)?;
        if place == Place::Background {
            log::write_to(&folder.log())?;
        }
        let (version, pid) = (env!("CARGO_PKG_VERSION"), std::process::id());
        log::note(&format!(
            "cellkeep {version}, process {pid}, listens on {:?}",
            folder.socket()
        ));
        for warning in warning.into_iter().chain(unrecorded).chain(folder.losses()) {
            tracing::warn!("{warning}");
        }
        let serve = visit::dispatcher(&manager, &upstreams, &stop, visited);
        let connections = accept(listener, serve, &folder, place, &stop).await;
        manager.shutdown().await;
        tokio::join!(connections.join_all(), upstreams.close());
        log::note(&format!("process {pid} has shut down"));
        Ok(manager.check_synced().and(manager.check_written())?)
    };
    let served = served.await;
    manager.shutdown().await;
    served
}

/// A manager that holds the store, or `None` if a daemon listens. The store's lock decides races.
pub async fn take_store(config: &Config, folder: &StateFolder) -> Result<Option<Manager>, Failure> {
    let deadline = Instant::now() + STORE_PATIENCE;
    while !launch::is_listening(folder).await? {
        match config.builder().durable().start() {
            Err(error) if error.kind == ErrorKind::Busy && Instant::now() < deadline => {
                sleep(STORE_RETRY).await;
            }
            started => return Ok(Some(started?)),
        }
    }
    Ok(None)
}

/// Only the store's holder comes here, so a socket that is in the way is a dead one.
fn listen(folder: &StateFolder) -> Result<Listener, Failure> {
    let path = folder.socket();
    match path.symlink_metadata() {
        Ok(found) if found.file_type().is_socket() => fs::remove_file(&path)?,
        Ok(_) => {
            return Err(Failure::new(format!(
                "{path:?} is not a socket. Move it away."
            )));
        }
        Err(_) => {}
    }
    Listener::bind(path.clone())
        .map_err(|error| Failure::new(format!("Cannot listen on {path:?}: {error}.")))
}

/// Takes connections until `stop`, and returns those still open. A daemon that nobody can reach
/// could not be told to stop a cell, so it puts a removed socket back, and ends with its store.
async fn accept<F: Future<Output = ()> + Send + 'static>(
    mut listener: Listener,
    serve: impl Fn(UnixStream) -> F,
    folder: &StateFolder,
    place: Place,
    stop: &CancellationToken,
) -> JoinSet<()> {
    let mut connections = JoinSet::new();
    while !stop.is_cancelled() {
        let _ = tokio::time::timeout(UPKEEP, listener.serve(&serve, stop, &mut connections)).await;
        if !listener.is_reachable() {
            match Listener::bind(folder.socket()) {
                Ok(new) if folder.store().exists() => listener = new,
                _ => {
                    tracing::error!("shutting down: the state folder was removed or taken over");
                    stop.cancel();
                }
            }
        } else if place == Place::Background {
            let _ = log::write_to(&folder.log());
        }
    }
    connections
}
