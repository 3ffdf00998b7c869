//! Gives a keeper its plan, and waits until its kernel is ready.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use cellkeep_kernel::{Kernel, KernelSpec};
use cellkeep_sandbox::{Plan, own_files};
use rustix::pipe::{PipeFlags, pipe_with};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::copies::Lineage;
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
    let (mut port, mut files) = (None, Vec::new());
    if let Some(gateway) = spec.gateway.clone().filter(|it| it.needs_port()) {
        let commands = sender.downgrade();
        let opening = tokio::task::spawn_blocking(move || {
            GatewayPort::open(gateway, &mut program.plan, commands).map(|it| (Some(it), program))
        });
        let opened = opening.await.unwrap_or_else(|error| Err(error.to_string()));
        (port, program) = opened.map_err(StartError::Refused)?;
    }
    if spec.policy.own_files.is_some() {
        files = mounts_for(spec).await.map_err(StartError::Refused)?;
    }
    let setup = Setup {
        executable: program.executable.clone(),
        venv: program.venv,
        environment: program.plan.environment.clone(),
        workspace: spec.policy.workspace.clone(),
        scratch: spec.policy.scratch.clone(),
        level: program.plan.level,
        network: spec.policy.network,
        memory_mb: program.plan.memory_mb,
        max_processes: program.plan.max_processes,
        parallel_width: spec.parallel_width,
        rollback_max_mb: spec.rollback.then_some(spec.rollback_max_mb),
    };
    let (lineage, phase) = (Lineage::new(&program.plan, spec), Phase::Starting(report));
    let built = Driver::new(ends, lineage, program.dialect, commands, phase);
    let (mut driver, errors) = built.map_err(|error| StartError::Refused(error.to_string()))?;
    (driver.gateway, driver.has_rollback, driver.grace) =
        (port, spec.rollback, spec.interrupt_grace);
    let start = ToKeeper::Start {
        plan: Box::new(program.plan),
        executable: program.executable,
        files: files.len(),
    };
    (driver.keeper.send_with(&start, files))
        .and_then(|()| (driver.kernel).send_with(&ToKernel::Setup(Box::new(setup)), errors))
        .map_err(|_| StartError::Refused("a path in its settings is not valid UTF-8".into()))?;
    tokio::spawn(driver.serve());
    ready.await.unwrap_or(Err(StartError::NoKeeper))?;
    Ok(Box::new(ProcessKernel::new(sender, Arc::default())))
}

/// What gives a kernel the files of this spec, in place of those that its keeper sees.
pub(super) async fn mounts_for(spec: &KernelSpec) -> Result<Vec<OwnedFd>, String> {
    let policy = spec.policy.clone();
    let mounts = tokio::task::spawn_blocking(move || own_files::for_keeper(&policy)).await;
    (mounts.unwrap_or_else(|error| Err(error.into())))
        .map_err(|error| format!("the session's files cannot be mounted: {error}"))
}

impl Driver {
    /// Where streams are split, it also returns the kernel's end of the pipe for standard error.
    pub(super) fn new(
        ends: Ends,
        lineage: Lineage,
        dialect: Box<dyn Dialect>,
        commands: mpsc::Receiver<Command>,
        phase: Phase,
    ) -> io::Result<(Self, Option<OwnedFd>)> {
        let origin = &lineage.origin;
        let error_pipe = origin.splits_streams.then(|| pipe_with(PipeFlags::CLOEXEC));
        let (errors, kernels_errors) = error_pipe.transpose()?.unzip();
        let errors = errors.map(|pipe| Output::new(pipe, |sink, bytes| sink.error_output(bytes)));
        let driver = Self {
            commands: Some(commands),
            keeper: Link::new(ends.keeper)?.taking_descriptors(),
            keeper_lives: true,
            keeper_pidfd: None,
            kernel: Link::new(ends.kernel)?,
            output: Output::new(ends.output, |sink, bytes| sink.output(bytes))?,
            errors: errors.transpose()?,
            gateway: None,
            phase,
            cell: Cell::default(),
            skipped: 0,
            calls: tools::Calls::default(),
            dialect,
            limits: Limits {
                memory_mb: origin.plan.memory_mb,
                max_processes: origin.plan.max_processes,
            },
            has_rollback: false,
            grace: None,
            watched_at: Instant::now(),
            stack_replies: Vec::new(),
            stack_deadline: None,
            usage_replies: VecDeque::new(),
            sweep_replies: VecDeque::new(),
            variables_replies: Vec::new(),
            shutdown_reply: None,
            lineage,
        };
        Ok((driver, kernels_errors))
    }
}
