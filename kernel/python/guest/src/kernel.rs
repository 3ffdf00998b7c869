//! The kernel's loop. It is Rust's, so that no signal handler or patched builtin can break it.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use cellkeep_keeper::numbers::{self, EMPTY, ERRORS, OUTPUT};
use cellkeep_keeper::os;
use cellkeep_keeper::progress::Progress;
use cellkeep_keeper::wire::{EXHAUSTED_STATUS, FromKernel, Setup, ToKernel};
use pyo3::prelude::*;
use pyo3::{ffi, intern};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::checkpoint::{self, Checkpoints, Waking};
use crate::link::{self, Waited};
use crate::{memory_reserve, process_limit, signals};

/// A fork holds its processor, so the reply gets a head start through the manager.
const REPLY_HEAD_START: Duration = Duration::from_micros(300);
/// Many a fork is closed after one cell, and then needs no further checkpoint.
const CLOSE_HEAD_START: Duration = Duration::from_millis(20);

struct Connection {
    progress: &'static Progress,
    rollback_max_mb: Option<u64>,
}

static CONNECTION: OnceLock<Connection> = OnceLock::new();
/// The last cell whose stop is over.
static RESUMED: AtomicU64 = AtomicU64::new(0);

/// A value, an error and an exit code.
type CellResult = (
    Option<String>,
    Option<(String, String, String)>,
    Option<i32>,
);

pub fn connect() -> io::Result<Setup> {
    // SAFETY: this is the kernel, and Python connects once.
    let progress = unsafe { Progress::adopt() }?;
    // SAFETY: no cell has run, and the kernel starts no thread of its own.
    unsafe { checkpoint::help_with_renames() };
    link::claim();
    loop {
        if let Waited::Got(ToKernel::Setup(setup)) = link::next_command(None) {
            link::take_descriptor()
                .map(numbers::split_streams)
                .transpose()?;
            CONNECTION.get_or_init(|| Connection {
                progress,
                rollback_max_mb: setup.rollback_max_mb,
            });
            return Ok(*setup);
        }
    }
}

/// The number of the running cell, or else of the last.
pub fn cell() -> u64 {
    CONNECTION
        .get()
        .map_or(0, |c| c.progress.started.load(SeqCst))
}

pub fn is_running() -> bool {
    CONNECTION.get().is_some_and(|c| c.progress.is_running())
}

/// A later number counts too: stopped cells can queue up while the kernel is held up.
pub fn stop_requested() -> bool {
    let stopped = CONNECTION
        .get()
        .map_or(0, |c| c.progress.stopped.load(SeqCst));
    stopped >= cell() && cell() > RESUMED.load(SeqCst)
}

pub fn claim_process_place(py: Python<'_>) -> PyResult<Option<u32>> {
    (CONNECTION.get()).map_or(Ok(Some(0)), |connection| {
        process_limit::claim(py, connection.progress)
    })
}

pub fn keep_process_place(ticket: u32) {
    if let Some(connection) = CONNECTION.get() {
        process_limit::keep(connection.progress, ticket);
    }
}

pub fn serve(runtime: Bound<'_, PyAny>) {
    let Some(connection) = CONNECTION.get() else {
        return;
    };
    let mut kernel = Kernel {
        runtime,
        progress: connection.progress,
        checkpoints: Checkpoints::new(connection.progress, connection.rollback_max_mb),
        had_timer: false,
        woke_after: None,
    };
    signals::arm_reserve();
    kernel.send(&FromKernel::Ready);
    kernel.reset_surroundings();
    loop {
        kernel.step();
    }
}

struct Kernel<'py> {
    /// `Kernel` of `../runtime/kernel.py`.
    runtime: Bound<'py, PyAny>,
    progress: &'static Progress,
    checkpoints: Checkpoints,
    /// Whether an alarm was set before the last cell started.
    had_timer: bool,
    /// In a copy, the last cell of its original.
    woke_after: Option<u64>,
}

impl Kernel<'_> {
    fn step(&mut self) {
        let py = self.runtime.py();
        // A stopped cell keeps its checkpoint until the manager has seen the stop through.
        let may_checkpoint = self.checkpoints.is_due() && !stop_requested();
        let head_start = match cell() {
            0 => Duration::ZERO,
            last if self.woke_after == Some(last - 1) => CLOSE_HEAD_START,
            _ => REPLY_HEAD_START,
        };
        let timeout = may_checkpoint.then_some(head_start);
        match py.detach(|| link::next_command(timeout)) {
            Waited::TimedOut => {
                if self.checkpoint() == Role::Kernel {
                    rehearse(py);
                }
            }
            Waited::Signalled => {
                // A handler may change variables, as any other code may.
                self.report(py.check_signals());
                self.checkpoints.retake_before_next_cell();
            }
            Waited::Got(ToKernel::Run {
                cell,
                run_id,
                code,
                stdin,
                bindings,
            }) => {
                let input = stdin.then(link::take_descriptor).flatten();
                self.run(cell, &run_id, &code, bindings.as_deref(), input);
            }
            Waited::Got(ToKernel::Variables) => {
                let listed = self
                    .runtime
                    .call_method0("variables")
                    .and_then(|it| it.extract());
                self.send(&FromKernel::Variables(listed.unwrap_or_default()));
            }
            Waited::Got(ToKernel::Unwind) => self.unwind(),
            Waited::Got(ToKernel::Resume) => {
                RESUMED.store(cell(), SeqCst);
                self.checkpoints.outdate();
            }
            Waited::Got(ToKernel::Checkpoint) => self.checkpoint_for_copies(),
            Waited::Got(ToKernel::Leave) => {
                self.progress.retire_checkpoint();
                checkpoint::flush_files(&self.runtime);
                os::exit(0);
            }
            Waited::Got(ToKernel::Exit) => {
                self.progress.retire_checkpoint();
                let has_files = checkpoint::holds_descriptors();
                self.report(self.runtime.call_method1("exit", (has_files,)));
                os::exit(0);
            }
            Waited::Got(ToKernel::Setup(_) | ToKernel::Answer { .. }) => {}
        }
    }

    fn run(
        &mut self,
        cell: u64,
        run_id: &str,
        code: &str,
        bindings: Option<&str>,
        input: Option<OwnedFd>,
    ) {
        self.checkpoints.drop_if_off();
        if self.update_checkpoint() == Role::Promoted {
            return;
        }
        if let Some(reason) = self.checkpoints.refusal() {
            self.send(&FromKernel::NoCheckpoint(reason.into()));
        }
        let has_input = input.is_some_and(|pipe| numbers::place(pipe, 0).is_ok());
        self.had_timer = alarm_is_set();
        let had_room = memory_reserve::take();
        self.progress.begin(cell);
        let py = self.runtime.py();
        let arguments = (run_id, code, bindings, has_input);
        let result = self.runtime.call_method1(intern!(py, "run"), arguments);
        memory_reserve::release();
        if !link::is_owner() {
            os::exit(1);
        }
        let result = result.and_then(|result| result.extract::<CellResult>());
        let (value, error, exit_code) =
            result.unwrap_or_else(|error| (None, Some(describe(py, &error)), None));
        // A cell that fails with the heap full would leave every later cell to fail too.
        let is_exhausted = error.is_some() && had_room && memory_reserve::is_heap_full();
        if is_exhausted && self.progress.checkpoint().is_some() {
            os::exit(EXHAUSTED_STATUS);
        }
        self.progress.ended.store(cell, SeqCst);
        if let Some(obstacle) = self.checkpoints.new_obstacle() {
            self.send(&FromKernel::NoCheckpoint(obstacle));
        }
        self.send(&FromKernel::Done {
            cell,
            value,
            error,
            exit_code,
        });
        self.checkpoints.outdate();
        self.reset_surroundings();
    }

    /// Gives the next cell the streams and signals that the first one had.
    fn reset_surroundings(&self) {
        for (source, number) in [(EMPTY, 0), (OUTPUT, 1), (ERRORS, 2)] {
            let _ = numbers::place(source, number);
        }
        for pipe in [OUTPUT, ERRORS] {
            let _ = fcntl_setfl(numbers::borrow(pipe), OFlags::empty());
        }
        let py = self.runtime.py();
        self.report(self.runtime.call_method0(intern!(py, "reset_surroundings")));
        signals::arm();
    }

    fn unwind(&mut self) {
        self.progress.await_parked();
        if !self.had_timer {
            // SAFETY: `alarm` touches no memory. It shares its timer with `setitimer`.
            unsafe { libc::alarm(0) };
        }
        let unwound = self.runtime.call_method0("unwind");
        let clean = unwound.and_then(|clean| clean.extract()).unwrap_or(false);
        self.send(&FromKernel::Unwound {
            cell: cell(),
            clean,
        });
    }

    fn update_checkpoint(&mut self) -> Role {
        while self.checkpoints.needs_taking(&self.runtime) {
            if self.checkpoint() == Role::Promoted {
                return Role::Promoted;
            }
        }
        Role::Kernel
    }

    fn checkpoint_for_copies(&mut self) {
        self.checkpoints.demand();
        if self.update_checkpoint() == Role::Kernel {
            let outcome = self.checkpoints.end_demand();
            self.send(&FromKernel::Checkpointed(outcome));
        }
    }

    fn checkpoint(&mut self) -> Role {
        match self.checkpoints.take(&self.runtime) {
            None => Role::Kernel,
            Some(waking) => {
                self.take_over(*waking);
                Role::Promoted
            }
        }
    }

    fn take_over(&mut self, waking: Waking) {
        RESUMED.store(self.progress.undo_cell(), SeqCst);
        self.woke_after = waking.is_copy().then(cell);
        match waking.finish(&self.runtime) {
            Ok(restored) => self.send(&restored),
            Err(error) => {
                error.display(self.runtime.py());
                os::exit(1);
            }
        }
    }

    /// A message too long to send leaves the manager waiting, so the kernel ends instead.
    fn send(&self, message: &FromKernel) {
        if link::send(self.runtime.py(), message).is_err() {
            os::exit(1);
        }
    }

    /// Between cells there is no cell to fail, so an error becomes late output.
    fn report<T>(&self, result: PyResult<T>) {
        if let Err(error) = result {
            error.write_unraisable(self.runtime.py(), None);
        }
    }
}

#[derive(PartialEq)]
enum Role {
    Kernel,
    Promoted,
}

/// After a fork, the first write to each page copies it. Compiling touches most of the pages that
/// a small cell needs, and runs no Python, so the copies are made now and not while a caller waits.
fn rehearse(py: Python<'_>) {
    const SAMPLES: [(&CStr, c_int); 2] = [
        (c"1 + 1", ffi::Py_eval_input),
        (c"x = f(y.z, 'a')[0]\nx", ffi::Py_file_input),
    ];
    // SAFETY: `py` proves that the GIL is held, and the strings outlive the calls. The collector is
    // off meanwhile, since a finaliser would change what the checkpoint has just recorded.
    unsafe {
        let was_collecting = ffi::PyGC_Disable() != 0;
        for (source, mode) in SAMPLES {
            let code = ffi::Py_CompileString(source.as_ptr(), c"<cellkeep>".as_ptr(), mode);
            drop(Bound::from_owned_ptr_or_err(py, code));
        }
        if was_collecting {
            ffi::PyGC_Enable();
        }
    }
}

/// For an error that escaped the shell, such as one from a signal handler as the cell ended.
fn describe(py: Python<'_>, error: &PyErr) -> (String, String, String) {
    let name = error.get_type(py).name();
    let name = name.map_or_else(|_| "Exception".into(), |name| name.to_string());
    let message: String = error.value(py).to_string().chars().take(1000).collect();
    let traceback = format!("{name}: {message}");
    (name, message, traceback)
}

fn alarm_is_set() -> bool {
    let left = checkpoint::alarm(libc::ITIMER_REAL).it_value;
    (left.tv_sec, left.tv_usec) != (0, 0)
}
