//! Settings as they are given, and as they stand once a session has them. `table` declares them.

mod choices;
mod declare;
mod resolved;
mod rules;
mod table;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use choices::{CopyFiles, NetworkMax, OnTimeout, Packages, Sandbox, Streams, WorkspaceMode};
pub use declare::{Field, variable_for};
pub(crate) use resolved::Resolved;
pub use rules::FieldKind;
use rules::Rule;
use serde_json::{Map, Value};
pub use table::{FIELDS, Settings};

use crate::{Error, Result};

impl Settings {
    /// As `workspace`, asks for a temporary folder that ends with the session.
    pub const PRIVATE_WORKSPACE: &'static str = rules::PRIVATE_WORKSPACE;

    /// Reads settings with camelCase names. The error names the one that is unknown or wrong.
    pub fn from_json(given: Map<String, Value>) -> Result<Self> {
        serde_path_to_error::deserialize(Value::Object(given)).map_err(|error| {
            let name = format!("setting {:?}", error.path().to_string());
            Error::bad_value(&name, error.inner())
        })
    }

    /// The default workspace of a program that runs in `folder`.
    pub fn workspace_for(folder: &Path) -> PathBuf {
        let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
        if folder.parent().is_none() || home.is_some_and(|home| home == folder) {
            Self::PRIVATE_WORKSPACE.into()
        } else {
            folder.to_owned()
        }
    }

    /// Reads a time that a caller gave in seconds. A huge one is capped.
    #[doc(hidden)]
    pub fn seconds(name: &str, seconds: f64) -> Result<Duration> {
        rules::Seconds.check(name, seconds)
    }

    /// Parts these into the operator's settings and a session's.
    #[doc(hidden)]
    pub fn split_off_operators(&mut self) -> Self {
        let operators = self.clone().only(|field| field.is_operator_only);
        *self = std::mem::take(self).only(|field| !field.is_operator_only);
        operators
    }

    /// A session's settings as a manager with these would report them, or its refusal.
    #[doc(hidden)]
    pub fn in_force(self) -> Result<Self> {
        Resolved::new(self).map(|resolved| resolved.to_settings())
    }

    pub(crate) fn refuse_operator_settings(&self) -> Result<()> {
        match self.given_fields().find(|field| field.is_operator_only) {
            Some(field) => Err(Error::invalid(format!(
                "{} is the operator's setting, and a session cannot set it. \
                 Give it when the manager starts.",
                field.protocol_name
            ))),
            None => Ok(()),
        }
    }
}
