//! The Landlock domain of a kernel.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{FileType, OFlags, fstat};

use crate::paths::open_real;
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
        ruleset: create(abi).explain("create a Landlock ruleset")?,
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
    // Its folders hold only names that `stat` would find anyway, and `ps` cannot do without them.
    rules.allow(Path::new("/proc"), AccessFs::ReadDir.into())?;
    let restricted = rules.ruleset.restrict_self();
    restricted.map(drop).explain("apply Landlock")
}

fn create(abi: ABI) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi))?;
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
