//! Inside a virtual machine this program starts the kernels, with the launchers that it has on a host.

use std::path::Path;
use std::sync::Arc;

use cellkeep::Language;
use cellkeep::kernel::Launcher;
use cellkeep_bash::BashLauncher;
use cellkeep_python::{PythonLauncher, python_needs};

/// Returns unless this process was started as a machine's agent.
pub fn serve_if_asked() {
    cellkeep_vm::serve_if_agent(launchers);
}

fn launchers(cache_dir: &Path) -> Vec<(Language, Arc<dyn Launcher>)> {
    let python = PythonLauncher::new(cache_dir.into());
    vec![
        (Language::Python, Arc::new(python)),
        (Language::Bash, Arc::new(BashLauncher::new(python_needs))),
    ]
}
