//! Puts a secret in place of its stand-in on the way out, and the stand-in back on the way in.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, HeaderValue};

use crate::hosts::{HostRule, Target};
use crate::replacer::Replacer;
use crate::tls::random_token;

/// It has no `Debug`, so that no log can show it.
#[derive(Clone)]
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

/// Puts the real values in a request's headers. Returns whether it had any stand-in, and what
/// hides those values in the answer.
pub fn reveal(secrets: &[&Secret], headers: &mut HeaderMap) -> (bool, Replacer) {
    let (mut outward, mut inward) = (Replacer::default(), Replacer::default());
    for Secret {
        stand_in, value, ..
    } in secrets
    {
        outward.add(stand_in, value.as_bytes());
        inward.add(value, stand_in.as_bytes());
    }
    let mut had_any = false;
    for header in headers.values_mut() {
        let given = header.as_bytes();
        // In HTTP's Basic scheme, as git uses it, the stand-in lies under base64.
        let basic = given.strip_prefix(b"Basic ");
        let real = match basic.map(|coded| (coded, BASE64_STANDARD.decode(coded))) {
            Some((coded, Ok(plain))) if outward.whole(&plain) != plain => {
                let real = BASE64_STANDARD.encode(outward.whole(&plain));
                inward.add(&real, coded);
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
