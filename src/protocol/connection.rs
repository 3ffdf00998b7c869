//! One caller's connection: it reads lines, and answers each request in a task of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cellkeep::{Error, ErrorKind, Manager};
use cellkeep_manager::limits::{FILE_PIECE_BYTES, REQUEST_BYTES};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::files::FileCalls;
use super::methods::{Begun, Methods, now};
use super::outbox::Outbox;
use super::tool_calls::ToolCalls;
use super::wire::{self, Fault, INVALID_REQUEST, Incoming, PARSE_ERROR, Params, Reply};
use crate::console::stdio::Output;

const OPEN_REQUESTS: usize = 16_384;

/// Dropping it abandons the requests that are still open, which detaches their cells.
pub struct Connection {
    methods: Methods,
    files: FileCalls,
    outbox: Arc<Outbox>,
    requests: TaskTracker,
    /// By the JSON text of their ids.
    unanswered: Arc<Mutex<HashMap<String, CancellationToken>>>,
}

impl Connection {
    pub fn new(manager: Manager, output: Output, stop: CancellationToken) -> Self {
        let outbox = Outbox::new(output);
        let files = FileCalls::new(manager.clone(), outbox.budget.clone());
        let methods = Methods {
            manager,
            tool_calls: ToolCalls::new(&outbox),
            stop,
            subscriptions: Mutex::default(),
        };
        Self {
            methods,
            files,
            outbox,
            requests: TaskTracker::new(),
            unanswered: Arc::default(),
        }
    }

    /// Returns at the end of the input, or once nothing can be written.
    pub async fn read(&self, input: impl AsyncRead + Unpin) {
        let mut input = BufReader::new(input);
        let lines = async {
            loop {
                let mut line = Vec::new();
                if read_piece(&mut input, &mut line, REQUEST_BYTES + 1).await == 0 {
                    break;
                }
                if line.len() > REQUEST_BYTES && !line.ends_with(b"\n") {
                    let message = format!(
                        "A request line may have {} MiB. Put data in a file.",
                        REQUEST_BYTES >> 20
                    );
                    self.refuse(RawValue::NULL, Error::new(ErrorKind::Limit, message).into())
                        .await;
                    skip_line(&mut input).await;
                } else {
                    self.take(&line, &mut input).await;
                }
            }
        };
        self.outbox.closed.run_until_cancelled(lines).await;
        self.methods.tool_calls.host_left.cancel();
    }

    /// Gives the open requests and the last events this long to go out.
    pub async fn finish(&self, patience: Duration) {
        self.requests.close();
        let sent = async {
            self.requests.wait().await;
            self.outbox.send(Vec::new()).await;
        };
        let _ = tokio::time::timeout(patience, self.outbox.closed.run_until_cancelled(sent)).await;
    }

    async fn take(&self, line: &[u8], input: &mut (impl AsyncBufRead + Unpin)) {
        let message = match parse(line) {
            Ok(Some(message)) => message,
            Ok(None) => return,
            Err(fault) => return self.refuse(RawValue::NULL, fault).await,
        };
        let id = message.id.unwrap_or(RawValue::NULL);
        // These are read whatever becomes of the request, or they would be taken for lines.
        let mut attached = None;
        match message.attached {
            Some(length) if length > FILE_PIECE_BYTES => {
                let most = FILE_PIECE_BYTES >> 20;
                let message = format!("A request may have {most} MiB attached. Append the rest.");
                self.refuse(id, Error::new(ErrorKind::Limit, message).into())
                    .await;
                let _ = tokio::io::copy(&mut input.take(length), &mut tokio::io::sink()).await;
                return;
            }
            Some(length) => {
                let bytes = attached.insert(vec![0; length as usize]);
                if input.read_exact(bytes).await.is_err() {
                    return;
                }
            }
            None => {}
        }
        if message.method.is_none() && (message.result.is_some() || message.error.is_some()) {
            return self.methods.tool_calls.answer(&message);
        }
        let Some(method) = message
            .method
            .and_then(|name| serde_json::from_str::<String>(name.get()).ok())
        else {
            return self
                .refuse(
                    id,
                    Fault::invalid(INVALID_REQUEST, "A request needs a method, as a string."),
                )
                .await;
        };
        if self.requests.len() >= OPEN_REQUESTS && method != "cancel" {
            let message = format!(
                "A connection may have {OPEN_REQUESTS} open requests. Read some answers first."
            );
            return self
                .refuse(id, Error::new(ErrorKind::Limit, message).into())
                .await;
        }
        if matches!(
            &*method,
            "run" | "session.open" | "session.close" | "drain" | "shutdown"
        ) || method.starts_with("workspace.")
        {
            self.files.finish().await;
        }
        self.outbox.budget.room().await;
        // Begun here, so that requests take effect in order of arrival.
        let begun = match method.as_str() {
            "cancel" => self.cancel(message.params),
            "file.write" | "file.read" | "file.list" | "file.remove" => {
                self.files.begin(&method, message.params, attached).await
            }
            _ => self.methods.begin(&method, message.params),
        };
        self.answer_later(message.id.map(RawValue::to_owned), begun);
    }

    /// For one request, what disconnecting is for all: its caller has gone away.
    fn cancel(&self, params: Option<&RawValue>) -> Result<Begun, Fault> {
        let id: Box<RawValue> = Params::parse(params)?.required("id")?;
        if let Some(request) = self.unanswered.lock().remove(id.get()) {
            request.cancel();
        }
        Ok(now(serde_json::json!({})))
    }

    async fn refuse(&self, id: &RawValue, fault: Fault) {
        self.outbox.budget.room().await;
        if self.requests.len() < OPEN_REQUESTS {
            self.answer_later(Some(id.to_owned()), Err(fault));
        } else {
            self.outbox.send(wire::answer(id, &Err(fault))).await;
        }
    }

    /// A notification has no id, and gets no answer.
    fn answer_later(&self, id: Option<Box<RawValue>>, begun: Result<Begun, Fault>) {
        let outbox = self.outbox.clone();
        let answer = match begun.unwrap_or_else(|fault| Begun::Ready(Err(fault))) {
            Begun::Ready(outcome) => outbox.send(line(id.as_deref(), outcome)).boxed(),
            Begun::Answer(outcome) => {
                let paced = async move { outbox.budget.pace(outcome).await };
                self.answer_unless_cancelled(id, paced).boxed()
            }
            Begun::Built(outcome) => self.answer_unless_cancelled(id, outcome).boxed(),
            Begun::Deed(deed) => {
                let outcome = async { deed.await.map_err(Fault::from).and_then(|()| done()) };
                self.answer_unless_cancelled(id, outcome).boxed()
            }
            Begun::Subscription(events) => outbox
                .subscribe(events, line(id.as_deref(), done()))
                .boxed(),
            Begun::Resubscription(state) => {
                let lines = [
                    line(id.as_deref(), done()),
                    wire::call(None, "event", state),
                ];
                outbox.send(lines.concat()).boxed()
            }
        };
        self.requests
            .spawn(self.outbox.closed.clone().run_until_cancelled_owned(answer));
    }

    fn answer_unless_cancelled<R: Into<Reply>, F: Future<Output = Result<R, Fault>>>(
        &self,
        id: Option<Box<RawValue>>,
        outcome: F,
    ) -> impl Future<Output = ()> + use<R, F> {
        let (outbox, unanswered) = (self.outbox.clone(), self.unanswered.clone());
        let abandoned = CancellationToken::new();
        if let Some(id) = &id {
            unanswered
                .lock()
                .insert(id.get().to_owned(), abandoned.clone());
        }
        async move {
            let sent = match abandoned.run_until_cancelled(outcome).await {
                Some(outcome) => outbox.send(line(id.as_deref(), outcome)),
                None => return,
            };
            if let Some(id) = &id {
                unanswered.lock().remove(id.get());
            }
            sent.await;
        }
    }
}

fn line(id: Option<&RawValue>, outcome: Result<impl Into<Reply>, Fault>) -> Vec<u8> {
    id.map(|id| wire::answer(id, &outcome.map(Into::into)))
        .unwrap_or_default()
}

fn done() -> Result<Box<RawValue>, Fault> {
    wire::result(serde_json::json!({}))
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.outbox.closed.cancel();
    }
}

/// `None` for a blank line.
fn parse(line: &[u8]) -> Result<Option<Incoming<'_>>, Fault> {
    let advice = "Send one JSON-RPC object a line, in UTF-8.";
    let bad = |code, cause: String| Fault::invalid(code, format!("{cause:.300}. {advice}"));
    let text = str::from_utf8(line)
        .map_err(|error| bad(PARSE_ERROR, format!("The line is not UTF-8: {error}")))?;
    let text = text.trim_start_matches('\u{FEFF}').trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }
    let not_json = |error| bad(PARSE_ERROR, format!("The line is not JSON: {error}"));
    if !text.starts_with('{') {
        serde_json::from_str::<&RawValue>(text).map_err(not_json)?;
        return Err(bad(INVALID_REQUEST, "The line is not an object".into()));
    }
    serde_json::from_str(text).map(Some).map_err(not_json)
}

/// Reads to the end of the line, or `most` bytes of it. A failed read ends the input.
async fn read_piece(
    input: &mut (impl AsyncBufRead + Unpin),
    piece: &mut Vec<u8>,
    most: usize,
) -> usize {
    input
        .take(most as u64)
        .read_until(b'\n', piece)
        .await
        .unwrap_or(0)
}

async fn skip_line(input: &mut (impl AsyncBufRead + Unpin)) {
    let mut piece = Vec::new();
    while read_piece(input, &mut piece, 64 * 1024).await > 0 && !piece.ends_with(b"\n") {
        piece.clear();
    }
}
