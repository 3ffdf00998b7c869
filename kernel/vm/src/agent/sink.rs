//! Passes what a cell produces, and its calls of host tools, to the host.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cellkeep_keeper::wire::{Answer, FRAME_BYTES};
use cellkeep_kernel::{BoxFuture, CellSink, Display, JsonText, ToolInfo};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::link::Outbox;
use crate::messages::{Bytes, FromAgent, Report};

pub struct FarSink {
    pub outbox: Outbox,
    pub calls: Arc<OpenCalls>,
    pub kernel: u64,
    pub tools: Vec<ToolInfo>,
}

#[derive(Default)]
pub struct OpenCalls {
    last: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
}

impl OpenCalls {
    pub fn answer(&self, call: u64, answer: Answer) {
        if let Some(waiter) = self.waiting.lock().remove(&call) {
            let _ = waiter.send(answer);
        }
    }
}

/// Dropped before its answer, it cancels the call.
struct OpenCall {
    outbox: Outbox,
    calls: Arc<OpenCalls>,
    call: u64,
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        if self.calls.waiting.lock().remove(&self.call).is_some() {
            self.outbox.send(&FromAgent::Abandon { call: self.call });
        }
    }
}

impl FarSink {
    /// Output waits long before this, and so many displays are past what a cell may show.
    fn is_swamped(&self) -> bool {
        self.outbox.backlog() > FRAME_BYTES
    }

    fn report(&self, report: Report) {
        let kernel = self.kernel;
        if !self.is_swamped() {
            self.outbox.send(&FromAgent::Report { kernel, report });
        }
    }
}

impl CellSink for FarSink {
    fn output(&self, bytes: &[u8]) {
        self.report(Report::Output(Bytes(bytes.into())));
    }

    fn error_output(&self, bytes: &[u8]) {
        self.report(Report::ErrorOutput(Bytes(bytes.into())));
    }

    fn is_behind(&self) -> bool {
        self.outbox.is_behind()
    }

    fn late_output(&self, bytes: &[u8]) {
        self.report(Report::LateOutput(Bytes(bytes.into())));
    }

    fn display(&self, display: Display) {
        let data = display.unparsed().or(display.data.as_str());
        self.report(Report::Display {
            data: data.unwrap_or_default().into(),
            mime_type: display.mime_type,
            text: display.text,
        });
    }

    fn phase(&self, title: &str) {
        self.report(Report::Phase(title.into()));
    }

    fn no_checkpoint(&self, reason: &str) {
        self.report(Report::NoCheckpoint(reason.into()));
    }

    fn tools(&self) -> Vec<ToolInfo> {
        self.tools.clone()
    }

    fn call_tool(
        &self,
        name: &str,
        arguments: JsonText,
    ) -> BoxFuture<'static, Result<JsonText, String>> {
        if self.is_swamped() {
            let why = "too many arguments are on their way to the host; wait for some calls to end";
            return Box::pin(async { Err(why.into()) });
        }
        let (call, (waiter, answer)) = (self.calls.last.fetch_add(1, Relaxed), oneshot::channel());
        self.calls.waiting.lock().insert(call, waiter);
        let open = OpenCall {
            outbox: self.outbox.clone(),
            calls: self.calls.clone(),
            call,
        };
        let sent = self.outbox.try_send(&FromAgent::Call {
            kernel: self.kernel,
            call,
            name: name.into(),
            arguments: arguments.to_string(),
        });
        Box::pin(async move {
            let _open = open;
            sent.map_err(|error| format!("the call makes {error}"))?;
            match answer.await {
                Ok(Answer::Json(json)) => JsonText::exact(&json).map_err(|error| error.to_string()),
                Ok(Answer::Error(why)) => Err(why),
                _ => Err("the host gave no answer".into()),
            }
        })
    }

    /// Only a kernel inside the manager says this.
    fn set_computing(&self, _: bool) {}
}
