//! A cell's end in one line, for the daemon's log and for `cellkeep events`.

use std::fmt::Write;

use serde::Serialize;

use crate::{Cause, Cell};

/// The `tracing` target of these lines.
pub const TARGET: &str = "cell";

pub(crate) fn write(cell: &Cell) {
    let hit_trouble = matches!(
        cell.cause,
        Some(Cause::Crash | Cause::Memory | Cause::HardLimit)
    );
    // A shutdown loses the variables on purpose.
    let lost_work = cell.kernel_state != Some(cellkeep_kernel::KernelState::Kept)
        && cell.cause != Some(Cause::Shutdown);
    if hit_trouble || lost_work || cell.kernel_replaced.is_some() {
        tracing::warn!(target: TARGET, "{}", line(cell));
    } else {
        tracing::info!(target: TARGET, "{}", line(cell));
    }
}

/// It holds no code, output or error message, since those may be secret. Callers' texts are quoted
/// and escaped, so that none can forge a line or control a terminal.
pub fn line(cell: &Cell) -> String {
    let mut line = format!(
        "run={} session={:?} language={} state={} durationMs={}",
        cell.run_id,
        cell.session,
        cell.language,
        word(cell.state),
        cell.duration_ms
    );
    let quoted = |text: &String| format!("{text:?}");
    let details = [
        ("cause", cell.cause.map(word)),
        ("kernelState", cell.kernel_state.map(word)),
        ("error", cell.error.as_ref().map(|it| quoted(&it.name))),
        ("stopReason", cell.stop_reason.as_ref().map(quoted)),
        ("kernelReplaced", cell.kernel_replaced.as_ref().map(quoted)),
        ("notice", cell.notice_seq.map(|seq| seq.to_string())),
    ];
    for (name, value) in details {
        if let Some(value) = value {
            let _ = write!(line, " {name}={value}");
        }
    }
    line
}

/// The protocol's word for a variant.
fn word(variant: impl Serialize) -> String {
    let json = serde_json::to_string(&variant).unwrap_or_default();
    json.trim_matches('"').to_owned()
}
