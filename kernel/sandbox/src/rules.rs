//! The Landlock domain of a kernel.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, OFlags, fstat};

use crate::layout::ROOT_OF_COPIES;
use crate::paths::{hold, open_real};
use crate::system::SHARED_MEMORY;
use crate::{Explain, Plan, SandboxError};

/// The first that governs connecting to a Unix socket by its path.
const NEWEST_ABI_USED: i32 = 9;

pub(crate) fn restrict(plan: &Plan) -> Result<(), SandboxError> {
    let abi = ABI::from(plan.landlock_abi.min(NEWEST_ABI_USED));
    let all = AccessFs::from_all(abi);
    let write = all & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    let device = all & (AccessFs::from_file(abi) | AccessFs::ReadDir);

    let mut rules = Rules {
        ruleset: create(abi, all).explain("create a Landlock ruleset")?,
        for_files: AccessFs::from_file(abi),
    };
    for path in &plan.readable {
        rules.allow(path, AccessFs::from_read(abi))?;
    }
    for path in &plan.writable {
        rules.allow(path, write)?;
    }
    for path in &plan.devices {
        rules.allow(path, device)?;
    }
    rules.allow(Path::new(SHARED_MEMORY), write)?;
    if plan.level.has_namespaces() {
        rules.allow(Path::new(ROOT_OF_COPIES), write)?;
    }
    // Its folders hold only names that `stat` would find anyway, and `ps` cannot do without them.
    rules.allow(Path::new("/proc"), AccessFs::ReadDir.into())?;
    let restricted = rules.ruleset.restrict_self();
    restricted.explain("apply Landlock")?;
    match plan.named.iter().find(|path| is_denied_anyway(path)) {
        None => Ok(()),
        Some(folder) => Err(SandboxError(format!(
            "Landlock denies {} although it is granted; {}, or set `sandbox` to off to run cells \
             unconfined",
            folder.display(),
            plan.platform.remedy_for_denied_grant(),
        ))),
    }
}

/// Puts the caller in a domain of its own within the one that it has. It can then neither signal nor
/// look into the processes that it has left. Its files stay as they were.
pub(crate) fn nest(landlock_abi: i32) -> Result<(), SandboxError> {
    let abi = ABI::from(landlock_abi.min(NEWEST_ABI_USED));
    // A domain must govern something, and forbids moves between folders unless it grants them.
    let moves = AccessFs::from_all(abi) & AccessFs::Refer;
    let ruleset = create(abi, moves | AccessFs::MakeBlock);
    let mut ruleset = ruleset.explain("create a Landlock ruleset")?;
    let roots = ["/", ROOT_OF_COPIES].into_iter().flat_map(hold);
    for root in roots.filter(|_| !moves.is_empty()) {
        let added = ruleset.add_rule(PathBeneath::new(root, moves));
        ruleset = added.explain("grant moves between folders")?;
    }
    let restricted = ruleset.restrict_self();
    restricted.map(drop).explain("apply Landlock")
}

/// Some shared file systems accept a rule that then has no effect. Landlock does not govern
/// `access`, so that tells its denial from one by the folder's own mode.
fn is_denied_anyway(folder: &Path) -> bool {
    let opened = open_real(folder, OFlags::RDONLY | OFlags::DIRECTORY);
    opened.is_err_and(|error| error.raw_os_error() == Some(libc::EACCES))
        && rustix::fs::access(folder, rustix::fs::Access::READ_OK).is_ok()
}

fn create(abi: ABI, handled: BitFlags<AccessFs>) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(handled)?;
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    ruleset.create()
}

fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(
        error.raw_os_error(),
        Some(libc::ENOENT | libc::EACCES | libc::ELOOP)
    )
}

struct Rules {
    ruleset: RulesetCreated,
    for_files: BitFlags<AccessFs>,
}

impl Rules {
    fn allow(&mut self, path: &Path, mut access: BitFlags<AccessFs>) -> Result<(), SandboxError> {
        let mut add = || -> io::Result<()> {
            let target = match open_real(path, OFlags::PATH) {
                // What has gone, or has become a link, is not granted.
                Err(error) if is_out_of_reach(&error) => return Ok(()),
                opened => opened?,
            };
            if !FileType::from_raw_mode(fstat(&target)?.st_mode).is_dir() {
                access &= self.for_files;
            }
            let added = (&mut self.ruleset).add_rule(PathBeneath::new(target, access));
            added.map(drop).map_err(io::Error::other)
        };
        add().explain(format_args!("grant {}", path.display()))
    }
}
