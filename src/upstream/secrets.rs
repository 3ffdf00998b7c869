//! Masks a server's credentials in what it says, should it repeat one.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;

const MASK: &str = "[redacted]";
/// Masking every variable would spoil results: think of `NODE_ENV=production`.
const TELLING_WORDS: &[&str] = &[
    "KEY",
    "TOKEN",
    "SECRET",
    "PASS",
    "PWD",
    "CREDENTIAL",
    "AUTH",
    "COOKIE",
    "DSN",
];
const SHORTEST: usize = 6;

pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn among(env: &BTreeMap<String, String>) -> Self {
        let mut secrets = Vec::new();
        for (name, value) in env {
            let name = name.to_uppercase();
            let password = url_password(value);
            if password.is_some()
                || name.ends_with("_PAT")
                || TELLING_WORDS.iter().any(|word| name.contains(word))
            {
                secrets.extend(
                    [value.as_str()]
                        .into_iter()
                        .chain(password)
                        .map(str::to_owned),
                );
            }
        }
        secrets.retain(|secret| secret.len() >= SHORTEST);
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self(secrets)
    }

    pub fn mask(&self, text: String) -> String {
        self.0
            .iter()
            .fold(text, |text, secret| text.replace(secret, MASK))
    }

    pub fn mask_json(&self, value: Value) -> Value {
        match value {
            _ if self.0.is_empty() => value,
            Value::String(text) => self.mask(text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.mask_json(item)).collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(key, field)| (self.mask(key), self.mask_json(field)))
                .collect(),
            _ => value,
        }
    }
}

fn url_password(url: &str) -> Option<&str> {
    let (login, _host) = url.split_once("://")?.1.rsplit_once('@')?;
    Some(login.split_once(':')?.1)
}
