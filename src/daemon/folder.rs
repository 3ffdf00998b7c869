//! The daemon's files in the state folder.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::geteuid;

use crate::config::Config;
use crate::console::Failure;

const OWN_NAMES: [&str; 6] = ["cache", "cellkeep.", "managers", "saved", "spill", "tmp"];

#[derive(Debug, Clone)]
pub struct StateFolder(PathBuf);

impl StateFolder {
    pub fn of(config: &Config) -> Result<Self, Failure> {
        Ok(Self(std::path::absolute(config.builder().state_dir()?)?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn socket(&self) -> PathBuf {
        self.0.join("cellkeep.sock")
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("cellkeep.db")
    }

    /// A warning, for as long as the list of what the store has lost is there.
    pub fn losses(&self) -> Option<String> {
        let list = self.0.join(cellkeep_manager::LOSSES_FILE);
        list.exists().then(|| {
            format!(
                "The store has lost what {list:?} lists. Remove that file once you have read it."
            )
        })
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("cellkeep.log")
    }

    /// Makes the folder this user's alone. One that holds other things too keeps its mode: it may
    /// be `/var/lib` by a slip. Then the result is a warning, unless others can write there.
    pub fn secure(&self) -> Result<Option<String>, Failure> {
        self.try_secure().map_err(|error| {
            Failure::new(format!(
                "Cannot use the state folder {:?}: {error}. Set stateDir to a folder of your own.",
                self.0
            ))
        })
    }

    fn try_secure(&self) -> io::Result<Option<String>> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.0)?;
        let found = self.0.metadata()?;
        if found.uid() != geteuid().as_raw() {
            return Err(io::Error::other(format!(
                "it belongs to user {}",
                found.uid()
            )));
        }
        if found.mode() & 0o077 == 0 {
            return Ok(None);
        }
        let is_ours = |entry: fs::DirEntry| {
            let name = entry.file_name();
            OWN_NAMES
                .iter()
                .any(|own| name.as_encoded_bytes().starts_with(own.as_bytes()))
        };
        let is_sticky = found.mode() & 0o1000 != 0;
        if !is_sticky && fs::read_dir(&self.0)?.flatten().all(is_ours) {
            fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
            Ok(None)
        } else if found.mode() & 0o022 != 0 {
            Err(io::Error::other("other users can write to it"))
        } else {
            Ok(Some(format!(
                "Other users can list the state folder {:?}; give it mode 700.",
                self.0
            )))
        }
    }
}
