//! `doctor`: what this host gives, what is in force, and what to mend.

use std::time::Duration;

use cellkeep::{Language, Manager, OnTimeout, Run, SandboxLevel, Status};
use cellkeep_sandbox::Layer;
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::managers::Managers;
use crate::config::{Config, SettingsArgs};
use crate::console::colour::{GREEN, RED, YELLOW, paint};
use crate::console::terminal::safe_line;
use crate::console::{Failure, Printer};
use crate::daemon::LastStart;
use crate::daemon::connection::CallError;
use crate::upstream::Upstreams;

const TRIAL_PATIENCE: Duration = Duration::from_secs(120);
const WORK_TRIAL: &str = include_str!("doctor_trial.py");
const PATCH_TRIAL: &str = include_str!("doctor_patches.py");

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

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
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
    match Upstreams::check(&config) {
        Ok(names) if names.is_empty() => {}
        Ok(names) => report.add("MCP servers", Finding::Ok, names.join(", ")),
        Err(failure) => report.add("MCP servers", Finding::Failed, failure.message),
    }
    report.check_layers();
    if let Err(failure) = report.check_managers(&config).await {
        report.add("state folder", Finding::Failed, failure.message);
    }
    match config.builder().start() {
        Ok(manager) => {
            report.check_kernels(&manager, &config).await;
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
            Err(CallError::Absent) if config.forbids_auto_start => {
                self.add(
                    "daemon",
                    Finding::Warning,
                    "not running, and auto_start is false",
                );
            }
            Err(CallError::Absent) => self.add(
                "daemon",
                Finding::Ok,
                "not running; `cellkeep eval` starts it",
            ),
            Err(error) => self.add("daemon", Finding::Failed, Failure::from(error).message),
        }
        if let Some(start) = LastStart::read(&managers.folder).filter(|_| daemon.is_connected()) {
            self.check_changes(&start);
        }
        if let Some(warning) = managers.folder.losses() {
            self.add("store", Finding::Warning, warning);
        }
        for client in managers.private().await {
            for why in managers.list_one(client, 0).await.unreachable {
                self.add("private manager", Finding::Warning, why);
            }
        }
        Ok(())
    }

    fn check_changes(&mut self, start: &LastStart) {
        match start.changes() {
            Ok(names) if names.is_empty() => {}
            Ok(names) => {
                let detail = format!(
                    "changed since the daemon started: {}; restart it to apply them",
                    names.join(", ")
                );
                self.add("daemon's settings", Finding::Warning, detail);
            }
            Err(failure) => self.add("daemon's settings", Finding::Failed, failure.message),
        }
    }

    /// A kernel can start in a sandbox that keeps it from its libraries or its workspace.
    async fn check_work(&mut self, manager: &Manager, interpreter: &str, is_writable: bool) {
        // The description of an interpreter ends with the well-known packages that it has.
        let packages = interpreter.rsplit_once(", with ").map_or("", |it| it.1);
        let package = json!(packages.split([',', ';']).next().unwrap_or_default());
        let work = |call: &str| format!("{WORK_TRIAL}\nreport({call})");
        let mut trials = vec![("imports", work(&format!("try_imports({package})")))];
        if is_writable {
            trials.push(("workspace write", work("try_write()")));
        }
        trials.push(("Python's internals", PATCH_TRIAL.into()));
        for (name, code) in trials {
            let (result, detail) = try_work(manager, code)
                .await
                .unwrap_or_else(|failure| (Finding::Failed, failure.message));
            self.add(name, result, detail);
        }
    }

    async fn check_kernels(&mut self, manager: &Manager, config: &Config) {
        let session = manager.session("doctor");
        let opened = session.open(Default::default(), Vec::new());
        self.sandbox = manager.info().sandbox;
        let mut is_writable = true;
        match (self.sandbox, opened) {
            (None, Err(error)) => return self.add("sandbox", Finding::Failed, error.message),
            (Some(level), opened) => {
                match level {
                    level if !level.confines() => {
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
                        is_writable = false;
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
        let has_machine = self.sandbox.is_some_and(SandboxLevel::has_machine);
        if has_machine && !self.check_machine(config) {
            return;
        }
        for language in [Language::Python, Language::JavaScript, Language::Bash] {
            match try_kernel(manager, language).await {
                Ok(found) => {
                    self.add(language.title(), Finding::Ok, &found);
                    if language == Language::Python {
                        self.check_work(manager, &found, is_writable).await;
                    }
                }
                // A host without bash is still fit for the others, and a machine runs no JavaScript.
                Err(failure)
                    if language == Language::Bash || (has_machine && language.is_embedded()) =>
                {
                    self.add(language.title(), Finding::Warning, failure.message)
                }
                Err(failure) => self.add(language.title(), Finding::Failed, failure.message),
            }
        }
        self.list_jupyter_kernels(manager, config);
    }

    /// Says whether every part of a virtual machine is there.
    fn check_machine(&mut self, config: &Config) -> bool {
        let settings = &config.settings;
        let is_emulated = settings.vm_emulation == Some(true);
        let parts = cellkeep_vm::check_parts(settings.vm_kernel.clone(), is_emulated);
        let is_whole = parts.iter().all(|(_, found)| found.is_ok());
        for (name, found) in parts {
            match found {
                Ok(detail) => self.add(name, Finding::Ok, detail),
                Err(why) => self.add(name, Finding::Failed, why),
            }
        }
        is_whole
    }

    /// None is started, since some take many seconds.
    fn list_jupyter_kernels(&mut self, manager: &Manager, config: &Config) {
        for kernel in config.builder().jupyter_kernels() {
            let also = kernel.alias.map(|alias| format!("; also called {alias}"));
            match manager.check(kernel.name) {
                Ok(found) => self.add(
                    kernel.name.title(),
                    Finding::Ok,
                    found + &also.unwrap_or_default(),
                ),
                Err(error) => self.add(kernel.name.title(), Finding::Warning, error.message),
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
                    Finding::Ok => paint(GREEN, "ok     "),
                    Finding::Warning => paint(YELLOW, "warning"),
                    Finding::Failed => paint(RED, "failed "),
                };
                format!("{mark}  {name:width$}  {}\n", safe_line(detail))
            },
        );
        format!("cellkeep {}\n{}", self.version, rows.collect::<String>())
    }
}

async fn try_work(manager: &Manager, code: String) -> Result<(Finding, String), Failure> {
    let trial = Run::new(Language::Python, code)
        .timeout(TRIAL_PATIENCE)
        .on_timeout(OnTimeout::Error);
    let cell = manager.session("doctor").run(trial).await?;
    // The cell's own `output` has long lines cut.
    let output = manager.cell(&cell.run_id)?.output(0, None).text;
    match serde_json::from_str(output.lines().last().unwrap_or_default()) {
        Ok(found) => Ok(found),
        Err(_) => {
            let why = cell
                .error
                .as_ref()
                .map_or_else(|| cell.headline(), |it| it.message.clone());
            Err(Failure::new(format!("a trial cell failed: {why}")))
        }
    }
}

/// Only a cell that has run shows that the interpreter and the sandbox work together.
async fn try_kernel(manager: &Manager, language: Language) -> Result<String, Failure> {
    let found = manager.check(language)?;
    let code = match language {
        Language::Bash => "printf $((6 * 7))",
        _ => "6 * 7",
    };
    let trial = Run::new(language, code)
        .timeout(TRIAL_PATIENCE)
        .on_timeout(OnTimeout::Error);
    let cell = manager.session("doctor").run(trial).await?;
    if cell.value.as_ref().unwrap_or(&cell.output) == "42" {
        return Ok(format!("{found}; a trial cell ran"));
    }
    let why = cell
        .error
        .as_ref()
        .map_or_else(|| cell.headline(), |error| error.message.clone());
    Err(Failure::new(format!("{found}; a trial cell failed: {why}")))
}
