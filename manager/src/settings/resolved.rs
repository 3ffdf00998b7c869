//! Settings with every default filled in and every value checked.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use cellkeep_kernel::{KernelSpec, Language};
use cellkeep_sandbox::{Level, Policy};

use super::rules::existing;
use super::table::Values;
use super::{NetworkMax, Packages, Sandbox, Settings, Streams, WorkspaceMode};
use crate::output::Bounds;
use crate::{Error, Result, folders};

const MIB: u64 = 1024 * 1024;
const PYTHON_MEMORY_MB: u64 = 4096;
const JAVASCRIPT_MEMORY_MB: u64 = 512;

/// It dereferences to the value of each setting.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Resolved {
    values: Values,
    /// An error if the host cannot give what was asked, which refuses sessions but no manager.
    level: Result<Level, String>,
}

impl Deref for Resolved {
    type Target = Values;

    fn deref(&self) -> &Values {
        &self.values
    }
}

impl Resolved {
    /// Each setting's own check is in the table. Only what joins several of them belongs here.
    pub fn new(given: Settings) -> Result<Self> {
        let mut values = Values::check(given.clone())?;
        values.timeout = values.timeout.min(values.hard_limit_max);
        values.hard_limit = values.hard_limit.min(values.hard_limit_max);
        if let (None, Some(memory_mb)) = (given.rollback_max_mb, values.memory_mb) {
            values.rollback_max_mb = memory_mb;
        }
        if values.workspace.is_none() {
            let current = existing("workspace", Path::new("."))?;
            values.workspace = Some(Settings::workspace_for(&current));
        }
        let level = level(values.sandbox, values.sandbox_min)?;
        if let Ok(level) = level {
            values.sandbox =
                serde_json::from_value(level.as_str().into()).expect("a setting names each level");
        }
        fit_network(&mut values, level.as_ref().map_or(true, |it| it.confines()))?;
        if level.as_ref().is_ok_and(|level| level.has_machine()) {
            fit_machine(&mut values, &given)?;
        }
        let resolved = Self { values, level };
        if resolved.level().map_or(true, Level::confines) {
            resolved.refuse_planted_links(&given)?;
        }
        Ok(resolved)
    }

    fn refuse_planted_links(&self, given: &Settings) -> Result<()> {
        let writable: Vec<_> = self
            .chosen_workspace()
            .into_iter()
            .chain(&self.write)
            .cloned()
            .collect();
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
        (self.chosen_workspace().cloned()).unwrap_or_else(|| scratch.join("workspace"))
    }

    /// `None` for a private one.
    fn chosen_workspace(&self) -> Option<&PathBuf> {
        (self.workspace.as_ref()).filter(|folder| *folder != Path::new(Settings::PRIVATE_WORKSPACE))
    }

    /// A private workspace has no real folder to be kept from.
    pub fn is_staged(&self) -> bool {
        self.workspace_mode == WorkspaceMode::Staged && self.chosen_workspace().is_some()
    }

    pub fn output_bounds(&self) -> Bounds {
        Bounds {
            head_bytes: self.head_bytes,
            tail_bytes: self.tail_bytes,
            max_columns: self.max_columns,
            spill_bytes: self.spill_mb * MIB,
        }
    }

    pub fn spill_total_bytes(&self) -> u64 {
        self.spill_total_mb * MIB
    }

    /// Makes the scratch folder, and a private workspace inside it.
    pub fn make_scratch(&self, scratch: &Path) -> Result<()> {
        match self.chosen_workspace() {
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
            set_env: self
                .set_env
                .iter()
                .flatten()
                .map(|(name, text)| (name.clone(), text.clone()))
                .collect(),
            network: self.network,
            memory_mb: self.memory_mb.unwrap_or(usual_memory_mb),
            max_processes: self.max_processes,
            temp_mb: self.temp_mb,
            is_staged: false,
            own_files: None,
        };
        cellkeep_sandbox::check_policy(&policy).map_err(|refusal| Error::unavailable(refusal.0))?;
        let mut spec = KernelSpec::new(policy);
        spec.python.clone_from(&self.python);
        (spec.rollback, spec.rollback_max_mb) = (self.rollback, self.rollback_max_mb);
        spec.interrupt_grace = self.interrupt_grace;
        spec.parallel_width = self.parallel_width;
        spec.splits_streams = self.streams == Streams::Split;
        spec.machine.linux.clone_from(&self.vm_kernel);
        spec.machine.is_emulated = self.vm_emulation == Some(true);
        Ok(spec)
    }

    /// The session's own settings, such that opening with them again gives the same session.
    pub fn to_settings(&self) -> Settings {
        let mut settings = self.restate();
        settings.sandbox.take_if(|_| self.level.is_err());
        settings
    }
}

/// Refuses more than the operator allows, and settles what `packages` comes to.
fn fit_network(values: &mut Values, is_confined: bool) -> Result<()> {
    let needs = [
        (values.network, "network", NetworkMax::All),
        (!is_confined, "sandbox off", NetworkMax::All),
        (
            !values.allow_hosts.is_empty(),
            "allowHosts",
            NetworkMax::Hosts,
        ),
        (!values.secrets.is_empty(), "secrets", NetworkMax::Hosts),
        (
            values.packages == Packages::Allow,
            "packages allow",
            NetworkMax::Hosts,
        ),
    ];
    let too_much = needs
        .iter()
        .find(|(is_set, _, need)| *is_set && *need > values.network_max);
    if let Some((_, setting, _)) = too_much {
        return Err(Error::invalid(format!(
            "{setting} gives more of the network than the operator's networkMax allows. Do without it."
        )));
    }
    if values.network {
        values.packages = Packages::Allow;
    } else if values.network_max == NetworkMax::None {
        values.packages = Packages::Deny;
    }
    Ok(())
}

/// Stages the workspace, and refuses what a virtual machine cannot do.
fn fit_machine(values: &mut Values, given: &Settings) -> Result<()> {
    values.workspace_mode = WorkspaceMode::Staged;
    let is_direct = given.workspace_mode == Some(WorkspaceMode::Direct);
    let lacking = [
        (is_direct, "workspaceMode direct", "Ask for staged"),
        (values.network, "network", "List the hosts in allowHosts"),
        (values.persist, "persist", "Do without it"),
    ];
    match lacking.iter().find(|(is_set, ..)| *is_set) {
        Some((_, setting, remedy)) => Err(Error::invalid(format!(
            "{setting} is not available under the vm sandbox. {remedy}."
        ))),
        None => Ok(()),
    }
}

fn level(asked: Sandbox, least: Level) -> Result<Result<Level, String>> {
    let asked = match asked {
        Sandbox::Auto => (least > Level::Basic).then_some(least),
        Sandbox::Vm => Some(Level::Vm),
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
