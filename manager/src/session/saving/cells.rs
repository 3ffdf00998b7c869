//! The hidden cells that make a kernel write or read its part of a save.

use std::path::Path;
use std::time::Duration;

use cellkeep_kernel::{Ending, Kernel, Language};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::clause;
use crate::cell::Host;
use crate::session::{SessionCore, hidden_cell};
use crate::wording::one_line;

/// How long one variable may take with nothing to show, and a second more for this much memory.
const STALL: Duration = Duration::from_secs(10);
const BYTES_A_SECOND: u64 = 64 << 20;
const REASON_CHARS: usize = 300;

/// What a kernel says of its names.
#[derive(Deserialize)]
pub(super) struct Report {
    pub done: Vec<String>,
    /// Each with the reason.
    pub skipped: Vec<(String, String)>,
}

/// A hidden cell that gave no report. Its kernel is fit only to be shut down.
pub(super) struct Failure {
    /// The variable that it was working on.
    pub name: Option<String>,
    pub why: String,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { name: None, why }
    }
}

impl SessionCore {
    /// Has a kernel append its part to the file at `path`.
    pub(super) async fn write_part(
        &self,
        (language, kernel): (Language, &mut dyn Kernel),
        path: &Path,
        leave_out: &[&str],
    ) -> Result<Report, Failure> {
        let mut asked = json!({ "path": path.to_string_lossy(), "leaveOut": leave_out });
        let mut is_list_cut = false;
        if language == Language::Bash {
            // Only the kernel knows which of the shell's variables a cell has set.
            let own = kernel.variables().await?;
            is_list_cut = own.len() >= cellkeep_kernel::limits::VARIABLES;
            let own = own.iter().filter(|it| it.type_name != "function");
            asked["names"] = own
                .map(|it| format!("{} ", it.name))
                .collect::<String>()
                .into();
        }
        let memory = kernel.usage().await.memory_bytes;
        let patience = STALL + Duration::from_secs(memory / BYTES_A_SECOND);
        let mut report = (self.run_hidden((language, kernel), "save", asked, patience)).await?;
        if is_list_cut {
            let why = "only the variables among a shell's first 1,000 names are saved";
            report.skipped.push(("*".into(), why.into()));
        }
        Ok(report)
    }

    /// Has a fresh kernel read its part. Only Python's may start elsewhere than at 0.
    pub(super) async fn read_part(
        &self,
        kernel: (Language, &mut dyn Kernel),
        path: &Path,
        offset: u64,
    ) -> Result<Report, Failure> {
        let asked = json!({ "path": path.to_string_lossy(), "offset": offset });
        (self.run_hidden(kernel, "load", asked, self.settings.hard_limit)).await
    }

    async fn run_hidden(
        &self,
        (language, kernel): (Language, &mut dyn Kernel),
        deed: &str,
        asked: Value,
        patience: Duration,
    ) -> Result<Report, Failure> {
        // A JSON string is a literal in both of these languages.
        let text = Value::from(asked.to_string());
        let code = match (language, deed) {
            (Language::Bash, "save") => include_str!("save.bash").into(),
            (Language::Bash, _) => include_str!("load.bash").into(),
            // An import in the prelude would not look where a cell's does.
            (Language::JavaScript, _) => {
                format!("await __saving__.{deed}({text}, (source) => import(source))")
            }
            _ => format!("__saving__.{deed}({text})"),
        };
        let tools = self.tools().list(&self.services.tools());
        let (mut request, sink) = hidden_cell::request(deed, language, code, tools);
        if language == Language::Bash {
            // Cells of a staged session may work in a private copy, at another path.
            let home = self.home().map_err(clause)?;
            let workspace = &home.policy().workspace;
            let inputs = [
                ("path", asked["path"].clone()),
                ("names", asked["names"].as_str().unwrap_or_default().into()),
                ("workspace", workspace.to_string_lossy().into()),
                ("scratch", self.scratch.to_string_lossy().into()),
            ];
            let inputs = inputs.map(|(name, text)| (format!("__cellkeep_{name}"), text.into()));
            request.bindings.inputs = inputs.into();
        }
        let stalled = async {
            while timeout(patience, sink.moved.notified()).await.is_ok() {}
            format!("it made no progress for {} s", patience.as_secs())
        };
        let outcome = tokio::select! {
            outcome = timeout(self.settings.hard_limit, kernel.run(request)) => outcome,
            why = stalled => return Err(blame(&sink, &why)),
        };
        let outcome = outcome.map_err(|_| "it took longer than hardLimit".to_owned())?;
        let why = match outcome.ending {
            Ending::Completed { .. } => {
                let said = sink.last_words(usize::MAX);
                let data = outcome.verdict.data.and_then(|data| data.json.ok());
                // A shell has no data, so its report is its last line.
                let last_line = || said.lines().next_back();
                let json = data.as_ref().map(|it| it.as_str()).or_else(last_line);
                let report = serde_json::from_str(json.unwrap_or_default());
                return report.map_err(|_| "the kernel gave no report".to_owned().into());
            }
            Ending::Raised(_) if language == Language::Bash => sink.last_words(REASON_CHARS),
            Ending::Raised(error) => format!("{}: {}", error.name, error.message),
            Ending::Crashed(error) | Ending::OutOfMemory(error) => error.message,
            Ending::KernelGone(why) => why,
        };
        Err(blame(&sink, &why))
    }
}

fn blame(sink: &hidden_cell::HiddenSink, why: &str) -> Failure {
    Failure {
        name: Some(sink.place.lock().clone()).filter(|name| !name.is_empty()),
        why: one_line(why, REASON_CHARS).trim_end_matches('.').into(),
    }
}
