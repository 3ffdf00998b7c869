//! Fetches from one installer's indexes, with the user's passwords, proxy and certificates.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, LOCATION};
use http::{HeaderValue, Method};
use reqwest::{NoProxy, Proxy, Response, Url, redirect};

use super::sources::{Index, Sources, User};
use crate::tls::{self, Certificates};

const REDIRECTS: usize = 10;
const CONNECT_PATIENCE: Duration = Duration::from_secs(15);
const READ_PATIENCE: Duration = Duration::from_secs(180);

pub struct Client {
    sources: Sources,
    checking: reqwest::Client,
    /// For the hosts whose certificates the user has chosen not to check.
    trusting: reqwest::Client,
}

impl Client {
    /// It blocks.
    pub fn new(sources: Sources, user: &User) -> Result<Self, String> {
        let read = |file: &Option<PathBuf>| file.as_deref().map(|file| user.read(file)).transpose();
        let extra = read(&sources.authority_file)?.unwrap_or_default();
        let authorities = format!("{}\n{extra}", sources.authorities);
        let identity = read(&sources.identity_file)?;
        let build = |certificates| {
            let mut builder = reqwest::Client::builder()
                .tls_backend_preconfigured(tls::client(certificates, identity.as_deref())?)
                .user_agent(concat!("cellkeep/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .connect_timeout(CONNECT_PATIENCE)
                .read_timeout(READ_PATIENCE);
            if let Some(proxy) = &sources.proxy {
                let direct = sources.no_proxy.as_deref().and_then(NoProxy::from_string);
                let proxy = Proxy::all(proxy).map_err(cause)?;
                builder = builder.proxy(proxy.no_proxy(direct.or_else(NoProxy::from_env)));
            }
            builder.build().map_err(cause)
        };
        Ok(Self {
            checking: build(Certificates::Checked(&authorities))?,
            trusting: build(Certificates::Unchecked)?,
            sources,
        })
    }

    pub fn first_only(&self) -> bool {
        self.sources.first_only
    }

    /// Those on the network, each with its address. Cells cannot read the user's local ones.
    pub fn indexes(&self) -> impl Iterator<Item = (&Index, Url)> {
        let all = self.sources.indexes.iter();
        let parsed = all.filter_map(|index| Some((index, Url::parse(&index.url).ok()?)));
        parsed.filter(|(_, url)| matches!(url.scheme(), "http" | "https"))
    }

    /// Follows redirects itself, so that each hop is reported and gets only its own password.
    pub async fn fetch(
        &self,
        method: Method,
        mut url: Url,
        accept: &'static str,
        report: &(dyn Fn(&Url) + Sync),
    ) -> Result<Response, String> {
        for _ in 0..=REDIRECTS {
            report(&url);
            let request = self.request(method.clone(), url.clone());
            let sent = request.header(ACCEPT, accept).send().await;
            let response = sent.map_err(|error| failure(&url, error))?;
            let next = (response.headers().get(LOCATION))
                .filter(|_| response.status().is_redirection())
                .and_then(|location| response.url().join(location.to_str().ok()?).ok());
            match next {
                Some(next) => url = next,
                None => return Ok(response),
            }
        }
        Err(format!("{} redirects too often", address(&url)))
    }

    /// reqwest turns the login in a URL into a header.
    fn request(&self, method: Method, mut url: Url) -> reqwest::RequestBuilder {
        let is_named = |name: &String| *name == address(&url) || Some(&**name) == url.host_str();
        let client = match self.sources.unchecked_hosts.iter().any(is_named) {
            true => &self.trusting,
            false => &self.checking,
        };
        let own = self.indexes().filter(|(_, at)| at.origin() == url.origin());
        let nearest = own.max_by_key(|(index, at)| {
            let shared = url.path().starts_with(at.path()).then(|| at.path().len());
            (shared, index.authorization.is_some() || has_login(at))
        });
        let Some((index, at)) = nearest.filter(|_| !has_login(&url)) else {
            return client.request(method, url);
        };
        let _ = (
            url.set_username(at.username()),
            url.set_password(at.password()),
        );
        let in_netrc = at.host_str().and_then(|host| self.sources.logins.get(host));
        let header = index.authorization.as_ref().map(HeaderValue::try_from);
        let request = client.request(method, url);
        match (header, in_netrc) {
            _ if has_login(&at) => request,
            (Some(Ok(header)), _) => request.header(AUTHORIZATION, header),
            (_, Some((user, password))) => request.basic_auth(user, Some(password)),
            _ => request,
        }
    }
}

fn has_login(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// All of a URL that a cell is told, since some indexes have a token in their path.
pub fn address(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    format!("{}:{port}", url.host_str().unwrap_or_default())
}

pub fn failure(url: &Url, error: reqwest::Error) -> String {
    format!(
        "the connection to {} failed: {}",
        address(url),
        cause(error)
    )
}

fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let mut deepest: &dyn Error = &error;
    while let Some(source) = deepest.source() {
        deepest = source;
    }
    deepest.to_string()
}
