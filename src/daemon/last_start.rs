//! What the newest daemon started with. It stays in the state folder when that daemon has gone.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::StateFolder;
use crate::config::{self, Config};
use crate::console::Failure;

const FILE: &str = "cellkeep.started";

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastStart {
    /// A service sets this for itself, and so binds callers that never see its settings.
    pub forbids_auto_start: bool,
    config_file: Option<PathBuf>,
    digests: BTreeMap<String, u64>,
}

impl LastStart {
    pub fn read(folder: &StateFolder) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.path().join(FILE)).ok()?).ok()
    }

    pub fn record(config: &Config, folder: &StateFolder) -> io::Result<()> {
        let start = Self {
            forbids_auto_start: config.forbids_auto_start,
            config_file: config.file.clone().filter(|path| path.to_str().is_some()),
            digests: config.digests.clone(),
        };
        // A restart on a full disk then needs no room.
        if Self::read(folder).as_ref() == Some(&start) {
            return Ok(());
        }
        let mut draft = tempfile::NamedTempFile::with_prefix_in(FILE, folder.path())?;
        draft.write_all(&serde_json::to_vec(&start)?)?;
        draft.persist(folder.path().join(FILE))?;
        Ok(())
    }

    /// The entries of the daemon's config file that were added, changed or removed since.
    pub fn changes(&self) -> Result<Vec<String>, Failure> {
        let now = match &self.config_file {
            Some(file) if !file.exists() => BTreeMap::new(),
            file => config::read_file(file.as_deref(), &mut Err)?.digests,
        };
        let names: BTreeSet<_> = now.keys().chain(self.digests.keys()).collect();
        let has_changed = |name: &&String| now.get(*name) != self.digests.get(*name);
        Ok(names.into_iter().filter(has_changed).cloned().collect())
    }
}
