//! What cells, servers and installers say to the gateway. Nothing here opens a connection.

#[path = "../../gateway/src"]
mod product {
    pub mod hosts;
    pub mod replacer;
    pub mod packages {
        pub mod pages;
        pub mod sources;
        pub mod wanted;
    }
}

/// A user whose uv prints the input.
#[path = "../../gateway/src/packages/sources"]
mod printing {
    pub mod uv;

    use super::product::packages::sources::{Index, Sources};

    pub struct User(pub String);

    impl User {
        fn answers(&self, _: &str, _: Vec<&std::ffi::OsStr>) -> impl Iterator<Item = String> {
            std::iter::once(self.0.clone())
        }

        fn programs(&self, _: &str) -> impl Iterator<Item = ()> {
            std::iter::once(())
        }

        fn read(&self, _: &std::path::Path) -> Result<String, String> {
            Ok(self.0.clone())
        }
    }
}

use html5gum::{Token, Tokenizer};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use url::{ParseError, Url};

use self::product::hosts::{HostRule, Target};
use self::product::packages::pages::{self, Links};
use self::product::packages::wanted::Wanted;
use self::product::replacer::Replacer;

/// A rule has one spelling, and a request's host and port are those that a browser would read.
pub fn hosts(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Ok(rule) = text.parse::<HostRule>() {
        assert_eq!(rule.to_string().parse(), Ok(rule));
    }
    let address = format!("http://{text}");
    let Some(target) = address.parse().ok().and_then(|uri| Target::of(&uri).ok()) else {
        return;
    };
    let rule = |text: String| text.parse::<HostRule>().unwrap();
    match Url::parse(&address) {
        Ok(url) => {
            let (host, port) = (url.host().unwrap(), url.port().unwrap_or(80));
            assert_eq!(target.port, port);
            assert!(port == 0 || rule(format!("{host}:{port}")).covers(&target));
        }
        Err(error) => assert_ne!(error, ParseError::InvalidPort, "{target}"),
    }
}

/// The input is two secrets and a body, a line each. No secret is left, however the body is cut.
pub fn secrets(input: &[u8]) {
    const HIDDEN: &[u8] = b"\xFF";
    let text = String::from_utf8_lossy(input);
    let [first, second, body] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else {
        return;
    };
    let is_secret =
        |it: &str| (1..40).contains(&it.len()) && it.parse::<http::HeaderValue>().is_ok();
    if !is_secret(first) || !is_secret(second) {
        return;
    }
    let hide = |pieces: std::slice::Chunks<u8>| {
        let mut replacer = Replacer::default();
        replacer.add(first, HIDDEN);
        replacer.add(second, HIDDEN);
        let seen: Vec<u8> = pieces.flat_map(|piece| replacer.feed(piece)).collect();
        [seen, replacer.finish()].concat()
    };
    let [whole, others @ ..] = crate::cuts(body.as_bytes()).map(hide);
    assert!(others.iter().all(|other| *other == whole));
    for secret in [first, second] {
        assert!(
            !whole
                .windows(secret.len())
                .any(|it| it == secret.as_bytes())
        );
        let json = Value::from(secret).to_string();
        let in_url = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
        for spelled in [secret, &json[1..json.len() - 1], &in_url] {
            assert_eq!(hide(spelled.as_bytes().chunks(1)), HIDDEN, "{spelled}");
        }
    }
}

/// Every link of a rewritten page leads back to the relay, which knows where its file is.
pub fn index_pages(input: &[u8]) {
    let index = Url::parse("https://index.test/simple/p/").unwrap();
    let check = |installer: &str, link: &str, links: &Links| {
        let relay = Url::parse(&format!("http://relay.test/{installer}/p/")).unwrap();
        let url = relay.join(link).unwrap();
        assert_eq!(url.origin(), relay.origin());
        let wanted = Wanted::parse(&url.path()[1..]).unwrap();
        assert_eq!(wanted.package, "p");
        let real = pages::locate(links, &wanted.file.unwrap()).unwrap();
        assert!(matches!(real.scheme(), "http" | "https"));
    };

    let (mut page, mut links) = (String::new(), Links::new());
    pages::add_python_links(input, index.clone(), &mut page, &mut links);
    for token in Tokenizer::new(&page).flatten() {
        let Token::StartTag(tag) = token else {
            continue;
        };
        assert_eq!(tag.name.as_slice(), b"a");
        for (name, value) in &tag.attributes {
            match name.as_slice() {
                b"href" => check("pip", str::from_utf8(value).unwrap(), &links),
                name => assert!(name.starts_with(b"data-")),
            }
        }
    }

    let page = pages::npm_page(input, &index, "http://relay.test/npm/p", &mut links);
    let page: Value = page
        .and_then(|it| serde_json::from_str(&it).ok())
        .unwrap_or_default();
    for (_, version) in page["versions"].as_object().into_iter().flatten() {
        if let Some(tarball) = version.pointer("/dist/tarball") {
            check("npm", tarball.as_str().unwrap(), &links);
        }
    }
}

/// A package's name, put after an index's address, stays beneath it and stays as it is.
pub fn package_paths(input: &[u8]) {
    if let Some(wanted) = Wanted::parse(&String::from_utf8_lossy(input)) {
        let url = Url::parse(&format!("https://index.test/root/{}", wanted.package)).unwrap();
        assert_eq!(url.path(), format!("/root/{}", wanted.package));
        let parts = 2 + usize::from(wanted.scope().is_some());
        assert_eq!(url.path_segments().unwrap().count(), parts);
    }
}

/// With `no_index`, no index is used. Otherwise there is one to ask.
pub fn uv_settings(input: &[u8]) {
    let user = printing::User(String::from_utf8_lossy(input).into());
    if let Some(sources) = printing::uv::sources(&user, None) {
        match user
            .0
            .split_whitespace()
            .collect::<String>()
            .contains("no_index:true")
        {
            true => assert!(sources.indexes.iter().all(|index| index.flat)),
            false => assert!(!sources.indexes.is_empty()),
        }
    }
}
