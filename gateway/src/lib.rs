//! Internal to cellkeep, with no stable interface: a session's only way out of its sandbox.
//!
//! A kernel that is a process finds `proxy` on a loopback port, and JavaScript's `fetch` calls in
//! directly. Either way `access` judges the host, and `exchange` adds the `secrets`.
//! The same port serves `packages`, from the user's own indexes.

mod access;
mod exchange;
mod hosts;
mod packages;
mod proxy;
mod replacer;
mod secrets;
mod tls;

use std::net::TcpListener;
use std::sync::{Arc, LazyLock};

pub use access::{Access, Attempt};
use bytes::Bytes;
use cellkeep_kernel::{Body, BoxFuture, Gateway, GatewayUser, Language};
use cellkeep_sandbox::Files;
use futures::{StreamExt, TryStreamExt};
pub use hosts::HostRule;
use http_body_util::BodyExt;
pub use packages::{Approve, Relay};
pub use secrets::Secret;
use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

use crate::access::Failure;
use crate::exchange::{Transport, whole_body};
use crate::hosts::Target;
use crate::proxy::Proxy;

/// A thread of its own, so that no download comes between a stop and its kernel.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .thread_name("gateway")
        .enable_all();
    builder.build().expect("the gateway's thread starts")
});

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
/// Where OpenSSL, requests, curl, git and Node look for the certificates to trust.
const TRUST_VARIABLES: [&str; 5] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
];

/// A session's gateway, as its kernel of one language uses it.
#[derive(Clone)]
pub struct KernelGateway {
    pub access: Arc<Access>,
    /// `None` if this kernel may not install packages.
    pub relay: Option<Arc<Relay>>,
    pub language: Language,
}

impl KernelGateway {
    /// With the whole network, only secrets need a proxy.
    fn is_proxied(&self) -> bool {
        let access = &self.access;
        !access.secrets.is_empty() || !(access.hosts.is_empty() || access.is_open())
    }

    fn proxy_environment(&self, port: u16) -> Result<Vec<(String, String)>, String> {
        let access = &self.access;
        let bundle = tls::bundle(access.authority.as_deref());
        let name = format!(".{}-certificates.pem", self.language);
        let path =
            Files::new(&access.policy).write(access.policy.scratch.join(name), bundle.as_bytes());
        let path = path.map_err(|error| format!("its certificates cannot be written: {error}"))?;
        let url = format!("http://{}:{}@127.0.0.1:{port}", proxy::USER, access.token);
        // Clients differ on whether a port counts here, so a listed loopback leaves the list empty.
        let direct = match access.hosts.iter().any(HostRule::is_loopback) {
            true => "",
            false => "localhost,127.0.0.1,::1",
        };
        let hosts: Vec<_> = access.hosts.iter().map(HostRule::to_string).collect();
        let mut variables = self.stand_ins();
        let mut set = |names: &[&str], value: &str| {
            variables.extend(
                names
                    .iter()
                    .map(|name| (name.to_string(), value.to_owned())),
            );
        };
        set(&PROXY_VARIABLES, &url);
        set(&["NO_PROXY", "no_proxy"], direct);
        set(&TRUST_VARIABLES, &path.to_string_lossy());
        set(&["NODE_USE_ENV_PROXY"], "1");
        set(&["CELLKEEP_HOSTS"], &hosts.join(", "));
        Ok(variables)
    }
}

impl Gateway for KernelGateway {
    fn fetch(
        &self,
        request: http::Request<Bytes>,
    ) -> BoxFuture<'static, Result<http::Response<Body>, String>> {
        let Self {
            access, language, ..
        } = self.clone();
        let fetching = AbortOnDropHandle::new(RUNTIME.spawn(async move {
            let target = Target::of(request.uri()).map_err(Failure::Refused)?;
            let transport = Transport::of(request.uri());
            let route = access.admit(language, target).await?;
            exchange::send(&access, &route, transport, request.map(whole_body)).await
        }));
        Box::pin(async {
            let fetched = fetching.await.map_err(|error| error.to_string())?;
            let broken = |error| format!("the response broke off: {error}");
            let response = fetched.map_err(Failure::into_text)?;
            Ok(response.map(|body| body.into_data_stream().map_err(broken).boxed()))
        })
    }

    fn stand_ins(&self) -> Vec<(String, String)> {
        let secrets = self.access.secrets.iter();
        secrets
            .map(|it| (it.name.clone(), it.stand_in.clone()))
            .collect()
    }

    fn needs_port(&self) -> bool {
        self.is_proxied() || self.relay.is_some()
    }

    fn environment(&self, port: u16) -> Result<Vec<(String, String)>, String> {
        let mut variables = match &self.relay {
            Some(relay) => relay.environment(port, self.language)?,
            None => Vec::new(),
        };
        if self.is_proxied() {
            variables.extend(self.proxy_environment(port)?);
        }
        Ok(variables)
    }

    fn serve(&self, listener: TcpListener, kernel: Arc<dyn GatewayUser>) -> Box<dyn Send> {
        let Self {
            access,
            relay,
            language,
        } = self.clone();
        let proxy = Arc::new(Proxy {
            access,
            relay,
            language,
            kernel,
        });
        Box::new(AbortOnDropHandle::new(RUNTIME.spawn(proxy.serve(listener))))
    }
}

impl std::fmt::Debug for KernelGateway {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("KernelGateway")
    }
}
