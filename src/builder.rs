//! Puts a manager together with the real kernels and the user's folders.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use cellkeep_bash::BashLauncher;
use cellkeep_js::JsLauncher;
use cellkeep_jupyter::{Installed, JupyterLauncher};
use cellkeep_manager::{Aliases, Launchers, Setup};
use cellkeep_python::{PythonLauncher, python_needs};
use cellkeep_vm::Machines;
use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;

use crate::kernel::Launcher;
use crate::{Error, Language, Manager, Result, Settings};

/// Starts a [`Manager`]. It reads no config file and no `CELLKEEP_` variable.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    durable: bool,
    hidden: Vec<PathBuf>,
    launchers: Launchers,
}

impl Builder {
    /// A private manager with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// The operator's settings, and the defaults of every session.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Keeps detached cells and notices in the state folder, as the daemon does, so that they
    /// survive this process. One such manager at a time can use a state folder.
    pub fn durable(self) -> Self {
        Self {
            durable: true,
            ..self
        }
    }

    /// Puts a file or folder out of every cell's reach, as cellkeep's own folders are.
    pub fn hide(mut self, path: impl Into<PathBuf>) -> Self {
        self.hidden.push(path.into());
        self
    }

    /// Adds a language, or replaces the kernels of one. See [`kernel`](crate::kernel).
    pub fn launcher(mut self, language: Language, launcher: impl Launcher + 'static) -> Self {
        self.launchers.insert(language, Arc::new(launcher));
        self
    }

    /// The `stateDir` setting, else the user's state folder.
    pub fn state_dir(&self) -> Result<PathBuf> {
        let usual = || Some(Xdg::new().ok()?.state_dir()?.join("cellkeep"));
        let folder = self.settings.state_dir.clone().or_else(usual);
        folder.ok_or_else(|| Error::unavailable("There is no home folder. Set stateDir."))
    }

    /// The installed Jupyter kernels. From now on their names parse as languages.
    #[doc(hidden)]
    pub fn jupyter_kernels(&self) -> Vec<Installed> {
        if let Ok(state_dir) = self.state_dir() {
            cellkeep_sandbox::once_writable::keep_in(&state_dir, |why| tracing::warn!("{why}"));
        }
        let usual = || Some(Settings::workspace_for(&std::env::current_dir().ok()?));
        let workspace = self.settings.workspace.clone().or_else(usual);
        let writable = workspace
            .into_iter()
            .chain(self.settings.write.clone().into_iter().flatten());
        cellkeep_jupyter::installed(&writable.map(resolved).collect::<Vec<_>>())
    }

    /// Starts the manager on the current tokio runtime. Kernels start with their first cells.
    pub fn start(self) -> Result<Manager> {
        let state_dir = self.state_dir()?;
        let user = Xdg::new().ok();
        let usual = user.iter().flat_map(|user| {
            [
                user.state_dir(),
                Some(user.cache_dir()),
                Some(user.config_dir()),
            ]
        });
        let own = usual.flatten().map(|folder| folder.join("cellkeep"));
        // The config file is often a link into a folder of dotfiles.
        let config_file = user
            .iter()
            .map(|user| user.config_dir().join("cellkeep/config.toml"));
        // A service's user often has a state folder but no home to write to.
        let cache_dir = user
            .as_ref()
            .map(|user| user.cache_dir().join("cellkeep"))
            .filter(|folder| {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)
                    .is_ok()
            })
            .unwrap_or_else(|| state_dir.join("cache"));
        let cache_dir = resolved(cache_dir);
        let mut launchers = Launchers::new();
        launchers.insert(
            Language::Python,
            Arc::new(PythonLauncher::new(cache_dir.clone())),
        );
        launchers.insert(Language::JavaScript, Arc::new(JsLauncher::new(cache_dir)));
        launchers.insert(Language::Bash, Arc::new(BashLauncher::new(python_needs)));
        let mut aliases = Aliases::from([(Language::TypeScript, Language::JavaScript)]);
        for kernel in self.jupyter_kernels() {
            aliases.extend(kernel.alias.map(|alias| (alias, kernel.name)));
            launchers.insert(
                kernel.name,
                Arc::new(JupyterLauncher::new(kernel, python_needs)),
            );
        }
        launchers.extend(self.launchers.clone());
        aliases.retain(|alias, _| !launchers.contains_key(alias));
        let machines = Machines::new(python_needs);
        for (language, launcher) in &mut launchers {
            let has_agent = !self.launchers.contains_key(language)
                && matches!(language, Language::Python | Language::Bash);
            *launcher = machines.launcher(*language, launcher.clone(), has_agent);
        }
        cellkeep_manager::start(Setup {
            hidden: own
                .chain(config_file)
                .chain(self.hidden)
                .map(resolved)
                .collect(),
            settings: self.settings,
            state_dir,
            durable: self.durable,
            launchers,
            aliases,
        })
    }
}

/// `path` with the links resolved in as much of it as exists.
fn resolved(path: PathBuf) -> PathBuf {
    let path = std::path::absolute(&path).unwrap_or(path);
    let existing = path.ancestors().find_map(|start| {
        let rest = path.strip_prefix(start).ok()?;
        Some(
            start
                .canonicalize()
                .ok()?
                .components()
                .chain(rest.components())
                .collect(),
        )
    });
    existing.unwrap_or(path)
}
