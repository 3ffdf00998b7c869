//! Watches a detached cell, and nudges when it has long shown nothing. The cell is never changed.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Record;
use super::machine::Phase;
use crate::events::EventKind;
use crate::{Activity, Nudge, wording};

/// Processor time is measured over the last half of a silence, and for this long at most.
const LONGEST_SAMPLE: Duration = Duration::from_secs(5);
/// A cell that uses less than this part of a processor is waiting.
const BUSY_PART: u32 = 50;
/// Of each end of a stack, since a nudge goes into every list of cells.
const STACK_END_BYTES: usize = 1024;

impl Record {
    pub(super) async fn watch_for_quiet(self: Arc<Self>, patience: Duration) {
        tokio::select! {
            biased;
            () = self.reach(|stage| stage.done) => {}
            () = self.keep_nudging(patience) => {}
        }
    }

    async fn keep_nudging(&self, patience: Duration) {
        let (mut heard, mut count) = (self.heard.subscribe(), 0);
        loop {
            let since = *heard.borrow_and_update();
            let mut due = patience;
            // A cell that prints much wakes this task only once in a while.
            sleep_until(since + due / 2).await;
            loop {
                let nudge = tokio::select! {
                    biased;
                    _ = heard.changed() => break,
                    nudge = self.examine(since, due) => nudge,
                };
                due = since.elapsed() * 2;
                count += 1;
                self.nudge(nudge, count);
            }
            if self.shown.lock().nudge.take().is_some() {
                self.stage.send_modify(|stage| stage.nudge = 0);
            }
        }
    }

    /// Resolves once the silence has lasted for `due`.
    async fn examine(&self, since: Instant, due: Duration) -> Nudge {
        let sample = LONGEST_SAMPLE.min(due / 2);
        sleep_until(since + due - sample).await;
        let before = self.usage().await;
        sleep(sample).await;
        let used = before.zip(self.usage().await);
        let used_ms = used.map_or(0, |(before, now)| now.cpu_ms.saturating_sub(before.cpu_ms));
        let activity = if Duration::from_millis(used_ms) > sample / BUSY_PART {
            Activity::Computing
        } else if self.life.lock().clock.open_calls() > 0 {
            Activity::Tool
        } else if self.takes_stdin && !self.has_input_ended.load(Ordering::Relaxed) {
            Activity::Input
        } else {
            Activity::Waiting
        };
        let stack = self.stack().await;
        Nudge {
            quiet_seconds: since.elapsed().as_millis() as f64 / 1000.0,
            activity,
            stack: stack.map(|it| wording::clip(&it, STACK_END_BYTES, STACK_END_BYTES).into()),
        }
    }

    fn nudge(&self, nudge: Nudge, number: u32) {
        // Held throughout, so that no nudge follows the cell's end.
        let life = self.life.lock();
        if life.phase == Phase::Detached {
            self.shown.lock().nudge = Some(Box::new(nudge.clone()));
            self.emit(|cell_id, run_id| EventKind::Nudge {
                cell_id,
                run_id,
                nudge: nudge.clone(),
            });
            self.stage.send_modify(|stage| stage.nudge = number);
        }
    }
}
