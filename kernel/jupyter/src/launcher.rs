//! Starts the guest for one kernelspec.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use cellkeep_keeper::driver::{self, Dialect, Program, StartError, Starter, sealed};
use cellkeep_kernel::{BoxFuture, Kernel, KernelSpec, LaunchError, Launcher};
use cellkeep_sandbox::{Needs, Plan};

use crate::kernelspec::{FILE, Kernelspec, substitute};
use crate::needs::{self, find_program, prefix_of};
use crate::search::{Installed, check_trust};
use crate::start::{self, Start};

const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/cellkeep-jupyter"));
const UNIX_PORTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libcellkeep_unix_ports.so"));
/// Otherwise ipykernel sends what its children print twice: as a message, and to its own streams.
const IPYKERNEL_OPTION: &str = "--IPKernelApp.capture_fd_output=False";

/// Starts the kernels of one kernelspec, which it reads anew each time.
#[derive(Clone)]
pub struct JupyterLauncher {
    installed: Installed,
    python_needs: fn(&KernelSpec) -> Result<Needs, LaunchError>,
}

impl JupyterLauncher {
    /// `python_needs` says how to reach the interpreter of a kernel that is written in Python.
    pub fn new(
        installed: Installed,
        python_needs: fn(&KernelSpec) -> Result<Needs, LaunchError>,
    ) -> Self {
        Self {
            installed,
            python_needs,
        }
    }

    /// Also returns the kernel's name for people. It blocks.
    fn program(&self, spec: &KernelSpec) -> Result<(Program, String), String> {
        let (name, folder) = (self.installed.name, &self.installed.folder);
        let writable: Vec<_> = spec.policy.writable().cloned().collect();
        check_trust(folder, &writable)?;
        let kernelspec = Kernelspec::read(&folder.join(FILE))?;
        let prefix = prefix_of(folder).unwrap_or(Path::new("{prefix}"));
        let mut argv = kernelspec.argv.iter().map(|word| {
            word.replace("{resource_dir}", &folder.to_string_lossy())
                .replace("{prefix}", &prefix.to_string_lossy())
        });
        let executable = find_program(&argv.next().unwrap_or_default(), folder)?;
        let mut start = Start {
            name: name.to_string(),
            folder: format!(".kernel-{name}-{}", spec.home),
            arguments: argv.collect(),
            interrupts_by_message: kernelspec.interrupts_by("message"),
        };
        if matches!(&start.arguments[..], [.., module, _, _] if module.starts_with("ipykernel")) {
            start.arguments.push(IPYKERNEL_OPTION.into());
        }

        let needs = self.needs(executable.clone(), spec)?;
        let mut plan = Plan::new(&spec.policy, &needs).map_err(|why| why.0)?;
        let own = kernelspec.env.iter().flatten();
        let own = own.map(|(name, text)| (name.clone(), substitute(text, &plan.environment)));
        let mut added: Vec<_> = own.collect();
        let start = serde_json::to_string(&start).map_err(|error| error.to_string())?;
        added.push((start::VARIABLE.into(), start));
        (plan.environment).retain(|(name, _)| !added.iter().any(|(new, _)| new == name));
        plan.environment.extend(added);
        let program = Program {
            plan,
            executable,
            venv: None,
            dialect: Box::new(JupyterDialect),
        };
        Ok((program, kernelspec.display_name.unwrap_or(name.to_string())))
    }

    fn needs(&self, program: PathBuf, spec: &KernelSpec) -> Result<Needs, String> {
        let name = program.file_name().unwrap_or_default().to_string_lossy();
        let mut needs = if name.starts_with("python") {
            let mut spec = spec.clone();
            spec.python = Some(program);
            (self.python_needs)(&spec).map_err(|why| why.0)?
        } else {
            needs::of_program(&program, &spec.policy)
        };
        needs::add_followed(&self.installed.folder, &mut needs);
        Ok(needs)
    }

    fn fork_keeper(&self, spec: &KernelSpec) -> Result<(Program, driver::Ends, Starter), String> {
        let (program, _) = self.program(spec)?;
        cellkeep_sandbox::pass_on_git_identity(&spec.policy);
        let fork = || {
            let starter = Starter::spawn(&sealed("cellkeep-starter", GUEST)?)?;
            let library = sealed("cellkeep-unix-ports", UNIX_PORTS)?;
            let (ends, _) = starter.fork_keeper(program.plan.outline(), &[library.as_fd()])?;
            std::io::Result::Ok((ends, starter))
        };
        let (ends, starter) = fork().map_err(|error| error.to_string())?;
        Ok((program, ends, starter))
    }

    async fn start(self, spec: KernelSpec) -> Result<Box<dyn Kernel>, String> {
        let forking = tokio::task::spawn_blocking({
            let spec = spec.clone();
            move || self.fork_keeper(&spec)
        });
        let (program, ends, starter) = forking.await.map_err(|error| error.to_string())??;
        let started = driver::start(ends, &spec, program).await;
        started.map_err(|error| match error {
            StartError::Refused(why) => why,
            // That is the guest's status, and the guest has given the kernel's.
            StartError::Died(why) => why.trim_end_matches(" (it exited with status 1)").into(),
            StartError::NoKeeper => starter.last_words(),
        })
    }

    fn cannot_start(&self, why: String) -> LaunchError {
        let name = self.installed.name;
        LaunchError(format!("cannot start the Jupyter kernel {name}: {why}"))
    }
}

impl Launcher for JupyterLauncher {
    fn launch(&self, spec: KernelSpec) -> BoxFuture<'static, Result<Box<dyn Kernel>, LaunchError>> {
        let this = self.clone();
        Box::pin(
            async move { (this.clone().start(spec).await).map_err(|it| this.cannot_start(it)) },
        )
    }

    fn check(&self, spec: &KernelSpec) -> Result<String, LaunchError> {
        let (program, title) = self.program(spec).map_err(|why| self.cannot_start(why))?;
        let path = program.executable.display();
        Ok(format!("{title:.80}, a Jupyter kernel, at {path}"))
    }
}

struct JupyterDialect;

impl Dialect for JupyterDialect {}
