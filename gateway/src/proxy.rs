//! The HTTP proxy on a kernel's port.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cellkeep_kernel::{GatewayUser, Language};
use http::header::{PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, copy_buf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::access::{Access, CONNECTIONS, Failure, Route};
use crate::exchange::{self, Body, Transport, streamed, whole_body};
use crate::hosts::Target;
use crate::packages::Relay;

pub const USER: &str = "cellkeep";
const BUFFER_BYTES: usize = 256 * 1024;
/// The first byte of every TLS connection.
const HANDSHAKE: u8 = 22;
/// `accept` fails over and over while the manager is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Proxy {
    pub access: Arc<Access>,
    pub relay: Option<Arc<Relay>>,
    pub language: Language,
    pub kernel: Arc<dyn GatewayUser>,
}

/// Where a `CONNECT` leads.
enum Tunnel {
    /// Its bytes pass unread.
    Closed(TcpStream),
    /// The host has a secret, so the gateway answers in its name and passes each request on.
    Opened(Route),
}

impl Proxy {
    /// Dropping this future ends every connection.
    pub async fn serve(self: Arc<Self>, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, mut connections) = (TcpListener::from_std(listener)?, JoinSet::new());
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(self.clone().converse(stream)),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn converse(self: Arc<Self>, mut stream: TcpStream) -> io::Result<()> {
        let Ok(_place) = self.access.connections.try_acquire() else {
            let why = format!("a session may have {CONNECTIONS} connections. Close some");
            let answer = format!("HTTP/1.1 503 {why}\r\nContent-Length: 0\r\n\r\n");
            self.kernel.remark(why);
            return stream.write_all(answer.as_bytes()).await;
        };
        stream.set_nodelay(true)?;
        let (tunnels, mut asked_for) = mpsc::channel(1);
        let answer = |request| {
            let (proxy, tunnels) = (self.clone(), tunnels.clone());
            async move {
                let answer = proxy.answer(request, tunnels).await;
                Ok::<_, Infallible>(answer.unwrap_or_else(|failure| proxy.explain(failure)))
            }
        };
        let served = server().serve_connection(TokioIo::new(stream), service_fn(answer));
        served.with_upgrades().await.map_err(io::Error::other)?;
        let Ok((upgrade, tunnel)) = asked_for.try_recv() else {
            return Ok(());
        };
        let cell = TokioIo::new(upgrade.await.map_err(io::Error::other)?);
        match tunnel {
            Tunnel::Closed(host) => relay(cell, host).await,
            Tunnel::Opened(route) => self.answer_as_host(cell, &route).await,
        }
    }

    async fn answer(
        &self,
        mut request: Request<Incoming>,
        tunnels: mpsc::Sender<(OnUpgrade, Tunnel)>,
    ) -> Result<Response<Body>, Failure> {
        if let Some(relay) = self.relay.as_ref().filter(|it| it.serves(request.uri())) {
            let (head, _) = request.into_parts();
            return relay.answer(&self.access, self.language, &head).await;
        }
        let password = BASE64_STANDARD.encode(format!("{USER}:{}", self.access.token));
        let given = request.headers().get(PROXY_AUTHORIZATION);
        if given.is_none_or(|given| *given != format!("Basic {password}")) {
            let why = "use the proxy as HTTP_PROXY names it, with its password";
            let mut challenge = refusal(StatusCode::PROXY_AUTHENTICATION_REQUIRED, why.into());
            let scheme = HeaderValue::from_static("Basic realm=\"cellkeep\"");
            challenge.headers_mut().insert(PROXY_AUTHENTICATE, scheme);
            return Ok(challenge);
        }
        let target = Target::of(request.uri()).map_err(Failure::Refused)?;
        let (own_server, transport) =
            (self.own_server(&target).await, Transport::of(request.uri()));
        if request.method() != Method::CONNECT {
            let mut request = request.map(streamed);
            let Some(server) = own_server else {
                let route = self.access.admit(self.language, target).await?;
                return exchange::send(&self.access, &route, transport, request).await;
            };
            exchange::address_to(&target, transport, &mut request);
            return exchange::over(&target, server, request).await;
        }
        let tunnel = match own_server {
            Some(server) => Tunnel::Closed(server),
            None => match self.access.admit(self.language, target).await? {
                route if self.access.secrets_for(&route.target).is_empty() => {
                    Tunnel::Closed(route.connect().await?)
                }
                route => Tunnel::Opened(route),
            },
        };
        let _ = tunnels.try_send((hyper::upgrade::on(&mut request), tunnel));
        Ok(Response::new(whole_body("")))
    }

    /// Where a loopback address is listed, requests to the cell's own servers come here too.
    async fn own_server(&self, target: &Target) -> Option<TcpStream> {
        let address = match target.address() {
            Some(IpAddr::V4(address)) if address.is_loopback() || address.is_unspecified() => {
                address
            }
            None if target.name() == "localhost" => Ipv4Addr::LOCALHOST,
            _ => return None,
        };
        if self.access.lists(target) {
            return None;
        }
        let socket = TcpSocket::from_std_stream(self.kernel.inner_socket().await?.into());
        socket.connect((address, target.port).into()).await.ok()
    }

    async fn answer_as_host(
        &self,
        cell: impl AsyncRead + AsyncWrite + Unpin,
        route: &Route,
    ) -> io::Result<()> {
        let mut cell = BufReader::new(cell);
        match (&self.access.authority, cell.fill_buf().await?.first()) {
            (Some(authority), Some(&HANDSHAKE)) => {
                let cell = authority.acceptor(&route.target)?.accept(cell).await?;
                self.pass_on(cell, route, Transport::Tls).await
            }
            _ => self.pass_on(cell, route, Transport::Plain).await,
        }
    }

    async fn pass_on(
        &self,
        cell: impl AsyncRead + AsyncWrite + Unpin,
        route: &Route,
        transport: Transport,
    ) -> io::Result<()> {
        let answer = |request: Request<Incoming>| async move {
            let sent = exchange::send(&self.access, route, transport, request.map(streamed)).await;
            Ok::<_, Infallible>(sent.unwrap_or_else(|failure| self.explain(failure)))
        };
        let served = server().serve_connection(TokioIo::new(cell), service_fn(answer));
        served.await.map_err(io::Error::other)
    }

    /// Many clients show only a proxy's status, so the cell's output gets the reason too.
    fn explain(&self, failure: Failure) -> Response<Body> {
        let status = match failure {
            Failure::Refused(_) => StatusCode::FORBIDDEN,
            Failure::Failed(_) => StatusCode::BAD_GATEWAY,
        };
        let why = failure.into_text();
        self.kernel.remark(why.clone());
        refusal(status, why)
    }
}

fn server() -> http1::Builder {
    let mut server = http1::Builder::new();
    server.max_buf_size(BUFFER_BYTES).title_case_headers(true);
    server
}

fn refusal(status: StatusCode, why: String) -> Response<Body> {
    let mut response = Response::new(whole_body(format!("cellkeep: {why}\n")));
    *response.status_mut() = status;
    if let Ok(reason) = ReasonPhrase::try_from(why) {
        response.extensions_mut().insert(reason);
    }
    response
}

/// It ends with either side, so that a host cannot hold a connection that the cell has left.
async fn relay(cell: impl AsyncRead + AsyncWrite, mut host: TcpStream) -> io::Result<()> {
    let ((from_cell, mut to_cell), (from_host, mut to_host)) =
        (tokio::io::split(cell), host.split());
    let mut from_cell = BufReader::with_capacity(BUFFER_BYTES, from_cell);
    let mut from_host = BufReader::with_capacity(BUFFER_BYTES, from_host);
    tokio::select! {
        copied = copy_buf(&mut from_cell, &mut to_host) => copied.map(drop),
        copied = copy_buf(&mut from_host, &mut to_cell) => copied.map(drop),
    }
}
