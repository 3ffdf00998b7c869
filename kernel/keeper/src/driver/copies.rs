//! Orders copies of a kernel, each with a driver of its own, and wakes them.

use std::io;
use std::mem::{replace, take};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cellkeep_kernel::KernelSpec;
use cellkeep_sandbox::Plan;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::start::mounts_for;
use super::stopping::Phase;
use super::{Command, Driver, Ends, QUEUED_COMMANDS, notes};
use crate::wire::{ToKeeper, ToKernel};

const WAKING_PATIENCE: Duration = Duration::from_secs(15);

/// A sleeping copy, as its driver reports it.
pub struct Born {
    pub commands: mpsc::Sender<Command>,
    pub note: Option<String>,
    pub home: u64,
    pub depth: u32,
}

pub type CopyReply = oneshot::Sender<Result<Born, String>>;
type Woken = Result<Option<String>, String>;
pub type WakeReply = oneshot::Sender<Woken>;

/// What all the kernels of one keeper have in common.
pub struct Origin {
    pub plan: Plan,
    pub splits_streams: bool,
}

/// Where a kernel stands among its relatives.
pub struct Lineage {
    pub origin: Arc<Origin>,
    home: u64,
    own_files: Option<PathBuf>,
    depth: u32,
    /// Those who wait for the checkpoint to be brought up to date.
    waiting: Vec<CopyReply>,
    /// Each copy that has been ordered holds this until it exists.
    unborn: Arc<()>,
    /// The child processes that its original had.
    lost_processes: Vec<String>,
    woken: Option<Woken>,
}

/// A copy from its order until it exists.
pub struct Unborn {
    reply: CopyReply,
    commands: mpsc::Sender<Command>,
    _counted: Arc<()>,
}

impl Lineage {
    pub fn new(plan: &Plan, spec: &KernelSpec) -> Self {
        let origin = Origin {
            plan: plan.clone(),
            splits_streams: spec.splits_streams,
        };
        Self::at(Arc::new(origin), spec.home, own_files(spec), 0)
    }

    fn at(origin: Arc<Origin>, home: u64, own_files: Option<PathBuf>, depth: u32) -> Self {
        Self {
            origin,
            home,
            own_files,
            depth,
            waiting: Vec::new(),
            unborn: Arc::default(),
            lost_processes: Vec::new(),
            woken: None,
        }
    }

    pub fn is_alone(&self) -> bool {
        Arc::strong_count(&self.origin) == 1
    }
}

fn own_files(spec: &KernelSpec) -> Option<PathBuf> {
    (spec.policy.own_files.as_ref()).map(|own| own.changes.clone())
}

impl Driver {
    pub(super) fn copy(&mut self, reply: CopyReply) {
        let refusal = match (&self.phase, &self.cell.no_checkpoint) {
            _ if self.dialect.for_copy().is_none() => "Jupyter kernels have no checkpoints".into(),
            (Phase::Gone(why), _) => format!("the kernel {why}"),
            (Phase::Asleep, _) => return self.order_copy(self.cell.number, reply),
            _ if self.cell.sink.is_none() => {
                self.lineage.waiting.retain(|reply| !reply.is_closed());
                self.lineage.waiting.push(reply);
                if self.lineage.waiting.len() == 1 {
                    self.ask_for_checkpoint();
                }
                return;
            }
            _ if !self.has_rollback => "a cell is running, and rollback is off".into(),
            (_, Some(why)) => format!("the running cell has no checkpoint: {why}"),
            (_, None) => return self.order_copy(self.cell.number - 1, reply),
        };
        let _ = reply.send(Err(refusal));
    }

    /// With rollback off, an order that a quick cell has overtaken would find no checkpoint.
    pub(super) fn ask_for_checkpoint(&mut self) {
        let Lineage {
            waiting, unborn, ..
        } = &self.lineage;
        let is_wanted = !waiting.is_empty() || Arc::strong_count(unborn) > 1;
        if is_wanted && matches!(self.phase, Phase::Idle) {
            self.kernel.send(&ToKernel::Checkpoint);
        }
    }

    pub(super) fn on_checkpointed(&mut self, outcome: Result<(), String>) {
        let after = self.cell.number - u64::from(self.cell.sink.is_some());
        for reply in take(&mut self.lineage.waiting) {
            match &outcome {
                Ok(()) => self.order_copy(after, reply),
                Err(why) => _ = reply.send(Err(notes::printable(why))),
            }
        }
    }

    pub(super) fn refuse_copies(&mut self, why: &str) {
        self.on_checkpointed(Err(format!("the kernel {why}")));
    }

    /// If its descriptors cannot be had, the reply is dropped.
    fn order_copy(&mut self, after: u64, reply: CopyReply) {
        let ordered = || -> io::Result<()> {
            let (ends, theirs) = Ends::new()?;
            let (sender, commands) = mpsc::channel(QUEUED_COMMANDS);
            let gateway = (self.gateway.as_ref()).map(|it| it.for_copy(sender.downgrade()));
            let own = &self.lineage;
            let phase = Phase::Unborn(Unborn {
                reply,
                commands: sender,
                _counted: own.unborn.clone(),
            });
            let lineage = Lineage::at(
                own.origin.clone(),
                own.home,
                own.own_files.clone(),
                own.depth,
            );
            let dialect = self.dialect.for_copy().ok_or(io::ErrorKind::Unsupported)?;
            let (mut copy, errors) = Self::new(ends, lineage, dialect, commands, phase)?;
            let errors = errors.map_or_else(|| theirs[2].try_clone(), Ok)?;
            (copy.gateway, copy.keeper_pidfd) = (gateway, self.keeper_pidfd.clone());
            if matches!(self.phase, Phase::Asleep) {
                (copy.lineage.lost_processes).clone_from(&own.lost_processes);
            }
            let theirs = theirs.into_iter().chain([errors]);
            let _ = self.keeper.send_with(&ToKeeper::Copy { after }, theirs);
            tokio::spawn(copy.serve());
            Ok(())
        };
        let _ = ordered();
    }

    pub(super) fn on_copied(&mut self, after: u64, sentences: &[String], processes: Vec<String>) {
        let Phase::Unborn(unborn) = replace(&mut self.phase, Phase::Asleep) else {
            return self.close();
        };
        self.cell.number = after;
        let lineage = &mut self.lineage;
        lineage.lost_processes.extend(processes);
        let _ = unborn.reply.send(Ok(Born {
            commands: unborn.commands,
            note: notes::lacks(sentences, &lineage.lost_processes, &*self.dialect),
            home: lineage.home,
            depth: lineage.depth,
        }));
    }

    pub(super) async fn wake(&mut self, spec: KernelSpec, reply: WakeReply) {
        match &mut self.phase {
            Phase::Asleep => {}
            Phase::Waking(_, waiting) => return *waiting = Some(reply),
            _ => return drop(reply.send(self.lineage.woken.clone().unwrap_or(Ok(None)))),
        }
        self.phase = Phase::Waking(Instant::now() + WAKING_PATIENCE, Some(reply));
        if let Err(why) = self.order_waking(&spec).await {
            self.fail_to_copy(why);
        }
    }

    async fn order_waking(&mut self, spec: &KernelSpec) -> Result<(), String> {
        let lineage = &mut self.lineage;
        let is_apart = replace(&mut lineage.home, spec.home) != spec.home;
        lineage.depth += u32::from(is_apart);
        let files = match replace(&mut lineage.own_files, own_files(spec)) == own_files(spec) {
            true => Vec::new(),
            false => mounts_for(spec).await?,
        };
        let gateway_port = match self.gateway.as_mut().zip(spec.gateway.clone()) {
            Some((port, gateway)) => port.wake(gateway, &lineage.origin.plan, is_apart)?,
            None => None,
        };
        (self.has_rollback, self.grace) = (spec.rollback, spec.interrupt_grace);
        let wake = ToKeeper::Wake {
            files: files.len(),
            is_apart,
            has_rollback: spec.rollback,
            gateway_port,
        };
        let _ = self.keeper.send_with(&wake, files);
        Ok(())
    }

    pub(super) fn on_woken(&mut self, sentences: &[String], reply: Option<WakeReply>) {
        let processes = take(&mut self.lineage.lost_processes);
        let woken = Ok(notes::lacks(sentences, &processes, &*self.dialect));
        let _ = reply.map(|reply| reply.send(woken.clone()));
        self.lineage.woken = Some(woken);
        self.ask_for_checkpoint();
    }

    /// Gives up a copy that was being made or woken.
    pub(super) fn fail_to_copy(&mut self, why: String) {
        match replace(&mut self.phase, Phase::Idle) {
            Phase::Unborn(unborn) => _ = unborn.reply.send(Err(why.clone())),
            Phase::Waking(_, Some(reply)) => _ = reply.send(Err(why.clone())),
            _ => {}
        }
        self.leave(format!("could not be copied: {why}"));
        self.lineage.woken = Some(Err(why));
    }
}
