//! Settles the cells that a dead daemon left, so that each still yields its notice.

use cellkeep_kernel::{CellError, KernelState, Verdict};
use serde_json::{Value, json};

use super::batch::{Batch, SessionChange};
use super::database::{Contents, Counters};
use super::{GENERATION_RESERVE, Progress, SavedCell, Write};
use crate::{Cause, CellState, Settings, notice_text, wording};

#[derive(Default)]
pub(crate) struct Recovered {
    /// Cells with an unacknowledged notice, and those without, by `seq`.
    pub pending: Vec<SavedCell>,
    pub acknowledged: Vec<SavedCell>,
    /// `None` where the settings are lost.
    pub sessions: Vec<(String, Option<Settings>)>,
    pub last_seq: u64,
    pub generation_ceiling: u64,
}

impl Recovered {
    /// The batch must be committed before anyone sees the result. The list says what is lost.
    pub(super) fn from(mut found: Contents, unwritten: Option<u64>) -> (Self, Batch, Vec<Value>) {
        let counters = found.counters.unwrap_or_else(|| estimate(&found));
        if let Some(last) = unwritten.filter(|seq| *seq > counters.last_seq) {
            let first = counters.last_seq + 1;
            let why = format!("notices {first} to {last} were shown, but could not be stored");
            found.losses.push(json!({ "why": why }));
        }
        let mut recovered = Self {
            sessions: found.sessions,
            last_seq: counters.last_seq.max(unwritten.unwrap_or(0)),
            generation_ceiling: counters.generation_ceiling,
            ..Self::default()
        };
        let mut repairs = Batch {
            starts_over: found.must_start_over,
            last_seq: recovered.last_seq,
            generation_ceiling: Some(counters.generation_ceiling + GENERATION_RESERVE),
            ..Batch::default()
        };
        for (mut saved, acknowledged) in found.cells {
            let was_cut_off = saved.cell.notice_seq.is_none();
            if was_cut_off {
                recovered.last_seq += 1;
                let progress = found.progress.remove(&saved.cell.run_id);
                settle(&mut saved, progress, recovered.last_seq);
            }
            if was_cut_off || repairs.starts_over {
                repairs.add(Write::Cell(Box::new(saved.clone())));
                let seq = saved.cell.notice_seq;
                repairs.acknowledged.extend(seq.filter(|_| acknowledged));
            }
            if acknowledged {
                &mut recovered.acknowledged
            } else {
                &mut recovered.pending
            }
            .push(saved);
        }
        if repairs.starts_over {
            for (name, settings) in recovered.sessions.clone() {
                let change = SessionChange::Keep(settings.map(Box::new));
                repairs.sessions.insert(name, change);
            }
        }
        (recovered, repairs, found.losses)
    }
}

/// Counters above all that the rows show. Each lost row may have held the next `seq`.
fn estimate(found: &Contents) -> Counters {
    let cells = || found.cells.iter().map(|(saved, _)| &saved.cell);
    let last_seq = cells().filter_map(|cell| cell.notice_seq).max();
    let generation = cells().filter_map(|cell| cell.kernel_generation).max();
    let lost = found.losses.len() as u64;
    Counters {
        last_seq: last_seq.unwrap_or(0) + lost,
        generation_ceiling: generation.unwrap_or(0) + lost * GENERATION_RESERVE,
    }
}

fn settle(saved: &mut SavedCell, progress: Option<Progress>, seq: u64) {
    let cell = &mut saved.cell;
    if let Some(progress) = progress {
        (cell.duration_ms, saved.output) = (progress.duration_ms, progress.output);
    }
    if !cell.state.is_terminal() {
        (cell.state, cell.cause) = (CellState::Failed, Some(Cause::Crash));
        cell.error = Some(CellError::frameless(
            wording::DAEMON_DIED,
            "The cellkeep daemon died before it had stored this cell's end.",
        ));
    }
    let note = wording::cut_off(cell.duration_ms);
    cell.take_verdict(Verdict::new(KernelState::Lost, note));
    cell.notice_seq = Some(seq);
    saved.content = Some(notice_text::notice(cell, &saved.output));
}
