//! The server inside the daemon, for one `cellkeep mcp --session`.
//!
//! The caller sends its [`Terms`] as one line, the daemon answers with an empty line, and all that
//! follows is MCP.

use cellkeep_manager::limits::REQUEST_BYTES;
use futures::future::BoxFuture;
use rmcp::ServiceExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::eval::{Eval, Terms};
use super::server::Server;
use super::{LAST_CALLS, LAST_REPLIES};
use crate::daemon::visit::Visit;
use crate::mcp_transport;

pub fn serve_in_daemon(visit: Visit) -> BoxFuture<'static, ()> {
    Box::pin(async {
        let _ = serve(visit).await;
    })
}

async fn serve(visit: Visit) -> Option<()> {
    let (input, mut output) = visit.stream.into_split();
    let (mut input, mut line) = (BufReader::new(input), Vec::new());
    let mut bounded = (&mut input).take(REQUEST_BYTES as u64);
    let reading = bounded.read_until(b'\n', &mut line);
    visit.stop.run_until_cancelled(reading).await?.ok()?;
    let terms: Terms = serde_json::from_slice(line.get(1..)?).ok()?;
    output.write_all(b"\n").await.ok()?;

    let (transport, leaving) = mcp_transport::lines(Box::new(input), Box::new(output));
    let given = terms.opening.clone();
    let eval = Eval::new(&visit.manager, visit.upstreams, terms, leaving.clone());
    // This cancels the calls that are left, which detaches their cells.
    let calls = CancellationToken::new();
    let _cancel = calls.clone().drop_guard();
    let serving = async {
        let service = Server::new(eval, given).serve_with_ct(transport, calls);
        service.await.ok()?.waiting().await.ok()
    };
    tokio::select! {
        _ = serving => {}
        () = async { leaving.cancelled().await; sleep(LAST_CALLS).await } => {}
        () = async {
            visit.stop.cancelled().await;
            leaving.cancel();
            visit.manager.shutdown().await;
            sleep(LAST_REPLIES).await;
        } => {}
    }
    Some(())
}
