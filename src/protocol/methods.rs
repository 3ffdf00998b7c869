//! The protocol's methods, as calls on the manager.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cellkeep::{
    Cell, CellHandle, CopyFiles, Error, Event, JsonText, Manager, Notice, NoticeQuery, OnClose,
    Result, Run, Session, Settings, Subscription, ToolInfo,
};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::tool_calls::ToolCalls;
use super::wire::{self, Fault, Params, Reply, UNKNOWN_METHOD};

pub struct Methods {
    pub manager: Manager,
    pub tool_calls: Arc<ToolCalls>,
    pub stop: CancellationToken,
    /// By session, with `None` for all of them.
    pub subscriptions: Mutex<HashMap<Option<String>, Arc<Subscription>>>,
}

/// A request that has taken effect, and what is left to send.
pub enum Begun {
    Ready(Result<Box<RawValue>, Fault>),
    /// The future only looks on, so it can wait until the caller has room for its answer.
    Answer(BoxFuture<'static, Result<Box<RawValue>, Fault>>),
    /// The future has work to do that others may wait for, and its answer is `{}`.
    Deed(BoxFuture<'static, Result<()>>),
    /// The answer is built elsewhere, when there is room for it.
    Built(BoxFuture<'static, Result<Reply, Fault>>),
    Subscription(Arc<Subscription>),
    /// An earlier subscription covers this one, which gets just its first event.
    Resubscription(Option<Event>),
}

/// `json!` would build a tree of each display.
#[derive(Serialize)]
struct Notices {
    notices: Vec<Notice>,
}

#[derive(Serialize)]
struct Forked {
    session: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum ResultForm {
    Text,
    Json,
}

fn later<T: Serialize>(outcome: impl Future<Output = Result<T>> + Send + 'static) -> Begun {
    Begun::Answer(outcome.map(|outcome| wire::result(outcome?)).boxed())
}

pub fn now(result: impl Serialize) -> Begun {
    Begun::Ready(wire::result(result))
}

impl Methods {
    pub fn begin(&self, method: &str, params: Option<&RawValue>) -> Result<Begun, Fault> {
        let params = Params::parse(params)?;
        let manager = self.manager.clone();
        let session = manager.session(
            params
                .optional("session")?
                .unwrap_or_else(|| Manager::DEFAULT_SESSION.to_owned()),
        );
        let cell = || session.cell(&params.required::<String>("cellId")?);
        let all = || params.flag("all");
        let staged = || {
            let recovery = params.optional::<String>("recovery")?;
            Ok::<_, Error>(
                recovery.map_or_else(|| session.staged(), |it| self.manager.recovery(it)),
            )
        };
        Ok(match method {
            "run" => later(session.start(run(&params)?)?),
            "peek" => later(peek(cell()?, params.flag("stack")?)),
            "wait" => {
                let acker = params.flag("ack")?.then_some(manager);
                later(then_ack(acker, wait(cell()?, params.seconds("timeout")?)))
            }
            "stop" => {
                let acker = params.flag("ack")?.then_some(manager);
                let reason = params.optional::<String>("reason")?;
                later(then_ack(acker, cell()?.stop(reason.as_deref())))
            }
            "detach" => later(cell()?.detach().map(Ok)),
            "send" => send(cell()?, &params)?,
            "output" => now(cell()?.output(
                params.optional("offset")?.unwrap_or(0),
                params.optional("limit")?,
            )),
            "list" => {
                let limit = params.optional("limit")?;
                let cells = if all()? {
                    manager.list(limit)
                } else {
                    session.list(limit)
                };
                if params.flag("usage")? {
                    later(with_usage(manager, cells))
                } else {
                    now(json!({ "cells": cells }))
                }
            }
            "status" => now(if all()? {
                manager.status()
            } else {
                session.status()
            }),
            "notices" => {
                let (all, query) = (all()?, notice_query(&params)?);
                later(async move {
                    let notices = if all {
                        manager.notices(query).await
                    } else {
                        session.notices(query).await
                    };
                    Ok(Notices { notices })
                })
            }
            "ack" => {
                let seqs: Vec<u64> = params.required("seqs")?;
                Begun::Deed(manager.ack(&seqs).map(Ok).boxed())
            }
            "variables" => {
                let listed = session.variables(params.required("language")?);
                later(listed.map(|listed| Ok(json!({ "variables": listed? }))))
            }
            "subscribe" => self.subscribe((!all()?).then_some(session)),
            "session.open" => self.open(session, &params)?,
            "session.save" => later(session.save(params.required::<String>("path")?)),
            "session.list" if params.flag("usage")? => {
                later((manager.sessions_with_usage()).map(|all| Ok(json!({ "sessions": all }))))
            }
            "session.fork" => {
                let (name, files) = (params.required::<String>("as")?, params.optional("files")?);
                later(
                    session
                        .fork(&name, files.unwrap_or_default())
                        .map_ok(|it| Forked {
                            session: it.session.name().into(),
                            note: it.note,
                        }),
                )
            }
            "session.restore" => {
                later(session.restore(&manager.session(params.required::<String>("from")?)))
            }
            "undo" => later(session.undo(params.required("language")?)),
            "session.sweep" => {
                later((session.sweep()).map(|killed| Ok(json!({ "killed": killed? }))))
            }
            "session.list" => now(json!({ "sessions": manager.sessions() })),
            "session.close" => later(session.close_with(match params.optional("sync")? {
                None => OnClose::Usual,
                Some(true) => OnClose::Sync,
                Some(false) => OnClose::Keep,
            })),
            "workspace.changes" => {
                let listed = match params.flag("diff")? {
                    true => staged()?.diffs().boxed(),
                    false => staged()?.changes().boxed(),
                };
                later(listed.map_ok(|changes| json!({ "changes": changes })))
            }
            "workspace.sync" => later(staged()?.sync(params.optional("paths")?)),
            "workspace.discard" => {
                Begun::Deed(staged()?.discard(params.optional("paths")?).boxed())
            }
            "workspace.recoveries" => {
                later((manager.recoveries()).map_ok(|all| json!({ "recoveries": all })))
            }
            "info" => later(
                tokio::task::spawn_blocking(move || manager.info()).map(|info| {
                    info.map_err(|error| {
                        Error::unavailable(format!("Cannot look for the interpreter: {error}."))
                    })
                }),
            ),
            "shutdown" => Begun::Deed(shut_down(manager, &self.stop).boxed()),
            "drain" => {
                let (drained, stop) = (manager.drain(), self.stop.clone());
                // A task of its own, so that the manager ends even if this caller goes away.
                let ended = tokio::spawn(async move {
                    drained.await;
                    shut_down(manager, &stop).await
                });
                let failed = |error| Err(Error::unavailable(format!("Cannot drain: {error}.")));
                Begun::Deed(ended.map(move |ended| ended.unwrap_or_else(failed)).boxed())
            }
            _ => {
                let message = format!(
                    "There is no method \"{method:.80}\". Use run, peek, wait, stop, detach, send, output, list, variables, undo, \
                     status, notices, ack, subscribe, session.open, session.save, session.list, session.fork, session.restore, session.sweep, session.close, \
                     workspace.changes, workspace.sync, workspace.discard, workspace.recoveries, \
                     file.write, file.read, file.list, file.remove, info, cancel, drain or shutdown."
                );
                return Err(Fault::invalid(UNKNOWN_METHOD, message));
            }
        })
    }

    /// However a connection's subscriptions overlap, it gets each event once.
    fn subscribe(&self, session: Option<Session>) -> Begun {
        let mut held = self.subscriptions.lock();
        let scope = session.as_ref().map(|session| session.name().to_owned());
        let is_covered = held.contains_key(&None) || held.contains_key(&scope);
        let events = match session {
            Some(session) => session.subscribe(),
            None if is_covered => self.manager.subscribe(),
            None => self
                .manager
                .subscribe_in_place_of(&held.drain().map(|(_, old)| old).collect::<Vec<_>>()),
        };
        if is_covered {
            return Begun::Resubscription(events.try_next());
        }
        Begun::Subscription(held.entry(scope).or_insert(Arc::new(events)).clone())
    }

    fn open(&self, session: Session, params: &Params<'_>) -> Result<Begun> {
        let settings = Settings::from_json(params.optional("settings")?.unwrap_or_default())?;
        let tools: Vec<ToolInfo> = params.optional("tools")?.unwrap_or_default();
        let tools = tools
            .into_iter()
            .map(|info| self.tool_calls.tool(info))
            .collect::<Result<_>>()?;
        let Some(path) = params.optional::<String>("from")? else {
            let settings = session.open(settings, tools)?;
            return Ok(now(
                json!({ "session": session.name(), "settings": settings }),
            ));
        };
        let loading = session.open_from(path, settings, tools);
        Ok(later(async move {
            let (skipped, settings) = (loading.await?, session.settings());
            Ok(json!({ "session": session.name(), "settings": settings, "skipped": skipped }))
        }))
    }
}

/// Applies `set` if the caller gave a value.
fn given<B, T>(builder: B, value: Option<T>, set: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => set(builder, value),
        None => builder,
    }
}

fn run(params: &Params<'_>) -> Result<Run> {
    let run = Run::new(
        params.required("language")?,
        params.required::<String>("code")?,
    );
    let run = given(run, params.optional::<String>("cellId")?, Run::cell_id);
    let run = given(run, params.optional::<String>("summary")?, Run::summary);
    let run = given(run, params.seconds("timeout")?, Run::timeout);
    let run = given(run, params.optional("onTimeout")?, Run::on_timeout);
    let run = given(run, params.seconds("hardLimit")?, Run::hard_limit);
    let mut run = match params.optional("result")? {
        Some(ResultForm::Json) => run.with_json(),
        Some(ResultForm::Text) | None => run,
    };
    let inputs: Option<BTreeMap<String, Box<RawValue>>> = params.optional("inputs")?;
    for (name, json) in inputs.unwrap_or_default() {
        let json = JsonText::exact(json.get());
        run = run.input(
            name,
            json.map_err(|error| Error::bad_value("inputs", &error))?,
        );
    }
    let pickles: Option<BTreeMap<String, String>> = params.optional("pickles")?;
    for (name, path) in pickles.unwrap_or_default() {
        run = run.pickled_input(name, path);
    }
    let run = match (params.flag("scratch")?, params.optional("files")?) {
        (true, files) => run.scratch(files.unwrap_or_default()),
        (false, None | Some(CopyFiles::Shared)) => run,
        (false, Some(_)) => {
            return Err(Error::invalid(
                "Only a scratch cell can have files of its own.",
            ));
        }
    };
    let run = if params.flag("reset")? {
        run.reset()
    } else {
        run
    };
    Ok(if params.flag("stdin")? {
        run.with_stdin()
    } else {
        run
    })
}

fn notice_query(params: &Params<'_>) -> Result<NoticeQuery> {
    let query = given(
        NoticeQuery::default(),
        params.optional("after")?,
        NoticeQuery::after,
    );
    let query = given(query, params.optional("limit")?, NoticeQuery::limit);
    Ok(given(query, params.seconds("wait")?, NoticeQuery::wait))
}

async fn peek(handle: CellHandle, with_stack: bool) -> Result<Cell> {
    let stack = if with_stack {
        handle.stack().await
    } else {
        None
    };
    let mut cell = handle.peek().await;
    cell.stack = stack.filter(|_| !cell.is_settled());
    Ok(cell)
}

async fn wait(cell: CellHandle, patience: Option<std::time::Duration>) -> Result<Cell> {
    match patience {
        Some(patience) => cell.wait_for(patience).await,
        None => cell.wait().await,
    }
}

async fn then_ack(
    acker: Option<Manager>,
    cell: impl Future<Output = Result<Cell>>,
) -> Result<Cell> {
    let cell = cell.await?;
    if let Some(manager) = acker {
        manager.ack_cell(&cell).await;
    }
    Ok(cell)
}

fn shut_down(
    manager: Manager,
    stop: &CancellationToken,
) -> impl Future<Output = Result<()>> + use<> {
    stop.cancel();
    manager
        .shutdown()
        .map(move |()| manager.check_synced().and(manager.check_written()))
}

fn send(cell: CellHandle, params: &Params<'_>) -> Result<Begun> {
    let eof = params.flag("eof")?;
    let text: String = if eof {
        params.optional("text")?.unwrap_or_default()
    } else {
        params.required("text")?
    };
    Ok(Begun::Deed(Box::pin(async move {
        if eof {
            cell.send_last(text).await
        } else {
            cell.send(text).await
        }
    })))
}

async fn with_usage(manager: Manager, mut cells: Vec<Cell>) -> Result<serde_json::Value> {
    let live = cells.iter_mut().filter(|cell| !cell.is_settled());
    join_all(live.map(async |cell| {
        if let Ok(handle) = manager.cell(&cell.run_id) {
            cell.usage = handle.usage().await;
        }
    }))
    .await;
    Ok(json!({ "cells": cells }))
}
