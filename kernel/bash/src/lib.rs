//! Internal to cellkeep, with no stable interface: the bash kernel.
//!
//! This crate finds bash and starts the embedded program of `guest/`, which feeds it the cells.

use std::mem::take;
use std::path::{Path, PathBuf};

use cellkeep_keeper::driver::{self, Dialect, Program, StartError, Starter, sealed};
use cellkeep_kernel::{
    BoxFuture, CellRequest, JsonText, Kernel, KernelSpec, LaunchError, Launcher,
};
use cellkeep_sandbox::{Needs, Plan};

const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cellkeep-bash"));

/// Starts bash kernels.
#[derive(Clone, Copy)]
pub struct BashLauncher {
    python_needs: fn(&KernelSpec) -> Result<Needs, LaunchError>,
}

impl BashLauncher {
    /// `python_needs` says how to reach the session's Python. Where it fails, the shell goes without.
    pub fn new(python_needs: fn(&KernelSpec) -> Result<Needs, LaunchError>) -> Self {
        Self { python_needs }
    }

    /// It blocks, as the search for Python does.
    fn program(self, spec: &KernelSpec) -> Result<Program, LaunchError> {
        let plan = |needs| Plan::new(&spec.policy, &needs).map_err(cannot_start);
        let with_python = (self.python_needs)(spec).and_then(plan);
        Ok(Program {
            plan: with_python.or_else(|_| plan(Needs::default()))?,
            executable: find_bash(spec)?,
            venv: None,
            dialect: Box::new(BashDialect),
        })
    }

    async fn start(self, spec: KernelSpec) -> Result<Box<dyn Kernel>, LaunchError> {
        let forking = tokio::task::spawn_blocking({
            let spec = spec.clone();
            move || {
                let program = self.program(&spec)?;
                cellkeep_sandbox::pass_on_git_identity(&spec.policy);
                let starter = sealed("cellkeep-starter", GUEST).and_then(|it| Starter::spawn(&it));
                let starter = starter.map_err(cannot_start)?;
                let forked = starter.fork_keeper(program.plan.outline(), &[]);
                Ok((program, forked.map_err(cannot_start)?.0, starter))
            }
        });
        let (program, ends, starter) = forking.await.map_err(cannot_start)??;
        let started = driver::start(ends, &spec, program).await;
        started.map_err(|error| match error {
            StartError::Refused(why) | StartError::Died(why) => cannot_start(why),
            StartError::NoKeeper => cannot_start(starter.last_words()),
        })
    }
}

impl Launcher for BashLauncher {
    fn launch(&self, spec: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>> {
        Box::pin(self.start(spec))
    }

    fn check(&self, spec: &KernelSpec) -> Result<String, LaunchError> {
        Plan::new(&spec.policy, &Needs::default()).map_err(cannot_start)?;
        Ok(format!("bash at {}", find_bash(spec)?.display()))
    }
}

/// The system's own comes first. Whichever it is, it runs only once it is confined.
fn find_bash(spec: &KernelSpec) -> Result<PathBuf, LaunchError> {
    let environment = cellkeep_sandbox::environment(&spec.policy);
    let path = environment.iter().filter(|(name, _)| name == "PATH");
    let on_path = path.flat_map(|(_, folders)| folders.split(':'));
    let folders = ["/bin", "/usr/bin"].into_iter().chain(on_path);
    let mut candidates = folders.map(|folder| Path::new(folder).join("bash"));
    let found = candidates.find(|bash| bash.is_absolute() && bash.is_file());
    found.ok_or_else(|| cannot_start("there is no bash in /bin or on PATH; install it"))
}

fn cannot_start(why: impl std::fmt::Display) -> LaunchError {
    LaunchError(format!("cannot start a bash kernel: {why}"))
}

struct BashDialect;

impl Dialect for BashDialect {
    fn for_copy(&self) -> Option<Box<dyn Dialect>> {
        Some(Box::new(Self))
    }

    /// Text is assigned as it is, and any other value as its JSON. The manager has checked the names.
    fn inline_bindings(&self, cell: &mut CellRequest) {
        let assign = |(name, json): &(String, JsonText)| {
            let text: String =
                serde_json::from_str(json.as_str()).unwrap_or_else(|_| json.to_string());
            let quoted = text
                .replace('\\', "\\\\")
                .replace('\'', "\\'")
                .replace('\n', "\\n");
            // An old array, reference or integer of that name would take the text for something else.
            format!(
                "builtin unset -n {name}; builtin unset -v {name} || exit 2; {name}=$'{quoted}'; "
            )
        };
        let assignments: String = take(&mut cell.bindings).inputs.iter().map(assign).collect();
        cell.code.insert_str(0, &assignments);
    }

    /// A subshell keeps the command line that `guest/src/shell.rs` gave the shell.
    fn name_of(&self, command_line: &str) -> Option<&'static str> {
        (command_line.starts_with("bash --norc --noprofile --noediting"))
            .then_some("a background job of the shell")
    }
}
