//! `doctor`: what this host gives, what is in force, and what to mend.

use std::time::Duration;

use cellkeep::{Language, Manager, OnTimeout, Run, SandboxLevel, Status};
use cellkeep_sandbox::Layer;
use rustix::fs::{Access, access};
use serde::Serialize;
use serde_json::json;

use super::link::Trouble;
use super::managers::Managers;
use super::printer::{Printer, Tone};
use crate::cli::Failure;
use crate::cli::config::{Config, SettingsArgs};
use crate::cli::terminal::safe_line;

const TRIAL_PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    printer: Printer,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Default, Serialize)]
struct Report {
    ok: bool,
    version: &'static str,
    /// The level in force.
    sandbox: Option<SandboxLevel>,
    layers: Vec<Layer>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    result: Finding,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Finding {
    Ok,
    Warning,
    Failed,
}

pub async fn run(args: Args) -> Result<u8, Failure> {
    let config = args.settings.load()?;
    let mut report = Report {
        version: env!("CARGO_PKG_VERSION"),
        layers: cellkeep_sandbox::layers(),
        ..Report::default()
    };
    let file = config.file.as_ref().map(|file| file.display().to_string());
    report.add(
        "config file",
        Finding::Ok,
        file.unwrap_or_else(|| "none".into()),
    );
    report.check_layers();
    if let Err(failure) = report.check_managers(&config).await {
        report.add("state folder", Finding::Failed, failure.message);
    }
    match config.builder().start() {
        Ok(manager) => {
            report.check_kernels(&manager).await;
            manager.shutdown().await;
        }
        Err(error) => report.add("settings", Finding::Failed, error.message),
    }
    report.ok = report
        .checks
        .iter()
        .all(|check| check.result != Finding::Failed);
    args.printer.show(&report, || report.text()).await?;
    Ok(u8::from(!report.ok))
}

impl Report {
    fn add(&mut self, name: &'static str, result: Finding, detail: impl Into<String>) {
        self.checks.push(Check {
            name,
            result,
            detail: detail.into(),
        });
    }

    /// A missing layer fails nothing by itself: that depends on the level asked for.
    fn check_layers(&mut self) {
        for layer in self.layers.clone() {
            let levels: Vec<_> = layer.needed_by.iter().map(|level| level.as_str()).collect();
            match layer.remedy {
                None => self.add(layer.name, Finding::Ok, layer.detail),
                Some(remedy) => {
                    let detail = format!(
                        "missing ({}); for {}, {remedy}",
                        layer.detail,
                        levels.join(" or ")
                    );
                    self.add(layer.name, Finding::Warning, detail);
                }
            }
        }
    }

    async fn check_managers(&mut self, config: &Config) -> Result<(), Failure> {
        let managers = Managers::new(config.clone(), None)?;
        match managers.folder.secure()? {
            Some(warning) => self.add("state folder", Finding::Warning, warning),
            None => self.add(
                "state folder",
                Finding::Ok,
                managers.folder.path().display().to_string(),
            ),
        }
        let mut daemon = managers.daemon_or_store();
        match daemon.ask::<Status>("status", json!({ "all": true })).await {
            Ok(status) => {
                let standing = if daemon.is_connected() {
                    "running"
                } else {
                    "not running"
                };
                let (active, pending) = (status.active_count, status.pending_notices);
                self.add(
                    "daemon",
                    Finding::Ok,
                    format!("{standing}; active cells: {active}, pending notices: {pending}"),
                );
            }
            Err(Trouble::Absent) => self.add(
                "daemon",
                Finding::Ok,
                "not running; `cellkeep eval` starts it",
            ),
            Err(trouble) => self.add("daemon", Finding::Failed, Failure::from(trouble).message),
        }
        if let Some(warning) = managers.folder.losses() {
            self.add("store", Finding::Warning, warning);
        }
        for peer in managers.private().await {
            for why in managers.list_one(peer, 0).await.unreachable {
                self.add("private manager", Finding::Warning, why);
            }
        }
        Ok(())
    }

    async fn check_kernels(&mut self, manager: &Manager) {
        let session = manager.session("doctor");
        let opened = session.open(Default::default(), Vec::new());
        self.sandbox = manager.info().sandbox;
        match (self.sandbox, opened) {
            (None, Err(error)) => return self.add("sandbox", Finding::Failed, error.message),
            (Some(level), opened) => {
                match level {
                    SandboxLevel::Off => {
                        self.add("sandbox", Finding::Warning, "off: cells run unconfined")
                    }
                    level => self.add(
                        "sandbox",
                        Finding::Ok,
                        format!("{} is in force", level.as_str()),
                    ),
                }
                match opened.map(|settings| settings.workspace.unwrap_or_default()) {
                    Ok(workspace) if access(&workspace, Access::WRITE_OK).is_err() => {
                        let detail = format!("{}: cells cannot write there", workspace.display());
                        self.add("workspace", Finding::Warning, detail);
                    }
                    Ok(workspace) => {
                        self.add("workspace", Finding::Ok, workspace.display().to_string())
                    }
                    Err(error) => return self.add("workspace", Finding::Failed, error.message),
                }
            }
            (None, Ok(_)) => self.add(
                "sandbox",
                Finding::Failed,
                "the level asked for cannot be had",
            ),
        }
        for language in [Language::Python, Language::JavaScript] {
            match try_kernel(manager, language).await {
                Ok(found) => self.add(language.title(), Finding::Ok, found),
                Err(failure) => self.add(language.title(), Finding::Failed, failure.message),
            }
        }
    }

    fn text(&self) -> String {
        let width = self
            .checks
            .iter()
            .map(|check| check.name.len())
            .max()
            .unwrap_or_default();
        let rows = self.checks.iter().map(
            |Check {
                 name,
                 result,
                 detail,
             }| {
                let mark = match result {
                    Finding::Ok => Tone::Good.paint("ok     "),
                    Finding::Warning => Tone::Busy.paint("warning"),
                    Finding::Failed => Tone::Bad.paint("failed "),
                };
                format!("{mark}  {name:width$}  {}\n", safe_line(detail))
            },
        );
        format!("cellkeep {}\n{}", self.version, rows.collect::<String>())
    }
}

/// Only a cell that has run shows that the interpreter and the sandbox work together.
async fn try_kernel(manager: &Manager, language: Language) -> Result<String, Failure> {
    let found = manager.check(language)?;
    let trial = Run::new(language, "6 * 7")
        .timeout(TRIAL_PATIENCE)
        .on_timeout(OnTimeout::Error);
    let cell = manager.session("doctor").run(trial).await?;
    if cell.value.as_deref() == Some("42") {
        return Ok(format!("{found}; a trial cell ran"));
    }
    let why = cell
        .error
        .as_ref()
        .map_or_else(|| cell.headline(), |error| error.message.clone());
    Err(Failure::new(format!("{found}; a trial cell failed: {why}")))
}
