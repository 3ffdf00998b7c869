//! Runs the one program that writes the cache, under a keeper and confined as a kernel is.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;

use cellkeep_keeper::driver::{self, Ends, Program, StartError, Starter, sealed};
use cellkeep_kernel::KernelSpec;
use cellkeep_sandbox::{Needs, Plan, Policy};

use super::{Cache, eviction};
use crate::dialect::PythonDialect;
use crate::program;

const SCRIPT: &[u8] = include_bytes!("../../runtime/shell/bytecode.py");
const PATIENCE: Duration = Duration::from_secs(60);
const MEMORY_MB: u64 = 1024;

/// Returns how the compiler ended. Dropping the future ends it, and what it has stored stays.
pub async fn compile(cache: Arc<Cache>, paths: BTreeSet<String>) -> io::Result<String> {
    let folder = cache.folder.clone();
    let forking = tokio::task::spawn_blocking(move || fork_keeper(&cache, &paths));
    let (_starter, ends, spec, program) = forking.await??;
    // It is no kernel, so it never says that it is ready.
    let ended = tokio::time::timeout(PATIENCE, driver::start(ends, &spec, program)).await;
    tokio::task::spawn_blocking(move || folder.parent().map(eviction::make_room)).await?;
    match ended? {
        Err(StartError::Died(how) | StartError::Refused(how)) => Ok(how),
        Ok(_) | Err(StartError::NoKeeper) => Err(io::Error::other("it did not run")),
    }
}

fn fork_keeper(
    cache: &Cache,
    paths: &BTreeSet<String>,
) -> io::Result<(Starter, Ends, KernelSpec, Program)> {
    (DirBuilder::new().recursive(true).mode(0o700)).create(&cache.folder)?;
    if !cache.is_trusted() || !cache.python.is_still_trusted(&cache.policy) {
        return Err(io::Error::other("a cell or another user could steer it"));
    }
    let spec = KernelSpec::new(policy(cache));
    let Needs {
        programs, reach, ..
    } = cache.python.needs(&spec.policy);
    let needs = Needs {
        programs,
        reach,
        ..Needs::default()
    };
    let plan = Plan::new(&spec.policy, &needs).map_err(io::Error::other)?;

    let roots = cache.roots.iter().map(|root| root.as_os_str().as_bytes());
    let names = roots
        .chain([&b""[..]])
        .chain(paths.iter().map(String::as_bytes));
    let job = sealed("cellkeep-job", &names.collect::<Vec<_>>().join(&0))?;
    let script = sealed("cellkeep-compiler", SCRIPT)?;
    let starter = Starter::spawn(&program::starter()?)?;
    let (ends, _) = starter.fork_keeper(plan.outline(), &[script.as_fd(), job.as_fd()])?;
    let program = Program {
        plan,
        executable: cache.python.base.clone(),
        venv: None,
        dialect: Box::new(PythonDialect::default()),
    };
    Ok((starter, ends, spec, program))
}

/// It has none of the session's grants or variables.
fn policy(cache: &Cache) -> Policy {
    Policy {
        level: cache.policy.level,
        workspace: cache.folder.clone(),
        // As a scratch folder it is granted although hidden, and is not recorded as a cell's.
        scratch: cache.folder.clone(),
        read: Vec::new(),
        write: Vec::new(),
        hidden: cache.policy.hidden.clone(),
        env: Vec::new(),
        set_env: Vec::new(),
        network: false,
        memory_mb: MEMORY_MB,
        max_processes: 1,
        temp_mb: 2 * (eviction::MOST_BYTES >> 20),
        is_staged: false,
        own_files: None,
    }
}
