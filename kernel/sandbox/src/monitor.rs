//! Confines the monitor of a virtual machine, and gives it the files that the machine may see.

use std::collections::BTreeMap;
use std::path::Path;

use crate::layout::{Mount, ROOT_OF_COPIES, layout_for_copy};
use crate::paths::within;
use crate::{Needs, Plan, Policy, SandboxError};

/// Where the monitor finds the machine's root. Landlock grants this folder whole, and the mounts in
/// it say what may be written.
pub const EXPORT: &str = ROOT_OF_COPIES;
pub const KVM: &str = "/dev/kvm";

/// The machine has its own. The monitor's `/proc` would show the machine the monitor's memory.
const NOT_EXPORTED: [&str; 3] = ["/dev", "/proc", "/sys"];

/// `own` is what the monitor needs for itself, and `exported` what the machine's kernels need.
pub fn plan(
    policy: &Policy,
    own: &Needs,
    exported: &Needs,
    uses_kvm: bool,
) -> Result<Plan, SandboxError> {
    let mut granted = policy.writable().chain(&policy.read);
    if let Some(path) = granted.find(|it| it.parent().is_none() || within(it, NOT_EXPORTED)) {
        return Err(SandboxError(format!(
            "{} cannot be granted, since the machine has its own /, /dev, /proc and /sys; choose \
             another path",
            path.display()
        )));
    }
    let mut plan = Plan::new(policy, own)?;
    let mut tree: BTreeMap<_, _> = plan.mounts.drain(..).collect();
    let seen = layout_for_copy(&Plan::new(policy, exported)?);
    let seen = (seen.into_iter()).filter(|(at, _)| !within(at, NOT_EXPORTED));
    for (at, mount) in seen.chain(NOT_EXPORTED.map(|at| (at.into(), Mount::Empty))) {
        let mount = match mount {
            Mount::ReadOnly | Mount::Writable => Mount::Of(at.clone(), Box::new(mount)),
            // These are `/` and `/tmp`, which each kernel in the machine mounts for itself.
            Mount::Moved(_) => Mount::Empty,
            other => other,
        };
        let inside = Path::new(EXPORT).iter().chain(at.iter().skip(1));
        tree.insert(inside.collect(), mount);
    }
    if uses_kvm {
        tree.insert(KVM.into(), Mount::ReadOnly);
        plan.devices.push(KVM.into());
    }
    plan.mounts = tree.into_iter().collect();
    // The session's variables are for its kernels, and may hold a secret.
    plan.environment.clear();
    Ok(plan)
}
