//! Whether a run is good, and if not, why.

use cellkeep::{Cause, Cell, CellError};
use serde::Serialize;

use super::input::Block;
use crate::console::Failure;

/// Faults that are kept after the first, to be logged.
const LATER_FAULTS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    CellError,
    Timeout,
    Oom,
    Crash,
    Permission,
    Interrupted,
    Terminated,
    Unknown,
}

/// What `session_error` says.
#[derive(Debug, Clone, Serialize)]
pub struct Fault {
    pub reason: Reason,
    pub code: String,
    pub message: String,
    #[serde(skip)]
    pub exit_code: u8,
}

/// What a settled cell means for the run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Good,
    /// It failed, as its file said it would.
    Expected,
    Bad,
    /// The run stopped it, for a fault that is already known.
    Abandoned,
}

#[derive(Default)]
pub struct Outcome {
    /// The first is the run's cause.
    faults: Vec<Fault>,
    standings: Vec<Standing>,
    pub planned_cells: usize,
}

impl Fault {
    pub fn new(reason: Reason, code: &str, message: String) -> Self {
        Self {
            reason,
            code: code.into(),
            message,
            exit_code: 1,
        }
    }

    pub fn of_output(why: String) -> Self {
        Self::new(Reason::Unknown, "stdout", why)
    }

    fn of_cell(block: &Block, cell: &Cell) -> Self {
        let (reason, code, what) = match cell.cause {
            Some(Cause::Error) if crate::upstream::is_refusal(cell) => {
                (Reason::Permission, "error", "failed")
            }
            Some(Cause::Error) => (Reason::CellError, "error", "failed"),
            Some(Cause::Timeout) => (Reason::Timeout, "timeout", "timed out"),
            Some(Cause::HardLimit) => (
                Reason::Timeout,
                "hardLimit",
                "was cancelled at its hard limit",
            ),
            Some(Cause::Memory) => (Reason::Oom, "memory", "ran out of memory"),
            Some(Cause::Crash) => (Reason::Crash, "crash", "failed"),
            Some(Cause::Stop) => (Reason::Interrupted, "stop", "was stopped"),
            _ => (Reason::Unknown, "shutdown", "was cancelled"),
        };
        let detail = match (&cell.error, &cell.stop_reason) {
            (Some(CellError { name, message, .. }), _) => match message.lines().next() {
                Some(line) => format!(": {name}: {line:.500}"),
                None => format!(": {name}"),
            },
            (None, Some(reason)) => format!(": {reason}"),
            (None, None) => ".".into(),
        };
        Self::new(
            reason,
            code,
            format!("The cell at {} {what}{detail}", block.place),
        )
    }
}

impl From<Failure> for Fault {
    fn from(
        Failure {
            message, exit_code, ..
        }: Failure,
    ) -> Self {
        let code = if exit_code == 2 {
            "usage"
        } else {
            "unavailable"
        };
        Self {
            exit_code,
            ..Self::new(Reason::Unknown, code, message)
        }
    }
}

impl Standing {
    pub fn of(block: &Block, cell: &Cell) -> Self {
        let error = cell
            .error
            .as_ref()
            .map(|error| (error.name.as_str(), error.message.as_str()));
        match (cell.cause, error) {
            (None, _) => Self::Good,
            (_, Some(("SystemExit", "" | "0" | "None" | "False"))) if block.ends_script => {
                Self::Good
            }
            // No code ran, so this is not the failure that the file expects.
            (Some(Cause::Crash), Some(("KernelUnavailable", _))) => Self::Bad,
            (Some(Cause::Stop | Cause::Shutdown), _) => Self::Bad,
            _ if block.options.expects_error => Self::Expected,
            _ => Self::Bad,
        }
    }
}

impl Outcome {
    pub fn fail(&mut self, fault: Fault) {
        if self.faults.len() <= LATER_FAULTS {
            self.faults.push(fault);
        }
    }

    /// Kept however many came before it.
    pub fn fail_last(&mut self, fault: Fault) {
        self.faults.push(fault);
    }

    pub fn record(&mut self, block: &Block, cell: &Cell, standing: Standing) {
        self.standings.push(standing);
        if standing == Standing::Bad {
            self.fail(Fault::of_cell(block, cell));
        }
    }

    pub fn cause(&self) -> Option<&Fault> {
        self.faults.first()
    }

    pub fn later_faults(&self) -> &[Fault] {
        self.faults.get(1..).unwrap_or_default()
    }

    pub fn count(&self, standing: Standing) -> usize {
        self.standings
            .iter()
            .filter(|other| **other == standing)
            .count()
    }
}
