//! What a policy's grants come to on this host, and which of them are refused.

use std::path::{Path, PathBuf};

use crate::paths::{Route, within};
use crate::system::{SHARED_MEMORY, SYSTEM};
use crate::{Policy, SandboxError, once_writable};

/// What git runs, or takes commands from, when the user next calls it outside the sandbox.
pub(crate) const GIT_CONTROLS: [&str; 2] = ["hooks", "config"];

pub(crate) const TMP: &str = "/tmp";

/// Refuses grants that the level cannot make safe. Called before every kernel start.
///
/// From here on, cellkeep runs nothing unconfined from the writable paths.
pub fn check_policy(policy: &Policy) -> Result<(), SandboxError> {
    if !policy.level.confines() {
        return Ok(());
    }
    check_grant(policy, "the workspace", &policy.workspace)?;
    for path in &policy.write {
        check_grant(policy, "the `write` path", path)?;
    }
    for path in &policy.read {
        check_grant(policy, "the `read` path", path)?;
    }
    for path in &SYSTEM.readable {
        check_grant(policy, "the system folder", path)?;
    }
    if policy.level.needs_judge() {
        check_grant(policy, "the shared folder", Path::new(SHARED_MEMORY))?;
    }
    once_writable::record_grants(policy)
}

pub(crate) fn check_grant(policy: &Policy, role: &str, grant: &Path) -> Result<(), SandboxError> {
    if policy.is_private(grant) {
        return Ok(());
    }
    for hidden in &policy.hidden {
        let (shown, own) = (grant.display(), hidden.display());
        if grant.starts_with(hidden) {
            return Err(SandboxError(format!(
                "{role} {shown} lies in cellkeep's own {own}, which cells may never reach; \
                 choose another path"
            )));
        }
        if policy.level.needs_judge() && hidden.starts_with(grant) {
            return Err(SandboxError(format!(
                "{role} {shown} contains cellkeep's own {own}, which the basic sandbox cannot \
                 hide; grant a narrower path, move cellkeep's files (`stateDir`, `--config`, \
                 XDG_CACHE_HOME), or use the strict sandbox"
            )));
        }
    }
    Ok(())
}

/// The folder that stands for `/tmp`, which only a mount can arrange.
///
/// Landlock's grant of it covers all that is mounted beneath, so there is none where that
/// would open a socket or a FIFO in a `read` path.
pub(crate) fn own_tmp(policy: &Policy) -> Option<PathBuf> {
    let is_granted = within(Path::new(TMP), policy.writable().chain(&policy.read));
    let holds_read_path = policy.read.iter().any(|path| path.starts_with(TMP));
    let is_possible = policy.level.has_namespaces() && !is_granted && !holds_read_path;
    is_possible.then(|| policy.scratch.join(".tmp"))
}

/// Where a path that a cell gives lies on the host. The folders on the way to a grant stay
/// the host's, as they do in a Python kernel's mounts.
pub(crate) fn on_host(policy: &Policy, path: PathBuf) -> PathBuf {
    let (Some(own), Ok(inside)) = (own_tmp(policy), path.strip_prefix(TMP)) else {
        return path;
    };
    let top = Path::new(TMP).join(inside.iter().next().unwrap_or_default());
    match policy.writable().any(|grant| grant.starts_with(&top)) {
        true => path,
        false => own.join(inside),
    }
}

/// Whether a grant or the system's folders hold `real`.
pub fn may_read(policy: &Policy, real: &Path) -> bool {
    let roots = policy
        .writable()
        .chain(&policy.read)
        .chain(&SYSTEM.readable);
    within(real, roots) && !policy.hides(real)
}

/// Refuses a path for a setting if it passes a link that a cell could have made, in `writable` or
/// in an earlier session. A cell could otherwise turn `read = ["data"]` into any other folder.
pub fn refuse_planted_link(
    setting: &str,
    named: &Path,
    writable: &[PathBuf],
) -> Result<(), SandboxError> {
    // A path that leads nowhere is refused by whoever resolves it.
    let Ok(route) = std::path::absolute(named).and_then(|path| Route::follow(&path)) else {
        return Ok(());
    };
    // A record that is unreadable is refused with the policy.
    let _ = once_writable::refresh();
    let mut links = route.links.iter().map(|link| &link.at);
    match links.find(|at| within(at, writable) || once_writable::covers(at)) {
        None => Ok(()),
        Some(link) => Err(SandboxError(format!(
            "`{setting}` passes through the link {}, which a cell could have made; if you mean \
             {}, name that instead",
            link.display(),
            route.real.display(),
        ))),
    }
}
