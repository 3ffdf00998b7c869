//! Asks the user's own pip, uv and npm where they install from.

mod uv;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use cellkeep_kernel::Policy;
use cellkeep_sandbox::paths::on_path;
use cellkeep_sandbox::{Warrant, may_run_unconfined};
use serde::Deserialize;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Installer {
    Pip,
    Uv,
    Npm,
}

/// One installer's settings. They hold passwords, so nothing may print them.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sources {
    pub indexes: Vec<Index>,
    /// Whether a package comes only from the first index that has it.
    pub first_only: bool,
    /// The user and password for each host in `.netrc`.
    pub logins: HashMap<String, (String, String)>,
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
    /// Certificates to trust beside the system's, as PEM.
    pub authorities: String,
    pub authority_file: Option<PathBuf>,
    pub identity_file: Option<PathBuf>,
    /// Each is a `host` or `host:port` whose certificate the user has chosen not to check.
    pub unchecked_hosts: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Index {
    /// It may hold a user and a password.
    pub url: String,
    /// Whether this one page lists the files of all its packages.
    pub flat: bool,
    /// The npm scope, such as `@acme`, that it alone serves.
    pub scope: Option<String>,
    pub authorization: Option<String>,
}

/// What decides which of the user's programs and files may be consulted.
#[derive(Clone)]
pub struct User {
    pub policy: Policy,
    /// The `python` setting.
    pub python: Option<PathBuf>,
}

impl Installer {
    pub const ALL: [Self; 3] = [Self::Pip, Self::Uv, Self::Npm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pip => "pip",
            Self::Uv => "uv",
            Self::Npm => "npm",
        }
    }
}

impl User {
    /// It blocks. `None` if no such program of the user's would tell.
    pub fn sources(&self, installer: Installer) -> Option<Sources> {
        match installer {
            Installer::Pip => self.pip().or_else(|| uv::sources(self, None)),
            Installer::Uv => uv::sources(self, self.pip()),
            Installer::Npm => self.npm(),
        }
    }

    /// A file that settings name, unless a cell could have written it.
    pub fn read(&self, path: &Path) -> Result<String, String> {
        may_run_unconfined(path, Warrant::Named, &self.policy.hidden)
            .map_err(|denial| format!("{} was not read, since {denial}", path.display()))?;
        std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))
    }

    fn pip(&self) -> Option<Sources> {
        let active = || std::env::var_os("VIRTUAL_ENV").map(PathBuf::from);
        let named = self.python.clone().or_else(active).unwrap_or_default();
        let venv = named.ancestors().take(3).find(|folder| is_venv(folder));
        let arguments = ["-I", "-c", include_str!("pip.py")].map(OsStr::new);
        let venv = venv.map(Path::as_os_str).unwrap_or_default();
        let mut answers = self.answers("python3", [&arguments[..], &[venv]].concat());
        answers.find_map(|answer| serde_json::from_str(&answer).ok())
    }

    fn npm(&self) -> Option<Sources> {
        self.programs("npm").find_map(|npm| {
            let script = npm.canonicalize().ok()?;
            let package = script.ancestors().nth(2)?;
            may_run_unconfined(package, Warrant::Named, &self.policy.hidden).ok()?;
            let program = OsStr::new(include_str!("npm.cjs"));
            let mut answers = self.answers("node", vec!["-e".as_ref(), program, script.as_ref()]);
            answers.find_map(|answer| serde_json::from_str(&answer).ok())
        })
    }

    /// What each program of this name prints. Complaints are dropped: they can quote a password.
    fn answers(&self, name: &str, arguments: Vec<&OsStr>) -> impl Iterator<Item = String> {
        self.programs(name).filter_map(move |program| {
            let mut command = Command::new(program);
            command.args(&arguments).current_dir("/");
            cellkeep_sandbox::ask(command, &self.policy, PATIENCE).ok()
        })
    }

    /// Those in a venv are passed over, since cells of another manager may have written it.
    fn programs(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        on_path(name).filter(|program| {
            !program.ancestors().nth(2).is_some_and(is_venv)
                && may_run_unconfined(program, Warrant::Named, &self.policy.hidden).is_ok()
        })
    }
}

fn is_venv(folder: &Path) -> bool {
    folder.is_absolute() && folder.join("pyvenv.cfg").exists()
}
