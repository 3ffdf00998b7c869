//! Puts a secret in place of its stand-in on the way out, and the stand-in back on the way in.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderValue};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::hosts::{HostRule, Target};
use crate::tls::random_token;

/// What URLs escape: all but RFC 3986's unreserved characters.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// It has no `Debug`, so that no log can show it.
pub struct Secret {
    pub name: String,
    pub stand_in: String,
    pub hosts: Vec<HostRule>,
    value: String,
}

impl Secret {
    /// Takes the value from this process's variable of that name.
    pub fn from_environment(name: &str, hosts: Vec<HostRule>) -> Result<Self, String> {
        let value = std::env::var(name).unwrap_or_default().trim().to_owned();
        if value.is_empty() || HeaderValue::from_str(&value).is_err() {
            return Err(format!(
                "`secrets` names {name:?}, which must be set in cellkeep's own environment to one \
                 line of text. Set it before the manager starts."
            ));
        }
        Ok(Self {
            name: name.into(),
            stand_in: format!("cellkeep-secret-{}", random_token()),
            hosts,
            value,
        })
    }

    pub fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|rule| rule.covers(target))
    }
}

/// Replaces byte strings in a stream, wherever its pieces are split.
#[derive(Default)]
pub struct Replacer {
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The end of the last piece, if a match may begin there.
    held: Vec<u8>,
}

impl Replacer {
    fn add(&mut self, from: impl Into<Vec<u8>>, to: impl Into<Vec<u8>>) {
        let from = from.into();
        if !self.pairs.iter().any(|(known, _)| *known == from) {
            self.pairs.push((from, to.into()));
        }
    }

    /// Also replaces the text where it is escaped for JSON or a URL.
    fn add_spellings(&mut self, from: &str, to: &[u8]) {
        let json = serde_json::Value::from(from).to_string();
        let json = &json[1..json.len() - 1];
        let in_url = utf8_percent_encode(from, ESCAPED).to_string();
        // Python's `quote` leaves slashes, and PHP's JSON escapes them.
        let others = [in_url.replace("%2F", "/"), json.replace('/', "\\/")];
        for spelling in [from, json, &in_url, &others[0], &others[1]] {
            self.add(spelling, to);
        }
    }

    /// Gives all that can no longer be part of a match, so a live stream is not held up.
    pub fn feed(&mut self, piece: &[u8]) -> Vec<u8> {
        let text = [&std::mem::take(&mut self.held), piece].concat();
        let (mut replaced, rest) = self.replace(&text);
        let longest = self.pairs.iter().map(|(from, _)| from.len()).max();
        let may_begin =
            |at: &usize| (self.pairs.iter()).any(|(from, _)| from.starts_with(&rest[*at..]));
        let mut starts = rest.len().saturating_sub(longest.unwrap_or(0))..rest.len();
        let (clear, held) = rest.split_at(starts.find(may_begin).unwrap_or(rest.len()));
        replaced.extend(clear);
        self.held = held.to_vec();
        replaced
    }

    pub fn finish(self) -> Vec<u8> {
        self.held
    }

    pub fn whole(&self, text: &[u8]) -> Vec<u8> {
        let (replaced, rest) = self.replace(text);
        [&replaced, rest].concat()
    }

    /// Returns the text up to its last match, replaced, and the rest as it is.
    fn replace<'a>(&self, text: &'a [u8]) -> (Vec<u8>, &'a [u8]) {
        let mut matches = Vec::new();
        for (from, to) in &self.pairs {
            let found = memmem::find_iter(text, from);
            matches.extend(found.map(|at| (at, std::cmp::Reverse(at + from.len()), to)));
        }
        matches.sort_unstable();
        let (mut replaced, mut done) = (Vec::new(), 0);
        for (start, std::cmp::Reverse(end), to) in matches {
            if end > done {
                replaced.extend(&text[done..start.max(done)]);
                replaced.extend(to);
                done = end;
            }
        }
        (replaced, &text[done..])
    }
}

/// Puts the real values in a request's headers. Returns whether it had any stand-in, and what
/// hides those values in the answer.
pub fn reveal(secrets: &[&Secret], headers: &mut HeaderMap) -> (bool, Replacer) {
    let (mut outward, mut inward) = (Replacer::default(), Replacer::default());
    for Secret {
        stand_in, value, ..
    } in secrets
    {
        outward.add(&**stand_in, &**value);
        inward.add_spellings(value, stand_in.as_bytes());
    }
    let mut had_any = false;
    for header in headers.values_mut() {
        let given = header.as_bytes();
        // In HTTP's Basic scheme, as git uses it, the stand-in lies under base64.
        let basic = given.strip_prefix(b"Basic ");
        let real = match basic.map(|coded| (coded, BASE64_STANDARD.decode(coded))) {
            Some((coded, Ok(plain))) if outward.whole(&plain) != plain => {
                let real = BASE64_STANDARD.encode(outward.whole(&plain));
                inward.add_spellings(&real, coded);
                format!("Basic {real}").into()
            }
            _ => outward.whole(given),
        };
        if real != given
            && let Ok(real) = HeaderValue::from_bytes(&real)
        {
            (*header, had_any) = (real, true);
        }
    }
    (had_any, inward)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_split_of_a_stream_lets_a_match_through() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let words = ["aab", "a", "b", "c", "aa"];
            let text: String = (0..30).map(|_| words[random.usize(..5)]).collect();
            let mut replacer = Replacer::default();
            replacer.add("aab", "<>");
            let (mut rest, mut seen) = (text.as_bytes(), Vec::new());
            while !rest.is_empty() {
                let size = random.usize(1..=rest.len().min(5));
                seen.extend(replacer.feed(rest.split_off(..size).unwrap()));
            }
            seen.extend(replacer.finish());
            assert_eq!(seen, text.replace("aab", "<>").as_bytes());
        }
    }

    #[test]
    fn what_cannot_begin_a_match_is_passed_on_at_once() {
        let mut replacer = Replacer::default();
        replacer.add("secret", "x");
        assert_eq!(replacer.feed(b"data: 1\n\n"), b"data: 1\n\n");
        assert_eq!(replacer.feed(b"a sec"), b"a ");
    }
}
