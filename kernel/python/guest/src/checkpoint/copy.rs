//! One checkpoint's life: it is made, sleeps, and most often leaves without having woken.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::SeqCst;

use cellkeep_keeper::os::{self, SignalSet, field, read_proc};
use cellkeep_keeper::progress::Progress;
use cellkeep_keeper::supervisor::descendants::child_commands;
use cellkeep_keeper::wire::FromKernel;
use pyo3::prelude::*;
use pyo3::types::PyInt;
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::descriptors::{Descriptor, Descriptors, Watched};
use super::fork::{self, ExitRecords};
use super::losses::Losses;
use super::mappings::{Memory, Unmarked};
use super::parked::Parked;
use super::threads::{self, Activity, Frozen};
use super::timers::Timers;
use super::{identity, revival, running_loops, stdio};
use crate::link;

/// What the kernel keeps, to learn whether it has moved on from its checkpoint.
#[derive(Clone)]
pub struct Baseline {
    pub files: Vec<Watched>,
    /// `None` without other threads.
    pub threads: Option<Activity>,
}

pub enum Side {
    Kernel(Baseline),
    /// The copy, once it has been promoted and its threads run.
    Promoted(Box<Waking>),
}

/// What is left to do once Python has been told of its losses.
pub struct Waking {
    losses: Losses,
    timers: Timers,
    children: Vec<String>,
    had_children: bool,
    pub has_rollback: bool,
}

pub struct Copier {
    pub progress: &'static Progress,
    pub max_mb: u64,
    pub unmarked: Unmarked,
}

impl Copier {
    /// The error says why there is no checkpoint.
    pub fn copy(&mut self, runtime: &Bound<'_, PyAny>, order: u32) -> Result<Side, String> {
        let open = Descriptor::list()?;
        let pythons = flush(runtime, &open)?;
        self.check_size()?;
        let has_threads = threads::has_others();
        let listed = (open.is_empty() && !has_threads).then_some(open);

        let mask = SignalSet::all().apply(libc::SIG_SETMASK);
        let inbox = link::Held::new();
        let side = match has_threads {
            false => self.fork(order, None, listed, &pythons),
            true => Frozen::new().and_then(|it| self.fork(order, Some(&it), listed, &pythons)),
        };
        match &side {
            Ok(Side::Promoted(waking)) => {
                inbox.take_over();
                running_loops::adopt(runtime.py(), waking.losses.old_process);
            }
            _ => drop(inbox),
        }
        mask.apply(libc::SIG_SETMASK);
        // The clones move what lasts off the spare heap.
        match side {
            Ok(Side::Kernel(baseline)) => Ok(Side::Kernel(baseline.clone())),
            Err(reason) => Err(reason.clone()),
            promoted => promoted,
        }
    }

    fn check_size(&self) -> Result<(), String> {
        // The peak is quicker to learn.
        if os::usage(libc::RUSAGE_SELF).ru_maxrss as u64 <= self.max_mb.saturating_mul(1024) {
            return Ok(());
        }
        let kilobytes = field(&read_proc("/proc/self/status"), "RssAnon:")
            .ok_or("the kernel cannot read /proc/self, perhaps for lack of descriptors")?;
        if kilobytes > self.max_mb.saturating_mul(1024) {
            return Err(format!(
                "the kernel holds {} MiB, more than rollbackMaxMb ({})",
                kilobytes.div_ceil(1024),
                self.max_mb
            ));
        }
        Ok(())
    }

    /// Calls no Python, and nothing of the C library's that takes a lock.
    fn fork(
        &mut self,
        order: u32,
        frozen: Option<&Frozen>,
        listed: Option<Vec<Descriptor>>,
        pythons: &[RawFd],
    ) -> Result<Side, String> {
        let (progress, process) = (self.progress, os::pid());
        let memory = Memory::survey(&mut self.unmarked)?;
        let open = listed.map_or_else(Descriptor::list, Ok)?;
        let descriptors = Descriptors::survey(open, pythons, &memory.shared)?;
        let timers = Timers::survey();
        let children = descriptors.may_lead_to_child().then(child_commands);
        let had_children = has_children();

        (progress.checkpoint_after).store(progress.ended.load(SeqCst), SeqCst);
        let failed = |error| format!("the kernel could not fork: {error}");
        let records = ExitRecords::find().map_err(failed)?;
        // SAFETY: the copy keeps to this function's rule until it has started the threads.
        let forked = memory.wholly(|| unsafe { fork::sibling(records) })?;
        if let Some(copy) = forked.map_err(failed)? {
            progress.checkpoint_pid.store(copy, SeqCst);
            // A thread that closes a port or a pipe must find it free.
            if frozen.is_some() && descriptors.are_any() {
                progress.await_parked();
            }
            return Ok(Side::Kernel(Baseline {
                files: descriptors.watched(),
                threads: frozen.map(Frozen::activity_at_rest),
            }));
        }

        let mut parked = Parked {
            memory,
            descriptors,
            records,
            old_process: Some(process),
        };
        let as_copy = parked.sleep(progress, order);
        let Parked {
            memory,
            descriptors,
            ..
        } = parked;

        let mut losses = Losses {
            old_process: process,
            is_copy: as_copy.is_some(),
            ..Losses::default()
        };
        memory.restore(&mut losses);
        descriptors.restore(&mut losses);
        self.unmarked.forget_count();
        identity::keep(records);
        if let Some(frozen) = frozen {
            // SAFETY: this is the copy for which they were frozen.
            let started = unsafe { revival::start(&frozen.images, records) };
            losses.thread_ids = started.unwrap_or_else(|_| os::exit(1));
        }
        Ok(Side::Promoted(Box::new(Waking {
            losses,
            timers,
            children: children.unwrap_or_default(),
            had_children,
            has_rollback: as_copy.is_none_or(|it| it.has_rollback),
        })))
    }
}

impl Waking {
    pub fn is_copy(&self) -> bool {
        self.losses.is_copy
    }

    /// Returns what the manager is to be told.
    pub fn finish(self, runtime: &Bound<'_, PyAny>) -> PyResult<FromKernel> {
        let thread_ids = self.losses.thread_ids.clone();
        if self.had_children {
            mark_children_killed(runtime.py())?;
        }
        let sentences = runtime.call_method1("after_promotion", (self.losses,))?;
        self.timers.restore(&thread_ids);
        revival::finish();
        Ok(FromKernel::Restored {
            sentences: sentences.extract()?,
            children: self.children,
        })
    }
}

/// Those that have ended count, until they are waited for.
fn has_children() -> bool {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::All, look), Err(rustix::io::Errno::CHILD))
}

/// A thread that waits for a `Popen` is told that there is no such child, and would take that for a
/// success. This runs no Python code, so that no such thread can take the GIL before it is done.
fn mark_children_killed(py: Python<'_>) -> PyResult<()> {
    let modules = py.import("sys")?.getattr("modules")?;
    let popen = (modules.get_item("subprocess")).and_then(|module| module.getattr("Popen"));
    let Some(popen) = popen.ok().and_then(|popen| popen.cast_into().ok()) else {
        return Ok(());
    };
    for process in crate::instances::find(&[popen], "tracked", &py.import("gc")?)? {
        let fields = process.getattr("__dict__")?;
        if fields.get_item("returncode").is_ok_and(|it| it.is_none()) {
            fields.set_item("returncode", -libc::SIGKILL)?;
            // Any function that takes the status and changes nothing would do.
            fields.set_item("_handle_exitstatus", py.get_type::<PyInt>())?;
        }
    }
    Ok(())
}

/// What a buffer holds at the checkpoint could be written by both the kernel and its copy.
/// Returns the descriptors of Python's own file objects.
pub fn flush(runtime: &Bound<'_, PyAny>, open: &[Descriptor]) -> Result<Vec<RawFd>, String> {
    let writers: Vec<_> = open.iter().filter_map(Descriptor::as_file_writer).collect();
    if writers.is_empty() {
        return Ok(writers);
    }
    stdio::flush(&writers);
    let pythons = runtime.call_method1("flush_files", (writers,));
    (pythons.and_then(|pythons| pythons.extract()))
        .map_err(|error| format!("its open files could not be flushed ({error})"))
}
