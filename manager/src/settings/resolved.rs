//! Settings with every default filled in and every value checked.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cellkeep_kernel::{KernelSpec, Language};
use cellkeep_sandbox::{Level, Policy};

use super::{OnTimeout, Sandbox, Settings};
use crate::output::Bounds;
use crate::{Error, Result, folders};

const MIB: u64 = 1024 * 1024;
const PYTHON_MEMORY_MB: u64 = 4096;
const JAVASCRIPT_MEMORY_MB: u64 = 512;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Resolved {
    pub timeout: Duration,
    pub on_timeout: OnTimeout,
    pub foreground_limit: Option<Duration>,
    pub hard_limit: Duration,
    pub hard_limit_max: Duration,
    pub idle_timeout: Duration,
    pub output: Bounds,
    pub spill_total_bytes: u64,
    /// An error if the host cannot give what was asked, which refuses sessions but no manager.
    level: Result<Level, String>,
    interrupt_grace: Option<Duration>,
    rollback: bool,
    rollback_max_mb: u64,
    /// `None` is a private one.
    workspace: Option<PathBuf>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    env: Vec<String>,
    network: bool,
    python: Option<PathBuf>,
    memory_mb: Option<u64>,
    max_processes: u32,
    temp_mb: u64,
    parallel_width: u32,
}

impl Resolved {
    pub fn new(given: Settings) -> Result<Self> {
        let time =
            |name, value: Option<f64>| value.map(|it| Settings::seconds(name, it)).transpose();
        let period = |name, value: Option<f64>| match time(name, value)? {
            Some(Duration::ZERO) => Err(Error::invalid(format!("{name} must be more than 0."))),
            period => Ok(period),
        };
        let seconds = Duration::from_secs;
        let hard_limit_max =
            period("hardLimitMax", given.hard_limit_max)?.unwrap_or(seconds(86_400));
        let hard_limit = period("hardLimit", given.hard_limit)?.unwrap_or(seconds(1800));
        let most_mb = 1 << 30;
        let memory_mb = (given.memory_mb)
            .map(|mb| within("memoryMb", mb, 1, most_mb))
            .transpose()?;
        // Without either setting, the larger of the languages' limits spares both.
        let rollback_max_mb = given.rollback_max_mb.or(memory_mb);
        let resolved = Self {
            timeout: time("timeout", given.timeout)?
                .unwrap_or(seconds(30))
                .min(hard_limit_max),
            on_timeout: given.on_timeout.unwrap_or(OnTimeout::Detach),
            foreground_limit: period("foregroundLimit", given.foreground_limit)?,
            hard_limit: hard_limit.min(hard_limit_max),
            hard_limit_max,
            idle_timeout: period("idleTimeout", given.idle_timeout)?.unwrap_or(seconds(86_400)),
            output: Bounds {
                head_bytes: within("headBytes", given.head_bytes.unwrap_or(20_480), 0, 64 << 20)?,
                tail_bytes: within("tailBytes", given.tail_bytes.unwrap_or(51_200), 0, 64 << 20)?,
                max_columns: given.max_columns.unwrap_or(768),
                spill_bytes: within("spillMb", given.spill_mb.unwrap_or(256), 0, most_mb)? * MIB,
            },
            spill_total_bytes: within(
                "spillTotalMb",
                given.spill_total_mb.unwrap_or(4096),
                0,
                most_mb,
            )? * MIB,
            level: level(
                given.sandbox.unwrap_or(Sandbox::Auto),
                given.sandbox_min.unwrap_or(Level::Off),
            )?,
            interrupt_grace: time("interruptGrace", given.interrupt_grace)?,
            rollback: given.rollback.unwrap_or(true),
            rollback_max_mb: within(
                "rollbackMaxMb",
                rollback_max_mb.unwrap_or(PYTHON_MEMORY_MB),
                0,
                most_mb,
            )?,
            workspace: workspace(given.workspace.clone())?,
            read: all_existing("read", &given.read)?,
            write: all_existing("write", &given.write)?,
            env: variable_names(given.env.clone().unwrap_or_default())?,
            network: given.network.unwrap_or(false),
            python: given.python.clone().map(interpreter).transpose()?,
            memory_mb,
            max_processes: within(
                "maxProcesses",
                given.max_processes.unwrap_or(256),
                1,
                1 << 22,
            )?,
            temp_mb: within("tempMb", given.temp_mb.unwrap_or(16_384), 1, most_mb)?,
            parallel_width: within("parallelWidth", given.parallel_width.unwrap_or(4), 1, 256)?,
        };
        if resolved.level().map_or(true, Level::confines) {
            resolved.refuse_planted_links(&given)?;
        }
        Ok(resolved)
    }

    fn refuse_planted_links(&self, given: &Settings) -> Result<()> {
        let writable: Vec<_> = self.workspace.iter().chain(&self.write).cloned().collect();
        let named = [
            ("workspace", given.workspace.as_slice()),
            ("read", given.read.as_deref().unwrap_or_default()),
            ("write", given.write.as_deref().unwrap_or_default()),
        ];
        for (setting, paths) in named {
            for path in paths {
                cellkeep_sandbox::refuse_planted_link(setting, path, &writable)
                    .map_err(|refusal| Error::invalid(refusal.0))?;
            }
        }
        Ok(())
    }

    pub fn level(&self) -> Result<Level> {
        self.level.clone().map_err(Error::unavailable)
    }

    /// The folder that cells work in, given the session's scratch folder.
    pub fn workspace(&self, scratch: &Path) -> PathBuf {
        self.workspace
            .clone()
            .unwrap_or_else(|| scratch.join("workspace"))
    }

    /// Makes the scratch folder, and a private workspace inside it.
    pub fn make_scratch(&self, scratch: &Path) -> Result<()> {
        match self.workspace {
            Some(_) => folders::make_private(scratch),
            None => folders::make_private(&self.workspace(scratch)),
        }
    }

    pub fn kernel_spec(
        &self,
        language: Language,
        scratch: &Path,
        hidden: &[PathBuf],
    ) -> Result<KernelSpec> {
        let usual_memory_mb = if language.is_embedded() {
            JAVASCRIPT_MEMORY_MB
        } else {
            PYTHON_MEMORY_MB
        };
        let policy = Policy {
            level: self.level()?,
            workspace: self.workspace(scratch),
            scratch: scratch.to_owned(),
            read: self.read.clone(),
            write: self.write.clone(),
            hidden: hidden.to_vec(),
            env: self.env.clone(),
            network: self.network,
            memory_mb: self.memory_mb.unwrap_or(usual_memory_mb),
            max_processes: self.max_processes,
            temp_mb: self.temp_mb,
        };
        cellkeep_sandbox::check_policy(&policy).map_err(|refusal| Error::unavailable(refusal.0))?;
        let mut spec = KernelSpec::new(policy);
        spec.python.clone_from(&self.python);
        (spec.rollback, spec.rollback_max_mb) = (self.rollback, self.rollback_max_mb);
        spec.interrupt_grace = self.interrupt_grace;
        spec.parallel_width = self.parallel_width;
        Ok(spec)
    }

    /// The session's own settings, such that opening with them again gives the same session.
    pub fn to_settings(&self) -> Settings {
        let seconds = |time: Duration| time.as_secs_f64();
        Settings {
            timeout: Some(seconds(self.timeout)),
            on_timeout: Some(self.on_timeout),
            foreground_limit: self.foreground_limit.map(seconds),
            hard_limit: Some(seconds(self.hard_limit)),
            interrupt_grace: self.interrupt_grace.map(seconds),
            rollback: Some(self.rollback),
            rollback_max_mb: Some(self.rollback_max_mb),
            sandbox: self.level().ok().map(|level| {
                serde_json::from_value(level.as_str().into()).expect("a setting names each level")
            }),
            workspace: self
                .workspace
                .clone()
                .or(Some(Settings::PRIVATE_WORKSPACE.into())),
            read: Some(self.read.clone()),
            write: Some(self.write.clone()),
            env: Some(self.env.clone()),
            network: Some(self.network),
            python: self.python.clone(),
            memory_mb: self.memory_mb,
            max_processes: Some(self.max_processes),
            temp_mb: Some(self.temp_mb),
            head_bytes: Some(self.output.head_bytes),
            tail_bytes: Some(self.output.tail_bytes),
            max_columns: Some(self.output.max_columns),
            spill_mb: Some(self.output.spill_bytes / MIB),
            parallel_width: Some(self.parallel_width),
            idle_timeout: Some(seconds(self.idle_timeout)),
            ..Settings::default()
        }
    }
}

fn within<T: PartialOrd + std::fmt::Display>(name: &str, value: T, least: T, most: T) -> Result<T> {
    if least <= value && value <= most {
        Ok(value)
    } else {
        Err(Error::invalid(format!(
            "{name} is {value}; give a number from {least} to {most}."
        )))
    }
}

fn level(asked: Sandbox, least: Level) -> Result<Result<Level, String>> {
    let asked = match asked {
        Sandbox::Auto => (least > Level::Basic).then_some(least),
        Sandbox::Strict => Some(Level::Strict),
        Sandbox::Basic => Some(Level::Basic),
        Sandbox::Off => Some(Level::Off),
    };
    match asked {
        Some(asked) if asked < least => Err(Error::invalid(format!(
            "sandbox is {}, but the operator's sandboxMin is {least}. Ask for {least} or auto.",
            asked.as_str(),
            least = least.as_str(),
        ))),
        _ => Ok(cellkeep_sandbox::choose_level(asked).map_err(|refusal| refusal.0)),
    }
}

fn workspace(given: Option<PathBuf>) -> Result<Option<PathBuf>> {
    let folder = match given {
        Some(folder) => folder,
        None => Settings::workspace_for(&existing("workspace", Path::new("."))?),
    };
    if folder == Path::new(Settings::PRIVATE_WORKSPACE) {
        return Ok(None);
    }
    let folder = existing("workspace", &folder)?;
    if !folder.is_dir() {
        return Err(Error::invalid(format!(
            "workspace {folder:?} is a file; give a folder."
        )));
    }
    Ok(Some(folder))
}

fn existing(setting: &str, path: &Path) -> Result<PathBuf> {
    let bad = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!(
            "{setting} names {path:?}: {cause}. Give a path that exists."
        ))
    };
    let resolved = path.canonicalize().map_err(|error| bad(&error))?;
    // Settings travel as JSON.
    resolved
        .to_str()
        .ok_or_else(|| bad(&"the name is not UTF-8"))?;
    Ok(resolved)
}

fn all_existing(setting: &str, paths: &Option<Vec<PathBuf>>) -> Result<Vec<PathBuf>> {
    paths
        .iter()
        .flatten()
        .map(|path| existing(setting, path))
        .collect()
}

fn variable_names(names: Vec<String>) -> Result<Vec<String>> {
    // The entry is not quoted back: it may hold a secret.
    if names
        .iter()
        .any(|name| name.is_empty() || name.contains(['=', '\0']))
    {
        return Err(Error::invalid(
            "env takes the names of variables to pass on, with no values.",
        ));
    }
    Ok(names)
}

/// A bare name is left for a search of PATH. Links stay, since a venv's interpreter is one.
fn interpreter(python: PathBuf) -> Result<PathBuf> {
    if python.components().count() == 1 && python.file_name().is_some() {
        return Ok(python);
    }
    std::path::absolute(&python)
        .map_err(|error| Error::invalid(format!("python is {python:?}: {error}.")))
}
