//! Stands in for the gateway, which stays on the host with the secrets and the list of hosts.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use cellkeep_kernel::{Body, BoxFuture, Gateway, GatewayUser};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::link::Outbox;
use crate::messages::FromAgent;
use crate::tunnels::Tunnels;

const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// What the gateways of all the machine's kernels share.
pub struct Ports {
    pub tunnels: Tunnels,
    outbox: Outbox,
    last_connection: AtomicU64,
    /// By kernel.
    users: Mutex<HashMap<u64, Weak<dyn GatewayUser>>>,
}

impl Ports {
    pub fn new(outbox: Outbox) -> Self {
        let send =
            |outbox: &Outbox, connection, flow| outbox.send(&FromAgent::Flow { connection, flow });
        Self {
            tunnels: Tunnels::new(outbox.clone(), send),
            outbox,
            last_connection: AtomicU64::new(0),
            users: Mutex::default(),
        }
    }

    pub fn remark(&self, kernel: u64, text: String) {
        if let Some(user) = self.users.lock().get(&kernel).and_then(Weak::upgrade) {
            user.remark(text);
        }
    }

    async fn accept(
        self: Arc<Self>,
        kernel: u64,
        listener: std::net::TcpListener,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        loop {
            self.outbox.room().await;
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let connection = self.last_connection.fetch_add(1, Relaxed);
            self.outbox.send(&FromAgent::Connect { kernel, connection });
            self.tunnels.open(connection, async { Ok(stream) });
        }
    }
}

pub struct FarGateway {
    pub ports: Arc<Ports>,
    pub kernel: u64,
    /// The host made these for the port that a kernel with a network of its own always has.
    pub environment: Vec<(String, String)>,
}

impl Gateway for FarGateway {
    fn fetch(
        &self,
        _: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<Body>, String>> {
        Box::pin(async { Err("a machine's kernels use the gateway's port".into()) })
    }

    /// They are among the variables of the port.
    fn stand_ins(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    fn needs_port(&self) -> bool {
        true
    }

    fn environment(&self, _: u16) -> Result<Vec<(String, String)>, String> {
        Ok(self.environment.clone())
    }

    fn serve(&self, listener: std::net::TcpListener, user: Arc<dyn GatewayUser>) -> Box<dyn Send> {
        let mut users = self.ports.users.lock();
        users.retain(|_, user| user.strong_count() > 0);
        users.insert(self.kernel, Arc::downgrade(&user));
        let accepting = tokio::spawn(self.ports.clone().accept(self.kernel, listener));
        Box::new((user, AbortOnDropHandle::new(accepting)))
    }
}

impl std::fmt::Debug for FarGateway {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("FarGateway")
    }
}
