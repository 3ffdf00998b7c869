//! The `file.*` methods. One connection's calls are done in turn, while it reads on.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cellkeep::{Error, FilePiece, Manager, Result, SessionFiles};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::methods::Begun;
use super::wire::{self, Fault, Params, Reply};

/// With this much waiting for the disk, the connection reads no further request.
const WAITING_BYTES: usize = 32 * 1024 * 1024;

pub struct FileCalls {
    manager: Manager,
    budget: Arc<Budget>,
    waiting_bytes: Arc<Semaphore>,
    /// Cancelled once the newest call is done.
    newest: Mutex<Option<CancellationToken>>,
}

enum Call {
    Write {
        data: Data,
        append: bool,
    },
    Read {
        offset: u64,
        limit: Option<u64>,
        attach: bool,
    },
    List,
    Remove,
}

enum Data {
    Base64(String),
    Attached(Vec<u8>),
}

impl FileCalls {
    pub fn new(manager: Manager, budget: Arc<Budget>) -> Self {
        Self {
            manager,
            budget,
            waiting_bytes: Arc::new(Semaphore::new(WAITING_BYTES)),
            newest: Mutex::default(),
        }
    }

    /// Waits until the calls so far are done.
    pub async fn finish(&self) {
        let newest = self.newest.lock().clone();
        if let Some(newest) = newest {
            newest.cancelled().await;
        }
    }

    pub async fn begin(
        &self,
        method: &str,
        params: Option<&RawValue>,
        attached: Option<Vec<u8>>,
    ) -> Result<Begun, Fault> {
        let weight = params.map_or(0, |it| it.get().len()) + attached.as_ref().map_or(0, Vec::len);
        let weight = weight.min(WAITING_BYTES) as u32;
        let waiting = self.waiting_bytes.clone().acquire_many_owned(weight).await;
        let params = Params::parse(params)?;
        let path: String = params.required("path")?;
        let call = Call::parse(method, &params, attached)?;
        let session: Option<String> = params.optional("session")?;
        let session = session.as_deref().unwrap_or(Manager::DEFAULT_SESSION);
        let files = self.manager.session(session).files()?;

        let (done, budget) = (CancellationToken::new(), self.budget.clone());
        let ahead = self.newest.lock().replace(done.clone());
        let (reply, answer) = oneshot::channel();
        // A task of its own, so that a call whose caller leaves keeps its place in the order.
        tokio::spawn(async move {
            let (_waiting, turn) = (waiting, done.drop_guard());
            if let Some(ahead) = ahead {
                ahead.cancelled().await;
            }
            if matches!(call, Call::Read { .. } | Call::List) {
                budget.room().await;
                if reply.is_closed() {
                    return;
                }
            }
            // The turn lasts until the answer counts against the budget.
            let _ = reply.send((call.make(files, path).await, turn));
        });
        let outcome = answer.map(|answer| answer.map_err(broke_off)?.0);
        Ok(Begun::Built(outcome.boxed()))
    }
}

impl Call {
    fn parse(method: &str, params: &Params<'_>, attached: Option<Vec<u8>>) -> Result<Self> {
        Ok(match method {
            "file.write" => Self::Write {
                append: params.flag("append")?,
                data: match attached {
                    None => Data::Base64(params.required("data")?),
                    Some(_) if params.optional::<String>("data")?.is_some() => {
                        return Err(Error::invalid("Give data or attached bytes, not both."));
                    }
                    Some(bytes) => Data::Attached(bytes),
                },
            },
            "file.read" => Self::Read {
                offset: params.optional("offset")?.unwrap_or(0),
                limit: params.optional("limit")?,
                attach: params.flag("attach")?,
            },
            "file.list" => Self::List,
            _ => Self::Remove,
        })
    }

    async fn make(self, files: SessionFiles, path: String) -> Result<Reply, Fault> {
        match self {
            Self::Write { data, append } => {
                let bytes = data.decode().await?;
                match append {
                    true => files.append(path, bytes).await?,
                    false => files.write(path, bytes).await?,
                };
                Ok(wire::result(json!({}))?.into())
            }
            Self::Read {
                offset,
                limit,
                attach,
            } => {
                let FilePiece { data, size, .. } = files.read(path, offset, limit).await?;
                if attach {
                    let result = wire::result(json!({ "size": size }))?;
                    let attached = Some(data);
                    return Ok(Reply { result, attached });
                }
                answer_aside(move || json!({ "data": BASE64_STANDARD.encode(data), "size": size }))
                    .await
            }
            Self::List => {
                let entries = files.list(path).await?;
                answer_aside(move || json!({ "entries": entries })).await
            }
            Self::Remove => {
                files.remove(path).await?;
                Ok(wire::result(json!({}))?.into())
            }
        }
    }
}

impl Data {
    async fn decode(self) -> Result<Vec<u8>> {
        let text = match self {
            Self::Attached(bytes) => return Ok(bytes),
            Self::Base64(text) => text,
        };
        let decoded = tokio::task::spawn_blocking(move || BASE64_STANDARD.decode(text));
        decoded.await.map_err(broke_off)?.map_err(|error| {
            Error::invalid(format!(
                "data must be base64, padded and on one line: {error}"
            ))
        })
    }
}

/// Builds a large answer off the runtime's thread.
async fn answer_aside(
    build: impl FnOnce() -> serde_json::Value + Send + 'static,
) -> Result<Reply, Fault> {
    let built = tokio::task::spawn_blocking(move || wire::result(build()));
    Ok(built.await.map_err(broke_off)??.into())
}

fn broke_off(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("The call broke off: {error}."))
}
