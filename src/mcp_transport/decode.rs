//! Turns a line into messages. A request or a reply that cannot be read becomes an error with its id.

use rmcp::ErrorData;
use rmcp::model::{JsonRpcMessage, RequestId};
use rmcp::service::{RxJsonRpcMessage, ServiceRole};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::envelopes::{Envelope, MOST_IN_BATCH, Scanner};
use super::repair::repair;

const LINE_MIB: usize = 16;

/// A line as it arrives.
pub enum Line {
    Whole(Vec<u8>),
    TooLong(Scanner),
}

pub struct Decoded<Role: ServiceRole> {
    pub items: Vec<Item<Role>>,
    pub is_batch: bool,
}

pub enum Item<Role: ServiceRole> {
    /// For rmcp.
    Message(Box<RxJsonRpcMessage<Role>>),
    /// An error to send back, as JSON.
    Refusal(String),
}

impl Default for Line {
    fn default() -> Self {
        Self::Whole(Vec::new())
    }
}

impl Line {
    pub fn extend(&mut self, piece: &[u8]) {
        match self {
            Self::TooLong(scanner) => scanner.feed(piece),
            Self::Whole(bytes) => {
                bytes.extend(piece);
                if bytes.len() > LINE_MIB << 20 {
                    *self = Self::TooLong(scan(bytes));
                }
            }
        }
    }

    pub fn decode<Role: ServiceRole>(self, adapt: fn(&mut Value)) -> Decoded<Role> {
        let text = match self {
            Self::Whole(bytes) => repair(&bytes),
            Self::TooLong(scanner) => {
                return failed(scanner, &format!("is over {LINE_MIB} MiB. Ask for less."));
            }
        };
        if !text.starts_with('[') {
            return one(result_after_noise(&text).unwrap_or(&text), adapt);
        }
        match serde_json::from_str::<Vec<&RawValue>>(&text) {
            Ok(members) if (1..=MOST_IN_BATCH).contains(&members.len()) => Decoded {
                items: (members.iter())
                    .flat_map(|member| one(member.get(), adapt).items)
                    .collect(),
                is_batch: true,
            },
            Ok(_) => single(refusal(
                None,
                format!("A batch holds 1 to {MOST_IN_BATCH} messages."),
            )),
            Err(_) => one(result_after_noise(&text).unwrap_or(&text), adapt),
        }
    }
}

fn one<Role: ServiceRole>(text: &str, adapt: fn(&mut Value)) -> Decoded<Role> {
    let parsed = serde_json::from_str(text).and_then(|mut message| {
        adapt(&mut message);
        serde_json::from_value(message)
    });
    let error = match parsed {
        Ok(message) => return single(Item::Message(message)),
        Err(error) => error,
    };
    let scanner = scan(text.as_bytes());
    let is_notification = (scanner.envelopes.iter()).any(|it| it.has_method && !it.has_id);
    let decoded = failed(scanner, &format!("cannot be read: {error}."));
    // Text that is not JSON gets no reply: a peer that logs the reply would start a loop.
    if decoded.items.is_empty()
        && !is_notification
        && serde_json::from_str::<IgnoredAny>(text).is_ok()
    {
        return single(refusal(None, "Invalid request".into()));
    }
    decoded
}

/// A tool that prints without a line break puts its words in front of its result.
fn result_after_noise(text: &str) -> Option<&str> {
    let rest = &text[text.find('{').filter(|start| *start > 0)?..];
    let message: Value = serde_json::from_str(rest).ok()?;
    message["result"]["content"].is_array().then_some(rest)
}

/// Refuses the requests that the scanner saw, and fails the calls whose replies it saw.
fn failed<Role: ServiceRole>(scanner: Scanner, fault: &str) -> Decoded<Role> {
    let fail = |envelope: Envelope| {
        let id = Some(envelope.id?);
        if envelope.has_method {
            return Some(refusal(id, format!("The request {fault}")));
        }
        let error = ErrorData::internal_error(format!("its result {fault}"), None);
        (envelope.has_protocol_key).then(|| Item::Message(JsonRpcMessage::error(error, id).into()))
    };
    Decoded {
        is_batch: scanner.is_batch(),
        items: scanner.envelopes.into_iter().filter_map(fail).collect(),
    }
}

fn scan(bytes: &[u8]) -> Scanner {
    let mut scanner = Scanner::default();
    scanner.feed(bytes);
    scanner
}

fn single<Role: ServiceRole>(item: Item<Role>) -> Decoded<Role> {
    Decoded {
        items: vec![item],
        is_batch: false,
    }
}

fn refusal<Role: ServiceRole>(id: Option<RequestId>, message: String) -> Item<Role> {
    let error = ErrorData::invalid_request(message, None);
    Item::Refusal(json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string())
}
