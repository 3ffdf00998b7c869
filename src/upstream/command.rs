//! The command that starts a server. It runs unconfined, so no part of it may be a cell's to write.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use cellkeep::{Manager, Sandbox, Settings};
use cellkeep_sandbox::{Denial, Warrant, may_run_unconfined};
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use tokio::process::Command;

use super::spec::Spec;
use crate::config::Config;
use crate::console::Failure;

/// Not the whole environment: PYTHONPATH, VIRTUAL_ENV and the like often point into the workspace.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TZ",
    "USER",
    "SSL_CERT_FILE",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
];
const SCRIPT_ENDINGS: &[&str] = &[
    "py", "js", "mjs", "cjs", "ts", "mts", "sh", "rb", "php", "jar",
];

/// Where cells may write by default, and where servers may run.
pub struct Grounds {
    defaults: Settings,
    state_dir: PathBuf,
}

impl Grounds {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        let mut defaults = config.settings.clone();
        if defaults.workspace.is_none() {
            defaults.workspace = Some(Settings::workspace_for(&std::env::current_dir()?));
        }
        Ok(Self {
            defaults,
            state_dir: std::path::absolute(config.builder().state_dir()?)?,
        })
    }

    /// The error is a clause that says why there is no such command.
    pub fn command(&self, spec: &Spec, manager: &Manager) -> Result<Command, String> {
        let writable = self.writable(manager);
        let inherited = INHERITED
            .iter()
            .filter_map(|name| Some((*name, std::env::var_os(name)?)));
        let own = spec
            .env
            .iter()
            .map(|(name, value)| (name.as_str(), value.into()));
        let mut env: BTreeMap<&str, OsString> = inherited.chain(own).collect();
        let mut path: Vec<_> = env
            .get("PATH")
            .into_iter()
            .flat_map(std::env::split_paths)
            .collect();
        path.retain(|folder| writable.judge(folder).is_ok());
        env.insert("PATH", std::env::join_paths(&path).unwrap_or_default());

        let program = if spec.command.is_absolute() {
            spec.command.clone()
        } else {
            let found = path
                .iter()
                .map(|folder| folder.join(&spec.command))
                .find(|file| is_executable(file));
            found.ok_or("its command is not on PATH, outside the folders that cells can write")?
        };
        let scripts = spec
            .args
            .iter()
            .map(Path::new)
            .filter(|argument| is_script(argument));
        for file in [program.as_path()].into_iter().chain(scripts) {
            writable.judge(file).map_err(|why| {
                format!("{why}, and servers run outside the sandbox. Install it elsewhere")
            })?;
        }
        let mut command = Command::new(program);
        command
            .args(&spec.args)
            .env_clear()
            .envs(env)
            .current_dir(self.folder(&writable)?);
        Ok(command)
    }

    /// An empty one, with no parent that cells can write: npx and uv look for packages upwards.
    fn folder(&self, writable: &Writable) -> Result<PathBuf, String> {
        let cache = Xdg::new().map(|user| user.cache_dir().join("cellkeep"));
        let own = [self.state_dir.clone()].into_iter().chain(cache);
        let folder = own
            .map(|folder| folder.join("mcp"))
            .find(|folder| writable.judge(folder).is_ok());
        let folder = folder.ok_or("the state folder, where servers run, is inside one that cells can write, or once could (see once-writable/paths in it). Set state_dir")?;
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        made.map(|()| folder)
            .map_err(|error| format!("its folder cannot be made: {error}"))
    }

    fn writable(&self, manager: &Manager) -> Writable {
        let sessions = manager
            .sessions()
            .into_iter()
            .map(|session| session.settings);
        // With no sandbox a cell can write anything, and run it too.
        let confined = sessions
            .chain([self.defaults.clone()])
            .filter(|settings| settings.sandbox != Some(Sandbox::Off));
        let granted = confined.flat_map(|settings| {
            settings
                .write
                .into_iter()
                .flatten()
                .chain(settings.workspace)
        });
        let always = [self.state_dir.join("tmp")];
        Writable(
            granted
                .chain(always)
                .filter_map(|path| path.canonicalize().ok())
                .collect(),
        )
    }
}

/// What cells can write or soon may, whether or not a session has been opened on it.
struct Writable(Vec<PathBuf>);

impl Writable {
    fn judge(&self, path: &Path) -> Result<(), Denial> {
        may_run_unconfined(path, Warrant::Named, &self.0)
    }
}

fn is_executable(file: &Path) -> bool {
    file.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// An argument that an interpreter would run, as against a folder or a database to serve.
fn is_script(argument: &Path) -> bool {
    let has_ending = argument
        .extension()
        .is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|script| ending == *script));
    argument.is_absolute() && (has_ending || is_executable(argument))
}
