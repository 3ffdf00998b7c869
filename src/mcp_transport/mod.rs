//! MCP as lines of JSON, in either direction.
//!
//! rmcp's own transport drops a line that it cannot parse, which leaves a call waiting. It also
//! refuses batches, and does not tell when its input ends.

mod batches;
mod decode;
pub mod envelopes;
mod repair;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use futures::SinkExt;
use rmcp::model::{Implementation, JsonRpcMessage};
use rmcp::service::{RxJsonRpcMessage, ServiceRole, TxJsonRpcMessage};
use rmcp::transport::Transport;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::codec::{FramedWrite, LinesCodec};
use tokio_util::sync::CancellationToken;

use self::batches::Batches;
use self::decode::{Decoded, Item, Line};
use crate::console::stdio::{Input, Output};

/// A write buffer that has grown past this is not kept for the next message.
const KEPT_BUFFER_BYTES: usize = 64 << 10;

pub struct Lines<Role: ServiceRole> {
    input: BufReader<Input>,
    output: Arc<Mutex<Option<FramedWrite<Output, LinesCodec>>>>,
    ended: CancellationToken,
    adapt: fn(&mut Value),
    // rmcp drops `receive` whenever it has something else to do, so all its progress is kept here.
    line: Line,
    received: VecDeque<RxJsonRpcMessage<Role>>,
    /// A reply of the transport's own. Nothing more is read until it is written.
    replying: Option<JoinHandle<io::Result<()>>>,
    batches: Batches,
}

/// How cellkeep introduces itself, as a server and as a client.
pub fn identity() -> Implementation {
    Implementation::new("cellkeep", env!("CARGO_PKG_VERSION"))
}

/// The token is cancelled when the input ends.
pub fn lines<Role: ServiceRole>(input: Input, output: Output) -> (Lines<Role>, CancellationToken) {
    let ended = CancellationToken::new();
    let output = FramedWrite::new(output, LinesCodec::new());
    let lines = Lines {
        input: BufReader::new(input),
        output: Arc::new(Mutex::new(Some(output))),
        ended: ended.clone(),
        adapt: |_| {},
        line: Line::default(),
        received: VecDeque::new(),
        replying: None,
        batches: Batches::default(),
    };
    (lines, ended)
}

impl<Role: ServiceRole> Lines<Role> {
    /// `adapt` may change each incoming message before rmcp drops the fields that it does not know.
    pub fn adapting(self, adapt: fn(&mut Value)) -> Self {
        Self { adapt, ..self }
    }

    /// `None` at the end of the input.
    async fn read_line(&mut self) -> Option<Line> {
        loop {
            let available = self.input.fill_buf().await.ok()?;
            if available.is_empty() {
                return None;
            }
            let end = available.iter().position(|byte| *byte == b'\n');
            let length = end.unwrap_or(available.len());
            self.line.extend(&available[..length]);
            self.input.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Some(std::mem::take(&mut self.line));
            }
        }
    }

    fn accept(&mut self, Decoded { items, is_batch }: Decoded<Role>) {
        let (mut requests, mut refusals) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Item::Message(message) => {
                    if let JsonRpcMessage::Request(request) = &*message {
                        requests.push(request.id.clone());
                    }
                    self.received.push_back(*message);
                }
                Item::Refusal(reply) => refusals.push(reply),
            }
        }
        let reply = if is_batch {
            self.batches.open(requests, refusals)
        } else {
            refusals.pop()
        };
        self.reply(reply);
    }

    /// rmcp never answers a cancelled request, so its batch must not wait for it.
    fn note_cancellation(&mut self, message: &RxJsonRpcMessage<Role>) {
        if let JsonRpcMessage::Notification(notice) = message
            && let Ok(cancelled) = notice.notification.clone().try_into()
            && let Some(id) = &cancelled.params.request_id
        {
            let reply = self.batches.settle(id, None);
            self.reply(reply);
        }
    }

    fn reply(&mut self, line: Option<String>) {
        if line.is_some() {
            self.replying = Some(tokio::spawn(self.write(line)));
        }
    }

    fn write(&self, line: Option<String>) -> impl Future<Output = io::Result<()>> + use<Role> {
        let output = self.output.clone();
        async move {
            let Some(line) = line else { return Ok(()) };
            let mut output = output.lock().await;
            let output = output.as_mut().ok_or(io::ErrorKind::NotConnected)?;
            let is_long = line.len() > KEPT_BUFFER_BYTES;
            output.send(line).await.map_err(io::Error::other)?;
            if is_long {
                *output.write_buffer_mut() = Default::default();
            }
            Ok(())
        }
    }
}

impl<Role: ServiceRole> Transport<Role> for Lines<Role> {
    type Error = io::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<Role>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        let writing = serde_json::to_string(&message).map(|line| {
            let line = match answered {
                Some(id) => self.batches.settle(id, Some(line)),
                None => Some(line),
            };
            self.write(line)
        });
        async { writing?.await }
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<Role>> {
        loop {
            if let Some(replying) = &mut self.replying {
                let _ = replying.await;
                self.replying = None;
            }
            if let Some(message) = self.received.pop_front() {
                self.note_cancellation(&message);
                return Some(message);
            }
            let Some(line) = self.read_line().await else {
                self.ended.cancel();
                return None;
            };
            self.accept(line.decode(self.adapt));
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.lock().await.take();
        Ok(())
    }
}
