//! Gives a keeper its plan, and waits until its kernel is ready.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use cellkeep_kernel::{Kernel, KernelSpec};
use cellkeep_sandbox::Plan;
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::gateway_port::GatewayPort;
use super::handle::ProcessKernel;
use super::link::Link;
use super::notes::Limits;
use super::output::Output;
use super::stopping::Phase;
use super::{Cell, Command, Dialect, Driver, QUEUED_COMMANDS, tools};
use crate::wire::{Setup, ToKeeper, ToKernel};

/// The manager's ends of a kernel's sockets and pipe.
pub struct Ends {
    pub keeper: OwnedFd,
    pub kernel: OwnedFd,
    pub output: OwnedFd,
}

pub enum StartError {
    Refused(String),
    /// The kernel's program ended, with these words.
    Died(String),
    /// The starter ended before it forked.
    NoKeeper,
}

/// A kernel's program, and how it is to be confined.
pub struct Program {
    pub plan: Plan,
    pub executable: PathBuf,
    /// The environment of packages that it is to use.
    pub venv: Option<PathBuf>,
    pub dialect: Box<dyn Dialect>,
}

/// Resolves when the kernel is ready. That ends when it, or this future, is dropped.
pub async fn start(
    ends: Ends,
    spec: &KernelSpec,
    mut program: Program,
) -> Result<Box<dyn Kernel>, StartError> {
    let (sender, commands) = mpsc::channel(QUEUED_COMMANDS);
    let (report, ready) = oneshot::channel();
    let mut port = None;
    if let Some(gateway) = spec.gateway.clone().filter(|it| it.needs_port()) {
        let commands = sender.downgrade();
        let opening = tokio::task::spawn_blocking(move || {
            GatewayPort::open(gateway, &mut program.plan, commands).map(|it| (Some(it), program))
        });
        let opened = opening.await.unwrap_or_else(|error| Err(error.to_string()));
        (port, program) = opened.map_err(StartError::Refused)?;
    }
    let driver = Driver::new(ends, spec, program, commands, report);
    let mut driver = driver.map_err(|error| StartError::Refused(error.to_string()))?;
    driver.gateway = port;
    tokio::spawn(driver.serve());
    ready.await.unwrap_or(Err(StartError::NoKeeper))?;
    Ok(Box::new(ProcessKernel::new(sender)))
}

impl Driver {
    fn new(
        ends: Ends,
        spec: &KernelSpec,
        program: Program,
        commands: mpsc::Receiver<Command>,
        report: oneshot::Sender<Result<(), StartError>>,
    ) -> io::Result<Self> {
        let (plan, executable) = (program.plan, program.executable);
        let setup = Setup {
            executable: executable.clone(),
            venv: program.venv,
            environment: plan.environment.clone(),
            workspace: spec.policy.workspace.clone(),
            scratch: spec.policy.scratch.clone(),
            level: plan.level,
            network: spec.policy.network,
            memory_mb: plan.memory_mb,
            max_processes: plan.max_processes,
            parallel_width: spec.parallel_width,
            rollback_max_mb: spec.rollback.then_some(spec.rollback_max_mb),
        };
        let plan = Box::new(plan);
        let start = ToKeeper::Start { plan, executable };
        let error_pipe = spec.splits_streams.then(|| pipe_with(PipeFlags::CLOEXEC));
        let (errors, kernels_errors) = error_pipe.transpose()?.unzip();
        let errors = errors.map(|pipe| Output::new(pipe, |sink, bytes| sink.error_output(bytes)));
        let mut driver = Self {
            commands: Some(commands),
            keeper: Link::new(ends.keeper)?.taking_descriptors(),
            keeper_lives: true,
            keeper_pidfd: None,
            kernel: Link::new(ends.kernel)?,
            output: Output::new(ends.output, |sink, bytes| sink.output(bytes))?,
            errors: errors.transpose()?,
            gateway: None,
            phase: Phase::Starting(report),
            cell: Cell::default(),
            skipped: 0,
            calls: tools::Calls::default(),
            dialect: program.dialect,
            limits: Limits {
                memory_mb: setup.memory_mb,
                max_processes: setup.max_processes,
            },
            has_rollback: setup.rollback_max_mb.is_some(),
            grace: spec.interrupt_grace,
            watched_at: Instant::now(),
            stack_replies: Vec::new(),
            stack_deadline: None,
            usage_replies: VecDeque::new(),
            sweep_replies: VecDeque::new(),
            variables_replies: Vec::new(),
            shutdown_reply: None,
        };
        let not_text = |_| io::Error::other("a path in its settings is not valid UTF-8");
        driver.keeper.send_with(&start, None).map_err(not_text)?;
        let setup = ToKernel::Setup(Box::new(setup));
        driver
            .kernel
            .send_with(&setup, kernels_errors)
            .map_err(not_text)?;
        Ok(driver)
    }
}
