//! One connection to a manager.

use std::collections::VecDeque;

use cellkeep::{ErrorKind, Event, EventKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::console::Failure;

const QUEUED_EVENTS: usize = 64;

/// Why a request has no result.
pub enum CallError {
    /// No manager is there.
    Absent,
    /// The connection ended before the answer.
    Lost,
    Refused(cellkeep::Error),
    Failed(Failure),
}

impl CallError {
    pub fn is_refusal(&self, kind: ErrorKind) -> bool {
        matches!(self, Self::Refused(error) if error.kind == kind)
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Absent => Self::new("The manager is not running."),
            CallError::Lost => Self::new("The manager ended before it answered."),
            CallError::Refused(error) => error.into(),
            CallError::Failed(failure) => failure,
        }
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// A manager's answer to the request with this `id`.
pub struct Answer {
    pub id: Option<u64>,
    outcome: Result<Box<RawValue>, cellkeep::Error>,
}

impl Answer {
    pub fn result<T: DeserializeOwned>(self) -> Result<T, CallError> {
        parse(self.outcome.map_err(CallError::Refused)?.get().as_bytes())
    }
}

pub struct Connection {
    stream: BufReader<UnixStream>,
    /// What has come of the next line, so that a read can be abandoned.
    line: Vec<u8>,
    /// The run whose events are kept.
    followed: Option<String>,
    events: VecDeque<EventKind>,
}

#[derive(Deserialize)]
struct Message {
    id: Option<u64>,
    result: Option<Box<RawValue>>,
    error: Option<Refusal>,
    /// An event.
    params: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Refusal {
    message: String,
    data: RefusalData,
}

#[derive(Deserialize)]
struct RefusalData {
    kind: ErrorKind,
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self {
            stream: BufReader::new(stream),
            line: Vec::new(),
            followed: None,
            events: VecDeque::new(),
        }
    }

    /// The manager's process, if it is in this process namespace.
    pub fn pid(&self) -> Option<i32> {
        self.stream
            .get_ref()
            .peer_cred()
            .ok()?
            .pid()
            .filter(|pid| *pid > 0)
    }

    /// A connection whose call was abandoned must not be used again.
    pub async fn call<T: DeserializeOwned>(
        &mut self,
        method: &str,
        params: &Value,
    ) -> Result<T, CallError> {
        self.send(1, method, params).await?;
        self.receive().await?.result()
    }

    pub async fn send(&mut self, id: u64, method: &str, params: &Value) -> Result<(), CallError> {
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        let line = format!("{request}\n");
        self.stream
            .write_all(line.as_bytes())
            .await
            .map_err(|_| CallError::Lost)
    }

    /// The next answer. Nothing is lost if this is abandoned.
    pub async fn receive(&mut self) -> Result<Answer, CallError> {
        loop {
            let Message {
                id, result, error, ..
            } = self.read().await?;
            let refusal = error.map(|it| Err(cellkeep::Error::new(it.data.kind, it.message)));
            if let Some(outcome) = refusal.or(result.map(Ok)) {
                return Ok(Answer { id, outcome });
            }
        }
    }

    pub async fn follow(&mut self, session: &str, run_id: &str) -> Result<(), CallError> {
        self.followed = Some(run_id.to_owned());
        self.call::<Value>("subscribe", &json!({ "session": session }))
            .await
            .map(drop)
    }

    /// The followed run's next `Output` or `CellEnd`, or `Lagged`.
    pub async fn next_event(&mut self) -> Result<EventKind, CallError> {
        loop {
            match self.events.pop_front() {
                Some(event) => return Ok(event),
                None => self.read().await?,
            };
        }
    }

    async fn read(&mut self) -> Result<Message, CallError> {
        let _ = self.stream.read_until(b'\n', &mut self.line).await;
        let line = std::mem::take(&mut self.line);
        if !line.ends_with(b"\n") {
            return Err(CallError::Lost);
        }
        let message: Message = parse(&line)?;
        // A newer manager may send kinds of event that this release does not know.
        if let Some(Ok(Event { kind, .. })) =
            message.params.as_ref().map(|it| parse(it.get().as_bytes()))
        {
            self.keep(kind);
        }
        Ok(message)
    }

    fn keep(&mut self, event: EventKind) {
        match &event {
            EventKind::Output { run_id, .. } | EventKind::CellEnd { run_id, .. }
                if Some(run_id) == self.followed.as_ref() => {}
            EventKind::Lagged => {}
            _ => return,
        }
        if self.events.len() >= QUEUED_EVENTS {
            self.events
                .retain(|kept| matches!(kept, EventKind::CellEnd { .. }));
            self.events.push_front(EventKind::Lagged);
        }
        self.events.push_back(event);
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T, CallError> {
    cellkeep_manager::parse_deep(json).map_err(|error| {
        CallError::Failed(Failure::new(format!(
            "Cannot read the manager's answer: {error}. Is it another release of cellkeep?"
        )))
    })
}
