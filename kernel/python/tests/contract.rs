//! What the manager relies on but cannot bring about at will, on tokio's multi-thread runtime.

use std::sync::Arc;

use cellkeep_kernel::{
    BoxFuture, CellRequest, CellSink, Display, Ending, JsonText, Kernel, KernelSpec, KernelState,
    Language, Launcher, Outcome, ToolInfo, Turn,
};
use cellkeep_python::PythonLauncher;
use cellkeep_sandbox::{Level, Policy};
use tempfile::TempDir;

struct Discard;

impl CellSink for Discard {
    fn output(&self, _: &[u8]) {}
    fn late_output(&self, _: &[u8]) {}
    fn display(&self, _: Display) {}
    fn phase(&self, _: &str) {}
    fn no_checkpoint(&self, _: &str) {}
    fn set_computing(&self, _: bool) {}
    fn tools(&self) -> Vec<ToolInfo> {
        Vec::new()
    }
    fn call_tool(&self, _: &str, _: JsonText) -> BoxFuture<'static, Result<JsonText, String>> {
        unreachable!("no cell here calls a tool")
    }
}

async fn launch() -> (Box<dyn Kernel>, TempDir) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().canonicalize().unwrap();
    let mut spec = KernelSpec::new(Policy {
        level: Level::Off,
        workspace: path.clone(),
        scratch: path.clone(),
        read: Vec::new(),
        write: Vec::new(),
        hidden: Vec::new(),
        env: Vec::new(),
        set_env: Vec::new(),
        network: false,
        memory_mb: 1024,
        max_processes: 16,
        temp_mb: 1024,
        is_staged: false,
        own_files: None,
    });
    (spec.rollback, spec.rollback_max_mb) = (true, 1024);
    spec.interrupt_grace = Some(std::time::Duration::from_secs(60));
    (
        PythonLauncher::new(path).launch(spec).await.unwrap(),
        folder,
    )
}

fn run(kernel: &mut dyn Kernel, turn: u64, code: &str) -> BoxFuture<'static, Outcome> {
    let (run_id, sink) = (format!("r{turn}"), Arc::new(Discard));
    kernel.run(CellRequest::new(
        Turn(turn),
        run_id,
        Language::Python,
        code.into(),
        false,
        sink,
    ))
}

async fn value(kernel: &mut dyn Kernel, turn: u64, code: &str) -> String {
    match run(kernel, turn, code).await.ending {
        Ending::Completed { value } => value.unwrap_or_default(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupt_just_after_the_outcome_ends_what_the_cell_left_running() {
    let (mut kernel, _folder) = launch().await;
    let code = "import subprocess, threading\n\
                child = subprocess.Popen(['sleep', '60'])\n\
                timer = threading.Timer(60, print); timer.start()";
    value(&mut *kernel, 1, code).await;
    assert_eq!(kernel.interrupt(Turn(1)).await.state, KernelState::Kept);
    let left = value(&mut *kernel, 2, "child.wait() < 0, timer.is_alive()").await;
    assert_eq!(left, "(True, False)");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupt_just_after_a_crash_repeats_its_verdict() {
    let (mut kernel, _folder) = launch().await;
    let outcome = run(&mut *kernel, 1, "import os; os.abort()").await;
    assert_eq!(outcome.verdict.state, KernelState::RolledBack);
    assert_eq!(kernel.interrupt(Turn(1)).await, outcome.verdict);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupt_at_the_very_start_of_a_cell_always_lands_and_leaves_a_checkpoint() {
    let (mut kernel, _folder) = launch().await;
    for turn in (0..200).step_by(2) {
        drop(run(&mut *kernel, turn, "while True: pass"));
        assert_eq!(kernel.interrupt(Turn(turn)).await.state, KernelState::Kept);
        let crash = run(&mut *kernel, turn + 1, "import os; os._exit(1)").await;
        assert_eq!(crash.verdict.state, KernelState::RolledBack);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn usage_counts_children_and_outlasts_a_rollback() {
    let (mut kernel, _folder) = launch().await;
    let code = "import os, time\n\
                ready, done = os.pipe()\n\
                if os.fork() == 0:\n    \
                    data = b'x' * (50 << 20)\n    \
                    while time.process_time() < 0.2: pass\n    \
                    os.write(done, b'.'); time.sleep(60)\n\
                os.read(ready, 1)";
    value(&mut *kernel, 1, code).await;
    let before = kernel.usage().await;
    assert!(
        before.memory_bytes > 50 << 20 && before.cpu_ms >= 150,
        "{before:?}"
    );
    run(&mut *kernel, 2, "os.abort()").await;
    let after = kernel.usage().await;
    assert!(
        after.memory_bytes < 50 << 20 && after.cpu_ms >= 150,
        "{after:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn shutdown_resolves_only_when_a_running_cell_is_gone() {
    let (mut kernel, _folder) = launch().await;
    let pid = value(&mut *kernel, 1, "import os; os.getpid()").await;
    let outcome = run(&mut *kernel, 2, "sum(range(10**13))");
    kernel.shutdown().await;
    assert!(!std::path::Path::new(&format!("/proc/{pid}")).exists());
    assert_eq!(outcome.await.verdict.state, KernelState::Lost);
}
