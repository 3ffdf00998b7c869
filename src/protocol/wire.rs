//! The shapes of JSON-RPC lines.

use std::collections::HashMap;
use std::time::Duration;

use cellkeep::{Cell, Error, ErrorKind, Result, Settings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const UNKNOWN_METHOD: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;
const REFUSED: i32 = -32000;

/// A request, or the answer to a `tool.call`. Its parts stay unparsed, so that an error in one of
/// them can still be answered under the request's id.
#[derive(Deserialize)]
pub struct Incoming<'a> {
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    pub id: Option<&'a RawValue>,
    #[serde(borrow)]
    pub method: Option<&'a RawValue>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(default, borrow, deserialize_with = "even_if_null")]
    pub result: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
    /// How many raw bytes follow the line.
    pub attached: Option<u64>,
}

fn even_if_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

pub struct Params<'a>(HashMap<String, &'a RawValue>);

impl<'a> Params<'a> {
    pub fn parse(params: Option<&'a RawValue>) -> Result<Self> {
        let fields = params
            .map(|params| serde_json::from_str(params.get()))
            .transpose();
        let fields =
            fields.map_err(|_| Error::invalid("params must be an object with named fields."))?;
        Ok(Self(fields.unwrap_or_default()))
    }

    /// A null counts as absent.
    pub fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(field) = self.0.get(name) else {
            return Ok(None);
        };
        let mut json = serde_json::Deserializer::from_str(field.get());
        serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let steps = error.path().iter().map(|step| match step {
                Segment::Seq { .. } => step.to_string(),
                _ => format!(".{step}"),
            });
            Error::bad_value(
                &(name.to_owned() + &steps.collect::<String>()),
                error.inner(),
            )
        })
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| Error::invalid(format!("{name} is missing; add it to params.")))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Duration>> {
        self.optional(name)?
            .map(|seconds| Settings::seconds(name, seconds))
            .transpose()
    }
}

/// A result, and the raw bytes that follow its line.
pub struct Reply {
    pub result: Box<RawValue>,
    pub attached: Option<Vec<u8>>,
}

impl From<Box<RawValue>> for Reply {
    fn from(result: Box<RawValue>) -> Self {
        let attached = None;
        Self { result, attached }
    }
}

/// An error with its JSON-RPC code.
pub struct Fault {
    pub code: i32,
    pub error: Error,
}

impl Fault {
    pub fn invalid(code: i32, message: impl Into<String>) -> Self {
        Self {
            code,
            error: Error::invalid(message),
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            code: if error.kind == ErrorKind::Invalid {
                INVALID_PARAMS
            } else {
                REFUSED
            },
            error,
        }
    }
}

#[derive(Serialize)]
struct Line<'a, B> {
    jsonrpc: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a RawValue>,
    #[serde(flatten)]
    body: B,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Answer<'a> {
    Error {
        code: i32,
        message: &'a str,
        data: FaultData<'a>,
    },
    #[serde(untagged)]
    Result {
        result: &'a RawValue,
        #[serde(skip_serializing_if = "Option::is_none")]
        attached: Option<usize>,
    },
}

#[derive(Serialize)]
struct FaultData<'a> {
    kind: ErrorKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    cell: Option<&'a Cell>,
    #[serde(skip_serializing_if = "Option::is_none")]
    errno: Option<&'a str>,
}

#[derive(Serialize)]
struct Call<'a, P> {
    method: &'a str,
    params: P,
}

pub fn answer(id: &RawValue, outcome: &Result<Reply, Fault>) -> Vec<u8> {
    let body = match outcome {
        Ok(Reply { result, attached }) => Answer::Result {
            result,
            attached: attached.as_ref().map(Vec::len),
        },
        Err(Fault { code, error }) => Answer::Error {
            code: *code,
            message: &error.message,
            data: FaultData {
                kind: error.kind,
                cell: error.cell.as_deref(),
                errno: error.errno,
            },
        },
    };
    let mut bytes = line(Some(id), body);
    if let Some(attached) = outcome.as_ref().ok().and_then(|it| it.attached.as_ref()) {
        bytes.extend_from_slice(attached);
    }
    bytes
}

/// A request or, without an id, a notification.
pub fn call(id: Option<&RawValue>, method: &str, params: impl Serialize) -> Vec<u8> {
    line(id, Call { method, params })
}

fn line(id: Option<&RawValue>, body: impl Serialize) -> Vec<u8> {
    match serde_json::to_vec(&Line {
        jsonrpc: "2.0",
        id,
        body,
    }) {
        Ok(mut line) => {
            line.push(b'\n');
            line
        }
        Err(error) => {
            tracing::error!("cannot write a message as JSON: {error}");
            Vec::new()
        }
    }
}

pub fn result(value: impl Serialize) -> Result<Box<RawValue>, Fault> {
    serde_json::value::to_raw_value(&value).map_err(|error| {
        Error::unavailable(format!("The result cannot be written as JSON: {error}.")).into()
    })
}
