//! Reads what `uv pip install --show-settings` prints, which is Rust's debug form.

use std::ffi::OsStr;
use std::path::PathBuf;

use reqwest::Url;

use super::{Index, Sources, User};

/// uv's own settings, and for what they leave open, pip's.
pub fn sources(user: &User, pip: Option<Sources>) -> Option<Sources> {
    let ask = |option: &'static str| {
        let arguments = ["pip", "install", option, "pip"].map(OsStr::new);
        user.answers("uv", arguments.into()).next()
    };
    let Some(shown) = ask("--show-settings") else {
        // If the user's uv fails, its private indexes must not give way to public ones.
        return pip.filter(|_| user.programs("uv").next().is_none());
    };
    let shown: String = shown.split_whitespace().collect();
    let written = written_urls(user);
    let (mut first, mut last) = (Vec::new(), Vec::new());
    for entry in between(&shown, "IndexLocations{", "no_index:")?.split("Index{name:") {
        let Some(url) = url_in(entry).filter(|_| !entry.contains("explicit:true")) else {
            continue;
        };
        let mut url = with_login(url, &written);
        let name = entry.strip_prefix("Some(IndexName(");
        add_named_login(&mut url, name.and_then(|name| between(name, "\"", "\"")));
        let index = Index {
            url: url.into(),
            flat: entry.contains("format:Flat"),
            ..Index::default()
        };
        match entry.contains("default:true") {
            true => last.push(index),
            false => first.push(index),
        }
    }
    let mut sources = pip.unwrap_or_default();
    let is_configured = !(first.is_empty() && last.is_empty());
    sources.first_only = is_configured && !shown.contains("index_strategy:Unsafe");
    last.truncate(1);
    if shown.contains("no_index:true") {
        first.retain(|index| index.flat);
        sources.indexes.clear();
    } else if !last.is_empty() {
        sources.indexes = last;
    } else if sources.indexes.is_empty() {
        let help: String = ask("--help")?.split_whitespace().collect();
        let url = between(help.split_once("--index-url")?.1, "default:<", ">")?.into();
        sources.indexes.push(Index {
            url,
            ..Index::default()
        });
    }
    sources.indexes.splice(..0, first);
    let mut proxies = ["https_proxy:Some(", "http_proxy:Some("].into_iter();
    if let Some(proxy) = proxies.find_map(|field| url_in(shown.split_once(field)?.1)) {
        sources.proxy = Some(with_login(proxy, &written).into());
        let hosts = between(&shown, "no_proxy:Some([", "]");
        sources.no_proxy = hosts.map(|hosts| hosts.replace('"', ""));
    }
    let unchecked = between(&shown, "allow_insecure_host:[", "],read").unwrap_or_default();
    (sources.unchecked_hosts).extend(unchecked.split("Host{").filter_map(address_in));
    let identity = std::env::var_os("SSL_CLIENT_CERT").map(PathBuf::from);
    sources.identity_file = identity.or(sources.identity_file);
    Some(sources)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

/// The first URL in `text`, without its login.
fn url_in(text: &str) -> Option<Url> {
    let fields = between(text, "scheme:\"", "fragment:")?;
    let (scheme, path) = (fields.split('"').next()?, between(fields, "path:\"", "\"")?);
    Url::parse(&format!("{scheme}://{}{path}", address_in(fields)?)).ok()
}

fn address_in(fields: &str) -> Option<String> {
    let host = (between(fields, "Domain(\"", "\"").or(between(fields, "host:\"", "\"")))
        .or(between(fields, "Ipv4(", ","))
        .map(String::from)
        .or(between(fields, "Ipv6(", ",").map(|address| format!("[{address}]")))?;
    Some(match between(fields, "port:Some(", ",") {
        Some(port) => format!("{host}:{port}"),
        None => host,
    })
}

/// uv masks passwords, so they are taken from the variables and files that it read.
fn written_urls(user: &User) -> Vec<Url> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let config = variable("XDG_CONFIG_HOME").or(std::env::home_dir().map(|it| it.join(".config")));
    let folders = config.into_iter().chain(["/etc/xdg".into(), "/etc".into()]);
    let files = variable("UV_CONFIG_FILE").into_iter();
    let files = files.chain(folders.map(|folder| folder.join("uv/uv.toml")));
    let texts = std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"UV_"))
        .filter_map(|(_, value)| value.into_string().ok())
        .chain(files.filter_map(|file| user.read(&file).ok()));
    let mut urls = Vec::new();
    for text in texts {
        let lines = text.lines().filter(|it| !it.trim_start().starts_with('#'));
        let words = lines.flat_map(|line| line.split([' ', '"', '\'']));
        urls.extend(words.filter_map(|word| Url::parse(&word[word.find("http")?..]).ok()));
    }
    urls
}

fn with_login(url: Url, written: &[Url]) -> Url {
    let is_same = |it: &&Url| it.origin() == url.origin() && it.path() == url.path();
    written.iter().find(is_same).cloned().unwrap_or(url)
}

/// `UV_INDEX_NAME_USERNAME` and `UV_INDEX_NAME_PASSWORD`.
fn add_named_login(url: &mut Url, name: Option<&str>) {
    let part = |part| {
        let name = name?.to_uppercase().replace(['-', '.'], "_");
        let value = std::env::var(format!("UV_INDEX_{name}_{part}")).ok()?;
        Some(value.replace('%', "%25"))
    };
    if let Some(user) = part("USERNAME") {
        let _ = url.set_username(&user);
    }
    if let Some(password) = part("PASSWORD") {
        let _ = url.set_password(Some(&password));
    }
}
