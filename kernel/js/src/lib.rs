//! Internal to cellkeep, with no stable interface: the JavaScript kernel.
//!
//! QuickJS runs as WebAssembly inside the manager's process. It can reach nothing but the functions
//! in `callbacks` and `engine::system`.
//!
//! Each module imports only those before it in this order: `intl`, `rewrite`, `typescript`,
//! `engine`, `threads`, `host`, `prelude`, `tool_calls`, `requests`, `traceback`, `callbacks`,
//! `event_loop`, `saved`, `interpreter`, `kernel`.

mod callbacks;
mod engine;
mod event_loop;
mod host;
mod interpreter;
mod intl;
mod kernel;
mod prelude;
mod requests;
mod rewrite;
mod saved;
mod threads;
mod tool_calls;
mod traceback;
mod typescript;

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, LaunchError, Launcher};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use interpreter::{Engine, load_engine};
use kernel::JsKernel;
use threads::pool;

type Launched = Result<Box<dyn Kernel>, LaunchError>;

/// Starts JavaScript kernels.
pub struct JsLauncher(Arc<LazyEngine>);

struct LazyEngine {
    cache_dir: PathBuf,
    engine: Mutex<Option<Arc<Engine>>>,
}

impl JsLauncher {
    /// Compiled code is kept in `cache_dir`, which no cell may be able to write. Nothing is
    /// compiled before the first launch.
    pub fn new(cache_dir: PathBuf) -> Self {
        let engine = Mutex::default();
        Self(Arc::new(LazyEngine { cache_dir, engine }))
    }
}

impl LazyEngine {
    fn get(&self) -> wasmtime::Result<Arc<Engine>> {
        let mut slot = self.engine.lock();
        Ok(match &*slot {
            Some(engine) => engine.clone(),
            None => (slot.insert(Arc::new(load_engine(&self.cache_dir)?))).clone(),
        })
    }

    fn start(&self, spec: KernelSpec, reply: oneshot::Sender<Launched>) {
        let engine = cellkeep_sandbox::check_policy(&spec.policy)
            .map_err(|error| LaunchError(error.0))
            .and_then(|()| self.get().map_err(cannot_start));
        let kernel = (engine.clone()).and_then(|it| JsKernel::new(it, spec).map_err(cannot_start));
        // If the launch was abandoned, the kernel is dropped here.
        let _ = reply.send(kernel.map(|kernel| Box::new(kernel) as _));
        if let Ok(engine) = engine {
            engine.prepare_fresh();
        }
    }
}

fn cannot_start(cause: impl Display) -> LaunchError {
    LaunchError(format!(
        "cannot start a JavaScript kernel: {cause:#}. Each needs a thread and 5 GiB of address \
         space, though little memory: check ulimit -u and -v, or close some sessions"
    ))
}

impl Launcher for JsLauncher {
    fn launch(&self, spec: KernelSpec) -> BoxFuture<'static, Launched> {
        let (reply, started) = oneshot::channel();
        let engine = self.0.clone();
        let submitted = pool::submit(move || engine.start(spec, reply));
        Box::pin(async {
            submitted.map_err(cannot_start)?;
            (started.await).map_err(|_| cannot_start("its thread failed"))?
        })
    }

    fn check(&self, spec: &KernelSpec) -> Result<String, LaunchError> {
        cellkeep_sandbox::check_policy(&spec.policy).map_err(|error| LaunchError(error.0))?;
        Ok("QuickJS-NG 0.18.0, as WebAssembly".to_owned())
    }
}
