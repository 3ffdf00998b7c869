//! Rewrites an index's pages, so that each link to a file leads back to the relay.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use html5gum::{Token, Tokenizer};
use reqwest::Url;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

/// Where each file of a package really is, by its name.
pub type Links = HashMap<String, Url>;

/// Appends the links of a Python index's page to `page`. Nothing else of it is passed on.
pub fn add_python_links(html: &[u8], mut base: Url, page: &mut String, links: &mut Links) {
    for token in Tokenizer::new(html).flatten() {
        let Token::StartTag(tag) = token else {
            continue;
        };
        let attributes = (tag.attributes.iter()).map(|(name, value)| (text(name), text(value)));
        let attributes: BTreeMap<_, _> = attributes.collect();
        let Some(url) = attributes.get("href").and_then(|it| base.join(it).ok()) else {
            continue;
        };
        if tag.name.as_slice() == b"base" {
            base = url;
        } else if tag.name.as_slice() == b"a"
            && let Some(file) = note(&url, links)
        {
            let digest = url.fragment().map(|it| format!("#{it}"));
            let (file, digest) = (escape(&file), escape(&digest.unwrap_or_default()));
            let _ = write!(page, "<a href=\"-/{file}{digest}\"");
            for (name, value) in &attributes {
                if name.starts_with("data-") {
                    let _ = write!(page, " {}=\"{}\"", escape(name), escape(value));
                }
            }
            let _ = writeln!(page, ">{file}</a>");
        }
    }
}

/// An npm package's page, with each tarball at `own/-/FILE`. It parses one version at a time.
pub fn npm_page(json: &[u8], base: &Url, own: &str, links: &mut Links) -> Option<String> {
    let rewritten;
    let mut page: BTreeMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    if let Some(versions) = page.get_mut("versions") {
        let given: BTreeMap<String, &RawValue> = serde_json::from_str(versions.get()).ok()?;
        let mut all = BTreeMap::new();
        for (number, version) in given {
            let mut version: Value = serde_json::from_str(version.get()).ok()?;
            if let Some(tarball) = version.pointer_mut("/dist/tarball") {
                let url = tarball.as_str().and_then(|url| base.join(url).ok());
                let Some(file) = url.and_then(|url| note(&url, links)) else {
                    continue;
                };
                *tarball = format!("{own}/-/{file}").into();
            }
            all.insert(number, to_raw_value(&version).ok()?);
        }
        rewritten = to_raw_value(&all).ok()?;
        *versions = &rewritten;
    }
    serde_json::to_string(&page).ok()
}

/// Where a linked file is, or the metadata that PEP 658 puts beside it.
pub fn locate(links: &Links, file: &str) -> Option<Url> {
    links.get(file).cloned().or_else(|| {
        let mut url = links.get(file.strip_suffix(".metadata")?)?.clone();
        url.set_path(&format!("{}.metadata", url.path()));
        Some(url)
    })
}

/// The name under which the relay serves this file, as it stands in a URL.
fn note(url: &Url, links: &mut Links) -> Option<String> {
    let file = url.path_segments()?.next_back()?;
    if file.is_empty() || !matches!(url.scheme(), "http" | "https") {
        return None;
    }
    links.entry(decode(file)).or_insert_with(|| url.clone());
    Some(file.into())
}

pub fn decode(part: &str) -> String {
    (percent_encoding::percent_decode_str(part).decode_utf8_lossy()).into_owned()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn escape(text: &str) -> String {
    (text.replace('&', "&amp;").replace('"', "&quot;"))
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}
