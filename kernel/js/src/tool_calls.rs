//! Calls to host tools. None outlives the cell during which it was made.

use std::task::{Context, Poll, Waker};

use cellkeep_kernel::limits::{OPEN_TOOL_CALLS, TOOL_ARGUMENT_BYTES};
use cellkeep_kernel::{BoxFuture, JsonText};
use futures::{FutureExt, StreamExt, TryFutureExt, future};
use wasmtime::Result;

use crate::engine::Value;
use crate::host::pending_calls::{Answer, Reply, Started, ToolCall, Waiter};
use crate::host::{Host, Js};

const NAME_BYTES: usize = 1024;
const UNANSWERED: &str = "The cell ended before the host tool answered. The tool may have run.";

pub(crate) fn call(js: &mut Js<'_>, call: ToolCall) -> Result<()> {
    let host = js.host();
    host.open_calls.count += 1;
    let id = host.open_calls.count;
    host.handles.tool_calls.insert(id, call);
    host.open_calls.waiting.push_back(id);
    start_waiting(js)
}

fn start_waiting(js: &mut Js<'_>) -> Result<()> {
    while js.host().open_calls.started.len() < OPEN_TOOL_CALLS
        && let Some(id) = js.host().open_calls.waiting.pop_front()
        && let Some(call) = js.host().handles.tool_calls.get(&id).copied()
    {
        let name = js.text(call.name, NAME_BYTES)?.unwrap_or_default();
        let answer = js.with_bytes(call.arguments, |json, host| start(host, &name, json))?;
        let answer = match answer.flatten() {
            Some(Ok(answer)) => answer,
            Some(Err(message)) => future::ready(Err(message)).boxed(),
            None => future::ready(Err(format!("tool.{name} takes an object."))).boxed(),
        };
        js.host().open_calls.started.push(Started { id, answer });
    }
    Ok(())
}

fn start(
    host: &Host,
    name: &str,
    json: &[u8],
) -> Option<std::result::Result<BoxFuture<'static, Answer>, String>> {
    if json.len() > TOOL_ARGUMENT_BYTES {
        return Some(Err(format!(
            "The arguments of tool.{name} exceed {} MiB. Write the data to a file and pass its path.",
            TOOL_ARGUMENT_BYTES >> 20
        )));
    }
    let sink = &host.cell.as_ref()?.sink;
    sink.set_computing(true);
    Some(match JsonText::new(json) {
        Ok(arguments) => Ok((sink.call_tool(name, arguments))
            .map_ok(|json| Reply::Text(json.to_string()))
            .boxed()),
        Err(error) => Err(format!(
            "The arguments of tool.{name} are not JSON: {error}"
        )),
    })
}

/// A waiter and the answer that has come for it. Otherwise `waker` hears of the next one.
pub(crate) fn take_answered(js: &mut Js<'_>, waker: &Waker) -> Result<Option<(Waiter, Answer)>> {
    if js.host().handles.tool_calls.is_empty() {
        return Ok(None);
    }
    start_waiting(js)?;
    let host = js.host();
    let started = &mut host.open_calls.started;
    let Poll::Ready(Some((id, answer))) = started.poll_next_unpin(&mut Context::from_waker(waker))
    else {
        return Ok(None);
    };
    let Some(call) = host.handles.tool_calls.remove(&id) else {
        return Ok(None);
    };
    js.free(call.name)?;
    js.free(call.arguments)?;
    Ok(Some((call.waiter, answer)))
}

/// Cancels every call. Those of ended cells are forgotten, and their references returned; the
/// others reject when a later cell runs the event loop.
pub(crate) fn cancel_all(host: &mut Host) -> Vec<Value> {
    let calls = &mut host.handles.tool_calls;
    let forgotten = calls.extract_if(.., |_, call| host.ended.contains(&call.waiter.owner));
    let values = forgotten.flat_map(|(_, call)| call.values()).collect();
    host.open_calls.waiting.clear();
    host.open_calls.started.clear();
    host.open_calls
        .started
        .extend(calls.keys().map(|&id| Started {
            id,
            answer: future::ready(Err(UNANSWERED.to_owned())).boxed(),
        }));
    values
}
