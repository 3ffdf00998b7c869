//! Callers of the daemon's socket that speak another protocol than JSON-RPC, as MCP servers do.

use cellkeep::Manager;
use futures::future::BoxFuture;
use rustix::net::{RecvFlags, recv};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use crate::protocol;
use crate::upstream::Upstreams;

/// A visitor's first byte. No JSON starts with it, so a daemon that takes no visitors says so.
pub const MARK: u8 = 0x16;

pub struct Visit {
    /// Its [`MARK`] is still to be read.
    pub stream: UnixStream,
    pub manager: Manager,
    pub upstreams: Upstreams,
    /// Cancelled when the daemon begins to shut down, which then waits for the visit to end.
    pub stop: CancellationToken,
}

pub type Serve = fn(Visit) -> BoxFuture<'static, ()>;

/// Serves each caller in the protocol that its first byte asks for.
pub(super) fn dispatcher(
    manager: &Manager,
    upstreams: &Upstreams,
    stop: &CancellationToken,
    visited: Serve,
) -> impl Fn(UnixStream) -> BoxFuture<'static, ()> {
    move |stream| {
        let visit = Visit {
            stream,
            manager: manager.clone(),
            upstreams: upstreams.clone(),
            stop: stop.clone(),
        };
        Box::pin(async move {
            let first = visit.stop.run_until_cancelled(first_byte(&visit.stream));
            match first.await {
                Some(MARK) => visited(visit).await,
                _ => protocol::serve_socket(visit.manager, visit.stream, visit.stop).await,
            }
        })
    }
}

/// It stays to be read. A stream that has ended gives 0.
async fn first_byte(stream: &UnixStream) -> u8 {
    let mut byte = [0];
    let peek = || Ok(recv(stream, &mut byte, RecvFlags::PEEK).map(drop)?);
    let _ = stream.async_io(Interest::READABLE, peek).await;
    byte[0]
}
