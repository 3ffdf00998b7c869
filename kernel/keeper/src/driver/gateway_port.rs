//! The loopback port on which a kernel's processes reach their session's gateway.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use cellkeep_kernel::{BoxFuture, Gateway, GatewayUser};
use cellkeep_sandbox::Plan;
use tokio::sync::{mpsc, oneshot};

use super::{Command, Driver};
use crate::wire::ToKeeper;

/// In a network of the kernel's own any port is free. This one lies above those that Linux hands out.
pub const INNER_PORT: u16 = 61080;
const REMARKS_IN_A_CELL: usize = 10;

pub struct GatewayPort {
    gateway: Arc<dyn Gateway>,
    /// `None` until the keeper has handed over a listener in the kernel's own network.
    serving: Option<Box<dyn Send>>,
    /// A copy that stays in the same network answers on it too, and so outlasts its original.
    listener: Option<Arc<TcpListener>>,
    user: Arc<User>,
    socket_replies: VecDeque<oneshot::Sender<OwnedFd>>,
}

struct User {
    commands: mpsc::WeakSender<Command>,
    has_own_network: bool,
}

impl GatewayPort {
    /// Adds the port, and the variables that lead to it, to the plan. It blocks.
    pub(super) fn open(
        gateway: Arc<dyn Gateway>,
        plan: &mut Plan,
        commands: mpsc::WeakSender<Command>,
    ) -> Result<Self, String> {
        let has_own_network = plan.outline().has_own_network();
        let (port, listener) = (!has_own_network).then(listen).transpose()?.unzip();
        let port = *plan.gateway_port.insert(port.unwrap_or(INNER_PORT));
        for (name, value) in gateway.environment(port)? {
            // A secret's real value may be among those that are replaced.
            plan.environment.retain(|(old, _)| *old != name);
            plan.environment.push((name, value));
        }
        let mut opened = Self {
            gateway,
            serving: None,
            listener: None,
            user: Arc::new(User {
                commands,
                has_own_network,
            }),
            socket_replies: VecDeque::new(),
        };
        listener.into_iter().for_each(|it| opened.serve(it));
        Ok(opened)
    }

    /// That of a sleeping copy, which answers nobody until it is [woken](Self::wake).
    pub(super) fn for_copy(&self, commands: mpsc::WeakSender<Command>) -> Self {
        Self {
            gateway: self.gateway.clone(),
            serving: None,
            listener: self.listener.clone(),
            user: Arc::new(User {
                commands,
                has_own_network: self.user.has_own_network,
            }),
            socket_replies: VecDeque::new(),
        }
    }

    /// Returns the port on which it now answers, unless the keeper is to bring a new one.
    pub(super) fn wake(
        &mut self,
        gateway: Arc<dyn Gateway>,
        plan: &Plan,
        is_apart: bool,
    ) -> Result<Option<u16>, String> {
        self.gateway = gateway;
        let (port, listener) = match self.listener.take() {
            _ if is_apart && self.user.has_own_network => return Ok(None),
            // Only the judge can lead a copy to another port than the one that it remembers.
            _ if is_apart && plan.only_port().is_some() => listen()?,
            shared => {
                let shared = shared.ok_or("its gateway has no port")?;
                with_port(shared.try_clone())?
            }
        };
        self.serve(listener);
        Ok(Some(port))
    }

    fn serve(&mut self, listener: TcpListener) {
        self.listener = listener.try_clone().ok().map(Arc::new);
        self.serving = Some(self.gateway.serve(listener, self.user.clone()));
    }
}

fn listen() -> Result<(u16, TcpListener), String> {
    with_port(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
}

fn with_port(listener: std::io::Result<TcpListener>) -> Result<(u16, TcpListener), String> {
    (listener.and_then(|it| Ok((it.local_addr()?.port(), it))))
        .map_err(|error| format!("its gateway cannot listen: {error}"))
}

impl Driver {
    pub(super) fn on_listener(&mut self) {
        if let (Some(listener), Some(port)) = (self.keeper.take_descriptor(), &mut self.gateway) {
            port.serve(listener.into());
        }
    }

    pub(super) fn ask_for_socket(&mut self, reply: oneshot::Sender<OwnedFd>) {
        if let Some(port) = &mut self.gateway {
            port.socket_replies.push_back(reply);
            self.keeper.send(&ToKeeper::Socket);
        }
    }

    pub(super) fn on_socket(&mut self, is_attached: bool) {
        let socket = is_attached.then(|| self.keeper.take_descriptor()).flatten();
        let reply = self
            .gateway
            .as_mut()
            .and_then(|it| it.socket_replies.pop_front());
        if let (Some(socket), Some(reply)) = (socket, reply) {
            let _ = reply.send(socket);
        }
    }

    pub(super) fn remark_once(&mut self, text: String) {
        if self.cell.remarks.len() < REMARKS_IN_A_CELL && !self.cell.remarks.contains(&text) {
            self.remark(&text);
            self.cell.remarks.push(text);
        }
    }
}

impl User {
    /// Half the queue stays free, so that no flood of requests can keep a stop out.
    fn tell(&self, command: Command) {
        let commands = self.commands.upgrade();
        if let Some(commands) = commands.filter(|it| it.capacity() > it.max_capacity() / 2) {
            let _ = commands.try_send(command);
        }
    }
}

impl GatewayUser for User {
    fn remark(&self, text: String) {
        self.tell(Command::Remark(text));
    }

    fn inner_socket(&self) -> BoxFuture<'static, Option<OwnedFd>> {
        let (reply, socket) = oneshot::channel();
        if self.has_own_network {
            self.tell(Command::Socket(reply));
        }
        Box::pin(async { socket.await.ok() })
    }
}
