//! A cell's task: it waits for its turn, runs the code, and settles the cell whatever happens.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;

use cellkeep_kernel::limits::TEXT_BYTES;
use cellkeep_kernel::{
    Bindings, CellError, CellRequest, CellSink, Ending, InterruptHandle, KernelState, Outcome,
    Verdict,
};
use futures::FutureExt;
use tokio::time::sleep_until;

use super::machine::{Input, Phase};
use super::record::Record;
use super::sink::Sink;
use super::{Host, KernelSlot, Step};
use crate::{Cause, Error, wording};

pub(crate) struct Job {
    pub record: Arc<Record>,
    pub session: Arc<dyn Host>,
    pub code: String,
    pub bindings: Bindings,
}

pub(crate) async fn drive(job: Job) {
    let Job {
        record, session, ..
    } = &job;
    let sink = Sink::new(record, session);
    let mut refusal = None;
    // A bug in a kernel must cost neither the notice nor the cells behind.
    let verdict = match AssertUnwindSafe(job.run(&sink)).catch_unwind().await {
        Ok(Ok(verdict)) => verdict,
        Ok(Err(error)) => {
            let failure = CellError::frameless("KernelUnavailable", &error.message);
            if record.end(Input::Failed(Cause::Crash), None, Some(failure)) {
                refusal = Some(error);
            }
            Verdict::new(
                KernelState::Lost,
                "The kernel did not start, so no code ran.",
            )
        }
        Err(_) => {
            let failure =
                CellError::frameless("KernelError", "cellkeep failed while it ran this cell.");
            record.end(Input::Failed(Cause::Crash), None, Some(failure));
            job.kernel_slot().discard();
            InterruptHandle::from_future(async { None }).await
        }
    };
    sink.close();
    if !record.is_refused() {
        record.settle(session.restate(verdict)).await;
    }
    session.leave(record);
    record.stage.send_modify(|stage| stage.done = true);
    let reply = record.life.lock().reply.take();
    if let Some(reply) = reply {
        let _ = reply.send(refusal.map_or_else(|| record.result(), Err));
    }
}

impl Job {
    fn kernel_slot(&self) -> &KernelSlot {
        self.session.kernel_slot(self.record.language)
    }

    /// Returns once the cell's end is claimed and its kernel's state is known, or it is refused.
    async fn run(&self, sink: &Arc<Sink>) -> Result<Verdict, Error> {
        let Self {
            record, session, ..
        } = self;
        while record.phase() == Phase::Queued {
            self.tick().await;
        }
        if !record.phase().had_turn() {
            return Ok(Verdict::kept());
        }
        let verdict = self.execute(sink).await?;
        if verdict.state.retained() != Some(true) {
            self.kernel_slot().discard();
        } else if record.phase().was_interrupted()
            && record.stage.borrow().code_started
            && session.is_closing()
        {
            // The kernel survived the stop, but it ends before anyone could use it.
            return Ok(Verdict::new(KernelState::Lost, wording::SESSION_CLOSED));
        } else if record.resets && record.phase().was_interrupted() {
            // Whether its code had begun is a race, which must not decide the verdict.
            self.kernel_slot().discard();
            return Ok(Verdict::new(KernelState::Lost, wording::RESET_AND_STOPPED));
        }
        Ok(verdict)
    }

    async fn execute(&self, sink: &Arc<Sink>) -> Result<Verdict, Error> {
        let Self {
            record, session, ..
        } = self;
        loop {
            let Some(started) = self.unless_claimed(self.prepare(sink)).await else {
                return Ok(Verdict::kept());
            };
            let (was_fresh, step) = started?;
            if let Some(loss) = self.kernel_slot().take_loss() {
                record.with_shown(|cell| cell.kernel_replaced = Some(loss));
            }
            if record.phase().is_over() {
                return Ok(Verdict::kept());
            }
            let mut request = CellRequest::new(
                record.turn,
                record.run_id.clone(),
                record.written_in,
                self.code.clone(),
                record.takes_stdin,
                sink.clone(),
            );
            request.bindings = Bindings {
                bare_tools: session.tools().bare_names(&record.services.tools()),
                ..self.bindings.clone()
            };
            if let Some(lacks) = self.kernel_slot().take_lacks() {
                sink.late_output(
                    format!("[cellkeep: this kernel is a copy. {lacks}]\n").as_bytes(),
                );
            }
            if let Some(step) = step {
                self.kernel_slot().push_step(step, session.undo_depth());
            }
            let running = self.kernel_slot().with_kernel(|kernel| kernel.run(request));
            let mut running =
                running.ok_or_else(|| Error::unavailable("The kernel has shut down."))?;
            record.stage.send_modify(|stage| stage.code_started = true);
            let Some(Outcome { ending, verdict }) = self.unless_claimed(&mut running).await else {
                return Ok(self.interrupt().await);
            };
            let (input, value, error) = match ending {
                Ending::Completed { value } => (Input::Completed, value, None),
                Ending::Raised(error) => (Input::Failed(Cause::Error), None, Some(error)),
                Ending::Crashed(error) => (Input::Failed(Cause::Crash), None, Some(error)),
                Ending::OutOfMemory(error) => (Input::Failed(Cause::Memory), None, Some(error)),
                Ending::KernelGone(why) => {
                    self.kernel_slot().discard();
                    if was_fresh {
                        return Err(Error::unavailable(why));
                    }
                    record.name_kernel(session);
                    record.with_shown(|cell| cell.kernel_replaced = Some(why));
                    continue;
                }
            };
            let value = value.map(|value| wording::cut(value, TEXT_BYTES));
            if record.end(input, value, error.map(bounded))
                || verdict.state.retained() != Some(true)
            {
                return Ok(verdict);
            }
            // A stop came first after all, so what the cell left running must end too.
            let after = self.interrupt().await;
            return Ok(
                if after.state == KernelState::Kept && verdict.state != after.state {
                    verdict
                } else {
                    after
                },
            );
        }
    }

    /// Says whether the kernel is new, and gives what `undo` would need.
    async fn prepare(&self, sink: &Sink) -> Result<(bool, Option<Step>), Error> {
        let (slot, record) = (self.kernel_slot(), &self.record);
        if let Some(note) = self.session.ready_workspace().await? {
            sink.late_output(format!("[cellkeep: {note}]\n").as_bytes());
        }
        let was_fresh = slot.start(&*self.session).await?;
        if self.session.undo_depth() == 0 {
            return Ok((was_fresh, None));
        }
        let copy = (!record.resets).then(|| slot.with_kernel(|kernel| kernel.copy()));
        let before = match copy.flatten() {
            Some(copy) => copy.await.map(|copy| copy.kernel),
            None => Err("it reset the kernel".into()),
        };
        let cell_id = record.cell_id.clone();
        Ok((was_fresh, Some(Step { cell_id, before })))
    }

    async fn interrupt(&self) -> Verdict {
        let handle = self
            .kernel_slot()
            .with_kernel(|kernel| kernel.interrupt(self.record.turn));
        handle
            .unwrap_or_else(|| InterruptHandle::from_future(async { None }))
            .await
    }

    /// Awaits `work` while the cell's deadlines run; `None` if its end is claimed first.
    async fn unless_claimed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while !self.record.phase().is_over() {
            tokio::select! {
                biased;
                done = &mut work => return Some(done),
                () = self.tick() => {}
            }
        }
        None
    }

    /// Waits for the next change, making it if a deadline comes first.
    async fn tick(&self) {
        let (deadline, input) = {
            let life = self.record.life.lock();
            life.clock.next(life.phase)
        };
        tokio::select! {
            biased;
            () = self.record.changed.notified() => {}
            () = sleep_until(deadline) => {
                self.record.apply(input);
            }
        }
    }
}

fn bounded(mut error: CellError) -> CellError {
    error.name = wording::cut(error.name, 256);
    error.message = wording::cut(error.message, TEXT_BYTES);
    error.traceback = wording::cut(error.traceback, TEXT_BYTES);
    error
}
