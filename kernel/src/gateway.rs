//! A kernel's way to the hosts that its session may reach.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

/// The body of a response. An error is a sentence for the cell.
pub type Body = BoxStream<'static, Result<Bytes, String>>;

pub trait Gateway: Send + Sync + std::fmt::Debug {
    /// For a kernel inside the manager: one hop, with no redirect followed and nothing decoded.
    ///
    /// Any executor may poll it and the body, and dropping either cancels the request.
    fn fetch(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<Body>, String>>;

    /// The variables that hold secrets' stand-ins. They replace any inherited ones of their names.
    fn stand_ins(&self) -> Vec<(String, String)>;

    /// Whether a kernel that is a process has any use for [`serve`](Self::serve).
    fn needs_port(&self) -> bool;

    /// The variables that point such a kernel's programs at this loopback port. It blocks.
    fn environment(&self, port: u16) -> Result<Vec<(String, String)>, String>;

    /// Answers on the port until the result is dropped.
    fn serve(&self, listener: TcpListener, kernel: Arc<dyn GatewayUser>) -> Box<dyn Send>;
}

/// What a gateway needs of the kernel whose port it serves.
pub trait GatewayUser: Send + Sync {
    /// Puts a line in the running cell's output. A repeat within one cell is dropped.
    fn remark(&self, text: String);

    /// A new IPv4 TCP socket in the kernel's own network, if it has one.
    fn inner_socket(&self) -> BoxFuture<'static, Option<OwnedFd>>;
}
