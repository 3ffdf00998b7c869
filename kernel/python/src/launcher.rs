//! Finds the interpreter, and starts a kernel from its zygote or cold.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cellkeep_keeper::driver::{self, Ends, Program, StartError, Starter};
use cellkeep_keeper::wire::ToStarter;
use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, LaunchError, Launcher};
use cellkeep_sandbox::{Level, Needs, Outline, Plan};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::Semaphore;

use crate::bytecode::{Cache, Queue};
use crate::dialect::PythonDialect;
use crate::interpreter::Interpreter;
use crate::layer;
use crate::program::{self, RUNTIME_DIGEST};

/// By the names that import them, the most used first.
const NOTABLE_PACKAGES: &[&str] = &[
    "numpy",
    "pandas",
    "matplotlib",
    "scipy",
    "sklearn",
    "polars",
    "duckdb",
    "pyarrow",
    "torch",
    "jax",
    "tensorflow",
    "transformers",
    "statsmodels",
    "sympy",
    "seaborn",
    "plotly",
    "PIL",
    "cv2",
    "openpyxl",
    "requests",
    "bs4",
    "pytest",
];
/// With less, the limit is the likeliest reason why an interpreter did not start.
const ROOMY_MEMORY_MB: u64 = 32;

/// Each takes a thread and six descriptors for a moment.
const STARTS_AT_ONCE: usize = 4;
const ZYGOTES_KEPT: usize = 8;
/// The `PYTHON*` variables that a kernel can still honour after its interpreter has started.
const LATE_VARIABLES: &[&str] = &[
    "PYTHONBREAKPOINT",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONSTARTUP",
    "PYTHONUNBUFFERED",
    "PYTHONUSERBASE",
];

/// Starts Python kernels.
pub struct PythonLauncher(Arc<Shared>);

struct Shared {
    cache_dir: PathBuf,
    to_compile: Queue,
    starts: Semaphore,
    /// The one used last comes last.
    zygotes: Mutex<VecDeque<(Binary, Arc<Starter>)>>,
    /// A keeper that waits for its plan, so that a start need not wait for its namespaces.
    spare: Mutex<Option<Spare>>,
    has_launched: AtomicBool,
}

struct Spare {
    zygote: Arc<Starter>,
    outline: Outline,
    ends: Ends,
}

/// An interpreter that is upgraded in place needs a new zygote.
#[derive(PartialEq)]
struct Binary {
    path: PathBuf,
    inode_and_time: (u64, i64),
    read_only: bool,
}

impl PythonLauncher {
    /// Starts nothing, and needs no Python. Compiled bytecode is kept in `cache_dir`.
    pub fn new(cache_dir: PathBuf) -> Self {
        Self(Arc::new(Shared {
            cache_dir,
            to_compile: Queue::default(),
            starts: Semaphore::new(STARTS_AT_ONCE),
            zygotes: Mutex::default(),
            spare: Mutex::default(),
            has_launched: AtomicBool::new(false),
        }))
    }
}

impl Launcher for PythonLauncher {
    fn launch(&self, spec: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>> {
        Box::pin(launch(self.0.clone(), spec))
    }

    fn check(&self, spec: &KernelSpec) -> Result<String, LaunchError> {
        let python = find(spec)?;
        plan(spec, &python.needs(&spec.policy))?;
        let version = python
            .version
            .map(|(major, minor)| format!(" {major}.{minor}"));
        let (version, path) = (version.unwrap_or_default(), python.executable.display());
        let packages = python.installed(NOTABLE_PACKAGES).join(", ");
        let with = if packages.is_empty() { "" } else { ", with " };
        Ok(format!("Python{version} at {path}{with}{packages}"))
    }

    fn finish(&self) -> BoxFuture<'static, ()> {
        Box::pin(self.0.to_compile.clone().finish())
    }
}

async fn launch(shared: Arc<Shared>, spec: KernelSpec) -> Result<Box<dyn Kernel>, LaunchError> {
    let turn = shared.starts.acquire().await;
    let forking = tokio::task::spawn_blocking({
        let (shared, spec) = (shared.clone(), spec.clone());
        move || {
            let python = find(&spec)?;
            let mut plan = plan(&spec, &layer::needs(&python, &spec))?;
            let cache = Cache::of(&python, &spec.policy, &shared.cache_dir);
            let dialect = cache.map_or_else(PythonDialect::default, |cache| {
                cache.lend_to(&mut plan);
                let (queue, cache) = (shared.to_compile.clone(), Arc::new(cache));
                PythonDialect::telling(move |path| queue.add(&cache, path))
            });
            cellkeep_sandbox::pass_on_git_identity(&spec.policy);
            let forked = shared.fork_keeper(&python, &plan).map_err(cannot_start)?;
            Ok((python, plan, dialect, forked))
        }
    });
    let (python, plan, dialect, (starter, ends)) = forking.await.map_err(cannot_start)??;
    drop(turn);

    let program = Program {
        plan,
        executable: python.executable.clone(),
        venv: python.venv,
        dialect: Box::new(dialect),
    };
    let why = match driver::start(ends, &spec, program).await {
        Ok(kernel) => return Ok(kernel),
        Err(StartError::Refused(why)) => return Err(cannot_start(why)),
        Err(StartError::Died(why)) => why,
        Err(StartError::NoKeeper) => starter.last_words(),
    };
    let remedy = match spec.policy.memory_mb {
        few @ ..ROOMY_MEMORY_MB => format!("raise memoryMb, since {few} MiB is too little for it"),
        _ => "set `python` to a working CPython of 3.10 or newer".into(),
    };
    let why = Some(why.trim()).filter(|why| !why.is_empty());
    Err(LaunchError(format!(
        "the Python interpreter {} did not start: {}; {remedy}",
        python.executable.display(),
        why.unwrap_or("it ended without a word"),
    )))
}

/// What a kernel of any language needs to run the session's Python. It blocks, as the search does.
pub fn python_needs(spec: &KernelSpec) -> Result<Needs, LaunchError> {
    Ok(layer::needs(&find(spec)?, spec))
}

fn find(spec: &KernelSpec) -> Result<Interpreter, LaunchError> {
    Interpreter::find(spec.python.as_deref(), &spec.policy).map_err(|why| LaunchError(why.0))
}

fn plan(spec: &KernelSpec, needs: &Needs) -> Result<Plan, LaunchError> {
    Plan::new(&spec.policy, needs).map_err(|why| LaunchError(why.0))
}

/// Empty if a cell could have written there, since a zygote runs the bytecode unconfined.
fn bytecode_cache(folder: &Path) -> PathBuf {
    match cellkeep_sandbox::may_run_unconfined(folder, cellkeep_sandbox::Warrant::Named, &[]) {
        Ok(()) => folder.join(format!("python-{RUNTIME_DIGEST}")),
        Err(_) => PathBuf::new(),
    }
}

fn cannot_start(why: impl std::fmt::Display) -> LaunchError {
    LaunchError(format!("cannot start a Python kernel: {why}"))
}

impl Shared {
    /// Blocks. If the starter has died, the keeper's socket ends at once.
    fn fork_keeper(&self, python: &Interpreter, plan: &Plan) -> io::Result<(Arc<Starter>, Ends)> {
        let outline = plan.outline();
        if !python.trusted || shapes_the_interpreter(plan) {
            let starter = Starter::spawn(&program::starter()?)?;
            let files = program::files()?;
            let (ends, _) = starter.fork_keeper(outline, &files.each_ref().map(AsFd::as_fd))?;
            return Ok((Arc::new(starter), ends));
        }
        let mut zygote = self.zygote(&python.base, plan.level, None)?;
        let spare = self.spare.lock().take().filter(|spare| {
            Arc::ptr_eq(&spare.zygote, &zygote) && spare.outline == outline && spare.is_waiting()
        });
        let (mut ends, lives) = match spare {
            Some(spare) => (spare.ends, true),
            None => zygote.fork_keeper(outline, &[])?,
        };
        if !lives {
            zygote = self.zygote(&python.base, plan.level, Some(&zygote))?;
            (ends, _) = zygote.fork_keeper(outline, &[])?;
        }
        // Most managers start one kernel, and should not hold a process for a second.
        if self.has_launched.swap(true, Ordering::Relaxed)
            && let Ok((ends, true)) = zygote.fork_keeper(outline, &[])
        {
            let zygote = zygote.clone();
            *self.spare.lock() = Some(Spare {
                zygote,
                outline,
                ends,
            });
        }
        Ok((zygote, ends))
    }

    /// The zygote of this binary, but not the one that is known to be `dead`.
    fn zygote(
        &self,
        python: &Path,
        level: Level,
        dead: Option<&Arc<Starter>>,
    ) -> io::Result<Arc<Starter>> {
        let file = python.metadata()?;
        let binary = Binary {
            path: python.into(),
            inode_and_time: (file.ino(), file.ctime()),
            read_only: level.has_namespaces(),
        };
        let mut zygotes = self.zygotes.lock();
        let known = zygotes.iter().position(|(known, _)| *known == binary);
        let zygote = match known.and_then(|index| zygotes.remove(index)) {
            Some((_, zygote)) if !dead.is_some_and(|dead| Arc::ptr_eq(dead, &zygote)) => zygote,
            _ => {
                let starter = Starter::spawn(&program::starter()?)?;
                let request = ToStarter::Zygote {
                    program: python.into(),
                    cache: bytecode_cache(&self.cache_dir),
                    read_only: binary.read_only,
                };
                starter.request(&request, &program::files()?.each_ref().map(AsFd::as_fd))?;
                Arc::new(starter)
            }
        };
        zygotes.push_back((binary, zygote.clone()));
        if zygotes.len() > ZYGOTES_KEPT {
            zygotes.pop_front();
        }
        Ok(zygote)
    }
}

impl Spare {
    /// A keeper says nothing before its plan, unless it has failed or died.
    fn is_waiting(&self) -> bool {
        let mut watched = [PollFd::new(&self.ends.keeper, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())) == Ok(0)
    }
}

/// Whether a variable takes effect only as a process starts, which for a zygote is too late.
fn shapes_the_interpreter(plan: &Plan) -> bool {
    plan.environment.iter().any(|(name, value)| {
        let is_read_early = ["PYTHON", "LD_", "MALLOC_", "GLIBC_"]
            .iter()
            .any(|prefix| name.starts_with(prefix));
        // Container images set PYTHON_VERSION and its like, which mean nothing to Python.
        let is_label = ["_VERSION", "_SHA256", "_URL"]
            .iter()
            .any(|end| name.ends_with(end));
        let is_late = LATE_VARIABLES.contains(&name.as_str())
            || (name == "PYTHONPATH" && layer::is_startup(value, &plan.scratch));
        is_read_early && !is_label && !value.is_empty() && !is_late
    })
}
