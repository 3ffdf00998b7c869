//! JSON-RPC, as docs/protocol.md describes it. Every manager answers it on a socket, whichever
//! front end started that manager.

mod budget;
mod connection;
mod files;
mod methods;
mod outbox;
mod tool_calls;
mod wire;

use std::time::Duration;

use cellkeep::Manager;
use cellkeep_kernel::keep_displays_as_text;
use connection::Connection;
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use crate::console::stdio::{Input, Output};

/// How long requests may still be answered after the last line, so that a pipeline gets results.
const LINGER: Duration = Duration::from_secs(1);

/// Serves a manager's only owner. The manager ends with the input, or when `stop` is cancelled.
pub async fn serve_private(
    manager: Manager,
    input: Input,
    output: Output,
    stop: CancellationToken,
) {
    keep_displays_as_text();
    let connection = Connection::new(manager.clone(), output, stop.clone());
    stop.run_until_cancelled(async {
        connection.read(input).await;
        connection.finish(LINGER).await;
    })
    .await;
    manager.shutdown().await;
    connection.finish(LINGER).await;
}

/// Serves one of a manager's many callers. The `shutdown` method cancels `stop`; once that is
/// cancelled, by anyone, this returns after the manager has shut down.
pub async fn serve_socket(manager: Manager, socket: UnixStream, stop: CancellationToken) {
    let (mut input, output) = socket.into_split();
    let connection = Connection::new(manager.clone(), Box::new(output), stop.clone());
    if stop
        .run_until_cancelled(connection.read(&mut input))
        .await
        .is_none()
    {
        manager.shutdown().await;
    }
    // A caller that only shut its writing side is still listening.
    let linger = async {
        if input
            .ready(Interest::WRITABLE)
            .await
            .is_ok_and(|ready| !ready.is_write_closed())
        {
            connection.finish(LINGER).await;
        }
    };
    let _ = tokio::time::timeout(LINGER, linger).await;
}
