//! The relay through which cells download from the user's package indexes.
//!
//! pip, uv and npm each see one index. It serves packages' pages, and the files that they link to.

mod client;
mod pages;
mod sources;
mod wanted;

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use cellkeep_kernel::{BoxFuture, Language, Policy};
use cellkeep_sandbox::Files;
use http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use reqwest::Url;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use self::client::{Client, address, failure};
use self::pages::Links;
use self::sources::{Installer, User};
use self::wanted::Wanted;
use crate::access::{Access, Attempt, Failure};
use crate::exchange::{Body, whole_body};
use crate::tls::random_token;

const PAGE_BYTES: usize = 64 << 20;
const PAGES_AT_ONCE: usize = 4;
/// Past this, the oldest pages' links are forgotten, and fetched again if they are needed.
const REMEMBERED_LINK_BYTES: usize = 8 << 20;

const HTML: &str = "text/html";
const JSON: &str = "application/json";
const BRIEF_JSON: &str = "application/vnd.npm.install-v1+json, application/json;q=0.8";

/// The first request may wait for the user's approval. npm's audit would be an upload.
const FIXED_VARIABLES: [(&str, &str); 9] = [
    ("PIP_TIMEOUT", "600"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("UV_HTTP_TIMEOUT", "600"),
    ("npm_config_fetch_timeout", "600000"),
    ("npm_config_noproxy", "127.0.0.1"),
    ("npm_config_audit", "false"),
    ("npm_config_fund", "false"),
    ("npm_config_update_notifier", "false"),
    ("npm_config_omit_lockfile_registry_resolved", "true"),
];

/// Given who asks and for which package, says whether the session may install.
pub type Approve =
    Box<dyn Fn(Language, String) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub struct Relay {
    user: User,
    approve: Approve,
    /// It holds a token of its own: installers print their index, and the proxy's must not show.
    root: String,
    clients: [OnceCell<Client>; Installer::ALL.len()],
    pages: Arc<Semaphore>,
    /// Oldest first.
    remembered: Mutex<VecDeque<Remembered>>,
}

struct Remembered {
    page: (Installer, String),
    links: Arc<Links>,
    bytes: usize,
}

/// It keeps its place among the pages in memory until the cell has read it.
struct Page {
    text: String,
    links: Arc<Links>,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// One request on its way through the relay.
struct Errand<'a> {
    relay: &'a Relay,
    client: &'a Client,
    wanted: Wanted,
    request: &'a Parts,
    report: &'a (dyn Fn(&Url) + Sync),
}

impl Relay {
    /// It asks the user's installers nothing until a cell first uses one.
    pub fn new(policy: Policy, python: Option<PathBuf>, approve: Approve) -> Self {
        Self {
            user: User { policy, python },
            approve,
            root: format!("/{}/", random_token()),
            clients: Default::default(),
            pages: Arc::new(Semaphore::new(PAGES_AT_ONCE)),
            remembered: Mutex::default(),
        }
    }

    /// A copy of a kernel remembers its original's addresses.
    pub fn for_copy(&self, policy: Policy, approve: Approve) -> Self {
        Self {
            root: self.root.clone(),
            ..Self::new(policy, self.user.python.clone(), approve)
        }
    }

    /// It blocks.
    pub(crate) fn environment(
        &self,
        port: u16,
        language: Language,
    ) -> Result<Vec<(String, String)>, String> {
        let index = |it: Installer| format!("http://127.0.0.1:{port}{}{}/", self.root, it.name());
        let policy = &self.user.policy;
        // With the network, `uv sync` needs no relay, whose address would end up in `uv.lock`.
        let uv = if policy.network {
            let folder = policy.scratch.join(format!(".{language}-settings"));
            let settings = format!("pip.index-url = \"{}\"\n", index(Installer::Uv));
            (Files::new(policy).write(folder.join("uv/uv.toml"), settings.as_bytes()))
                .map_err(|error| format!("uv's settings cannot be written: {error}"))?;
            ("XDG_CONFIG_DIRS".into(), folder.to_string_lossy().into())
        } else {
            ("UV_DEFAULT_INDEX".into(), index(Installer::Uv))
        };
        let mut variables = vec![
            ("PIP_INDEX_URL".into(), index(Installer::Pip)),
            ("npm_config_registry".into(), index(Installer::Npm)),
            uv,
        ];
        variables.extend(FIXED_VARIABLES.map(|(name, value)| (name.into(), value.into())));
        if policy.network {
            // A proxy that the user passes on with `env` could not reach the relay.
            let passed = cellkeep_sandbox::environment(policy);
            let users = (passed.iter()).filter(|(name, _)| name.eq_ignore_ascii_case("no_proxy"));
            let mut hosts: Vec<_> = users.map(|(_, hosts)| hosts.as_str()).collect();
            if !hosts.contains(&"*") {
                hosts.push("127.0.0.1");
                let direct = |name: &str| (name.to_owned(), hosts.join(","));
                variables.extend(["NO_PROXY", "no_proxy"].map(direct));
            }
        }
        Ok(variables)
    }

    pub(crate) fn serves(&self, uri: &http::Uri) -> bool {
        uri.path().starts_with(&self.root)
    }

    pub(crate) async fn answer(
        &self,
        access: &Access,
        language: Language,
        request: &Parts,
    ) -> Result<Response<Body>, Failure> {
        let path = request.uri.path().strip_prefix(&self.root);
        let is_download = matches!(request.method, Method::GET | Method::HEAD);
        let Some(wanted) = path.and_then(Wanted::parse).filter(|_| is_download) else {
            let why = "cells can only download packages from the user's indexes";
            return Err(Failure::Refused(why.into()));
        };
        let approved = (self.approve)(language, wanted.package.clone()).await;
        approved.map_err(Failure::Refused)?;
        let report = |url: &Url| {
            (access.report)(Attempt {
                language,
                host: url.host_str().unwrap_or_default().into(),
                port: url.port_or_known_default().unwrap_or_default(),
                allowed: true,
            })
        };
        // Installers would try a gateway's error again, for a minute.
        let client = self.client(wanted.installer).await;
        let errand = Errand {
            relay: self,
            client: client.map_err(Failure::Refused)?,
            wanted,
            request,
            report: &report,
        };
        let answer = errand.run().await.map_err(Failure::Refused)?;
        Ok(answer.unwrap_or_else(|| {
            let mut missing = Response::new(whole_body(""));
            *missing.status_mut() = StatusCode::NOT_FOUND;
            missing
        }))
    }

    async fn client(&self, installer: Installer) -> Result<&Client, String> {
        let (user, name) = (self.user.clone(), installer.name());
        let make = move || match user.sources(installer) {
            Some(sources) => Client::new(sources, &user),
            None => Err(format!(
                "no {name} outside the sandbox would tell its indexes. Ask the user to put a \
                 working {name} on PATH, outside any venv and the workspace."
            )),
        };
        let making = async || (spawn_blocking(make).await).map_err(|error| error.to_string())?;
        let client = &self.clients[installer as usize];
        client.get_or_try_init(making).await
    }

    fn recall(&self, page: &(Installer, String)) -> Option<Arc<Links>> {
        let all = (self.remembered.lock()).unwrap_or_else(PoisonError::into_inner);
        let found = all.iter().find(|it| it.page == *page);
        found.map(|it| it.links.clone())
    }

    fn remember(&self, page: (Installer, String), links: Arc<Links>) {
        let sizes = (links.iter()).map(|(file, url)| file.len() + url.as_str().len());
        let bytes = size_of::<Remembered>() + page.1.len() + sizes.sum::<usize>();
        let mut all = (self.remembered.lock()).unwrap_or_else(PoisonError::into_inner);
        all.retain(|it| it.page != page);
        all.push_back(Remembered { page, links, bytes });
        let mut total: usize = all.iter().map(|it| it.bytes).sum();
        while total > REMEMBERED_LINK_BYTES
            && let Some(oldest) = all.pop_front()
        {
            total -= oldest.bytes;
        }
    }
}

impl Errand<'_> {
    /// `None` if no index has it.
    async fn run(&self) -> Result<Option<Response<Body>>, String> {
        let Some(file) = &self.wanted.file else {
            let kind = HeaderValue::from_static(if self.is_npm() { JSON } else { HTML });
            return Ok(self.page().await?.map(|page| {
                let mut response = Response::new(whole_body(Bytes::from_owner(page)));
                response.headers_mut().insert(CONTENT_TYPE, kind);
                response
            }));
        };
        let links = match self.relay.recall(&self.page_key()) {
            Some(links) => Some(links),
            None => self.page().await?.map(|page| page.links),
        };
        match links.and_then(|links| pages::locate(&links, file)) {
            Some(url) => self.download(url).await,
            None => Ok(None),
        }
    }

    fn is_npm(&self) -> bool {
        self.wanted.installer == Installer::Npm
    }

    fn page_key(&self) -> (Installer, String) {
        (self.wanted.installer, self.wanted.package.clone())
    }

    async fn download(&self, url: Url) -> Result<Option<Response<Body>>, String> {
        let Some(file) = self.fetch(self.request.method.clone(), url, "*/*").await? else {
            return Ok(None);
        };
        let (head, body) = Response::from(file).into_parts();
        let mut response = Response::new(body.map_err(Into::into).boxed_unsync());
        for name in [CONTENT_LENGTH, CONTENT_ENCODING] {
            if let Some(value) = head.headers.get(&name) {
                response.headers_mut().insert(name, value.clone());
            }
        }
        Ok(Some(response))
    }

    /// The body of an error is dropped, since it could quote the password.
    async fn fetch(
        &self,
        method: Method,
        url: Url,
        accept: &'static str,
    ) -> Result<Option<reqwest::Response>, String> {
        let response = self.client.fetch(method, url, accept, self.report).await?;
        match response.status() {
            StatusCode::OK => Ok(Some(response)),
            StatusCode::NOT_FOUND | StatusCode::GONE => Ok(None),
            status => Err(format!(
                "{} answered {status} for {}. If that lasts, ask the user to check {}'s settings.",
                address(response.url()),
                self.wanted.package,
                self.wanted.installer.name(),
            )),
        }
    }

    /// The package's page, made from those of all the indexes that count.
    async fn page(&self) -> Result<Option<Page>, String> {
        let place = self.relay.pages.clone().acquire_owned().await;
        let place = place.map_err(|error| error.to_string())?;
        let (mut page, mut failed) = ((String::new(), Links::new()), None);
        let mut is_found = false;
        for (url, is_flat) in self.page_addresses()? {
            if is_found && self.client.first_only() && !is_flat {
                continue;
            }
            let (bytes, base) = match self.read_page(url).await {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                // A private index that is down must not give way to a public one.
                Err(why) if self.client.first_only() => return Err(why),
                Err(why) => {
                    failed = Some(why);
                    continue;
                }
            };
            is_found |= !is_flat;
            let own = self.is_npm().then(|| self.own_address());
            let rewrite = move || {
                let (text, links) = &mut page;
                match own {
                    Some(own) => *text = pages::npm_page(&bytes, &base, &own, links)?,
                    None => pages::add_python_links(&bytes, base, text, links),
                }
                Some(page)
            };
            let rewritten = spawn_blocking(rewrite).await.ok().flatten();
            page = rewritten.ok_or("the index's answer is no package's page")?;
        }
        let (text, links) = (page.0, Arc::new(page.1));
        if text.is_empty() {
            return failed.map_or(Ok(None), Err);
        }
        self.relay.remember(self.page_key(), links.clone());
        Ok(Some(Page {
            text,
            links,
            _place: place,
        }))
    }

    /// Each comes with whether it lists all packages' files.
    fn page_addresses(&self) -> Result<Vec<(Url, bool)>, String> {
        let mut scopes = self.client.indexes().map(|(index, _)| &index.scope);
        let scope = (self.wanted.scope()).filter(|own| scopes.any(|it| it.as_deref() == Some(own)));
        let mut addresses = Vec::new();
        for (index, mut url) in self.client.indexes() {
            if !index.flat {
                let (root, package) = (url.path().trim_end_matches('/'), &self.wanted.package);
                url.set_path(&match self.is_npm() {
                    true => format!("{root}/{}", package.replace('/', "%2f")),
                    false => format!("{root}/{package}/"),
                });
            }
            if index.scope.as_deref() == scope {
                addresses.push((url, index.flat));
            }
        }
        if addresses.is_empty() {
            let name = self.wanted.installer.name();
            return Err(format!("the user's {name} has no index on the network"));
        }
        Ok(addresses)
    }

    /// With the address that its links start from.
    async fn read_page(&self, url: Url) -> Result<Option<(Vec<u8>, Url)>, String> {
        let accept = match self.is_npm() {
            true if self.header(ACCEPT).contains("install-v1") => BRIEF_JSON,
            true => JSON,
            false => HTML,
        };
        let Some(mut response) = self.fetch(Method::GET, url, accept).await? else {
            return Ok(None);
        };
        let (mut bytes, url) = (Vec::new(), response.url().clone());
        while let Some(piece) = response.chunk().await.map_err(|it| failure(&url, it))? {
            if bytes.len() + piece.len() > PAGE_BYTES {
                let (package, limit) = (&self.wanted.package, PAGE_BYTES >> 20);
                return Err(format!("the page of {package} is over {limit} MiB"));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(Some((bytes, url)))
    }

    /// The page's address as the cell knows it. npm takes no relative links.
    fn own_address(&self) -> String {
        let (host, root) = (self.header(HOST), &self.relay.root);
        let port: Option<u16> = host.rsplit(':').next().and_then(|it| it.parse().ok());
        let (port, package) = (port.unwrap_or_default(), &self.wanted.package);
        format!("http://127.0.0.1:{port}{root}npm/{package}")
    }

    fn header(&self, name: http::HeaderName) -> &str {
        let value = self.request.headers.get(name);
        value.and_then(|it| it.to_str().ok()).unwrap_or_default()
    }
}
