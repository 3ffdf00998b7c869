//! The host tool calls that a cell has under way.

use std::task::{Context, Poll};

use cellkeep_kernel::limits::{OPEN_TOOL_CALLS, TOOL_ARGUMENT_BYTES};
use cellkeep_kernel::{BoxFuture, CellSink, JsonText};

use super::stopping::Phase;
use super::{BACKLOG_LIMIT, Driver};
use crate::wire::{Answer, ToKernel};

#[derive(Default)]
pub struct Calls(Vec<(u64, BoxFuture<'static, Result<JsonText, String>>)>);

impl Calls {
    /// The error is for the cell.
    pub fn start(
        &mut self,
        sink: &dyn CellSink,
        id: u64,
        name: &str,
        arguments: &str,
    ) -> Result<(), String> {
        if self.0.len() >= OPEN_TOOL_CALLS {
            return Err(format!(
                "{OPEN_TOOL_CALLS} host tool calls are under way already; wait for some to end"
            ));
        }
        if arguments.len() > TOOL_ARGUMENT_BYTES {
            let limit = TOOL_ARGUMENT_BYTES >> 20;
            return Err(format!(
                "the arguments are over {limit} MiB; pass a file instead"
            ));
        }
        let arguments = JsonText::exact(arguments)
            .map_err(|error| format!("the arguments are not valid JSON: {error}"))?;
        self.0.push((id, sink.call_tool(name, arguments)));
        Ok(())
    }

    pub fn cancel(&mut self, id: u64) {
        self.0.retain(|(open, _)| *open != id);
    }

    /// Returns the calls that still need an answer.
    pub fn cancel_all(&mut self) -> Vec<u64> {
        self.0.drain(..).map(|(id, _)| id).collect()
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<(u64, Answer)> {
        for index in 0..self.0.len() {
            if let Poll::Ready(result) = self.0[index].1.as_mut().poll(context) {
                let answer =
                    result.map_or_else(Answer::Error, |json| Answer::Json(json.to_string()));
                return Poll::Ready((self.0.remove(index).0, answer));
            }
        }
        Poll::Pending
    }
}

impl Driver {
    pub(super) fn call_tool(&mut self, id: u64, name: &str, arguments: &str) {
        let refusal = match (&mut self.phase, self.cell.sink.as_deref()) {
            (Phase::Running, Some(sink)) => match self.calls.start(sink, id, name, arguments) {
                Ok(()) => return,
                Err(why) => Answer::Error(why),
            },
            (Phase::Stopping(stop), _) => match stop.hold_call(id) {
                true => return,
                false => Answer::Stopped,
            },
            _ => Answer::Error("host tools can be called only while a cell runs".into()),
        };
        self.answer(id, refusal);
    }

    pub(super) fn answer(&mut self, id: u64, answer: Answer) {
        if self.kernel.backlog() > BACKLOG_LIMIT {
            return self.punish("more questions than it reads answers");
        }
        if self
            .kernel
            .send_with(&ToKernel::Answer { id, answer }, None)
            .is_err()
        {
            let answer = Answer::Error("the tool's result is too large for the kernel".into());
            self.kernel.send(&ToKernel::Answer { id, answer });
        }
    }
}
