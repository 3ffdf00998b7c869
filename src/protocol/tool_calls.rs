//! Host tools that live at the other end of a connection.

use std::collections::HashMap;
use std::sync::Arc;

use cellkeep::{Result, Tool, ToolCall, ToolInfo};
use cellkeep_kernel::JsonText;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::outbox::Outbox;
use super::wire::{self, Incoming};

pub struct ToolCalls {
    outbox: std::sync::Weak<Outbox>,
    open: Mutex<Open>,
    /// Cancelled when no answer can come any more.
    pub host_left: CancellationToken,
}

#[derive(Default)]
struct Open {
    last_id: u64,
    answers: HashMap<u64, oneshot::Sender<Result<JsonText, String>>>,
}

/// Sends `tool.cancel` if the cell gives up on a call before the host has answered it.
struct Cancel {
    calls: Arc<ToolCalls>,
    id: u64,
}

impl ToolCalls {
    pub fn new(outbox: &Arc<Outbox>) -> Arc<Self> {
        Arc::new(Self {
            outbox: Arc::downgrade(outbox),
            open: Mutex::default(),
            host_left: outbox.closed.child_token(),
        })
    }

    pub fn tool(self: &Arc<Self>, info: ToolInfo) -> Result<Tool> {
        let calls = self.clone();
        Tool::with_text(info, move |call| calls.clone().call(call))
    }

    /// Hands the host's answer to its call. One that comes after a cancellation is dropped.
    pub fn answer(&self, message: &Incoming<'_>) {
        let id = message.id.and_then(|id| id.get().parse().ok());
        let Some(call) = id.and_then(|id| self.open.lock().answers.remove(&id)) else {
            return;
        };
        let unusable = |error| format!("The host's answer is not usable: {error}.");
        let _ = call.send(match message.error {
            None => JsonText::exact(message.result.map_or("null", RawValue::get)).map_err(unusable),
            Some(error) => serde_json::from_str::<Value>(error.get())
                .map_err(unusable)
                .and_then(|error| {
                    Err(error["message"]
                        .as_str()
                        .or(error.as_str())
                        .map_or_else(|| error.to_string(), str::to_owned))
                }),
        });
    }

    async fn call(self: Arc<Self>, call: ToolCall<JsonText>) -> Result<JsonText, String> {
        let gone = format!("The host that offered {} has disconnected.", call.name);
        // A line outlives a call that is given up, so none is built for a host that does not read.
        if let Some(budget) = self.outbox.upgrade().map(|outbox| outbox.budget.clone()) {
            let room = self.host_left.run_until_cancelled(budget.room());
            room.await.ok_or(&gone)?;
        }
        let (sender, answer) = oneshot::channel();
        let id = {
            let open = &mut *self.open.lock();
            open.last_id += 1;
            open.answers.insert(open.last_id, sender);
            open.last_id
        };
        let _cancel = Cancel {
            calls: self.clone(),
            id,
        };
        self.post(wire::call(
            wire::result(id).ok().as_deref(),
            "tool.call",
            call,
        ));
        let answer = self
            .host_left
            .run_until_cancelled(answer)
            .await
            .and_then(Result::ok);
        answer.unwrap_or(Err(gone))
    }

    /// From a task of its own, since a call that is dropped must not leave half a line behind.
    fn post(&self, line: Vec<u8>) {
        if let (Some(outbox), Ok(runtime)) =
            (self.outbox.upgrade(), tokio::runtime::Handle::try_current())
        {
            let closed = outbox.closed.clone();
            runtime.spawn(closed.run_until_cancelled_owned(outbox.send(line)));
        }
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        if self.calls.open.lock().answers.remove(&self.id).is_some() {
            self.calls
                .post(wire::call(None, "tool.cancel", json!({ "id": self.id })));
        }
    }
}
