//! The host's half of `fetch`: single hops through the session's gateway.
//!
//! A response is polled only while a promise waits for its next part, so a slow cell holds the
//! server back.

use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use cellkeep_kernel::Body;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt, future, stream};
use http::HeaderValue;
use serde::Deserialize;
use serde_json::json;
use wasmtime::Result;

use crate::engine::{Owner, Value};
use crate::host::open_requests::{OpenRequest, Unsent};
use crate::host::pending_calls::{Answer, Reply, Waiter};
use crate::host::{Host, Js};

/// While this many requests are waited for, further ones queue.
const AWAITED: usize = 64;
/// Cells often leave a body unread, so past this many the one that is idle the longest is closed.
const OPEN: usize = 256;
const HEAD_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
struct Head {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
}

/// Returns the request's id. Its waiter gets the response's head.
pub(crate) fn send(js: &mut Js<'_>, request: Unsent) -> Result<i32> {
    let host = js.host();
    let id = host.open_requests.last_id.wrapping_add(1);
    host.open_requests.last_id = id;
    host.handles.requests.unsent.insert(id, request);
    send_queued(js).map(|()| id)
}

fn send_queued(js: &mut Js<'_>) -> Result<()> {
    while js.host().handles.requests.reads.len() < AWAITED
        && let Some((&id, &unsent)) = js.host().handles.requests.unsent.first_key_value()
    {
        let head = js.with_bytes(unsent.head, |json, _| parse_head(json))?;
        let body = js.copy_bytes(unsent.body)?.unwrap_or_default();
        let host = js.host();
        let parts = (head.unwrap_or_else(|| Err("the request has no head".to_owned())))
            .and_then(|head| start(host, head, body.into()))
            .unwrap_or_else(|message| stream::iter([Err(message)]).boxed());
        make_room(host);
        let request = OpenRequest {
            parts,
            owner: unsent.waiter.owner,
            asked: Instant::now(),
        };
        host.open_requests.by_id.insert(id, request);
        host.handles.requests.unsent.remove(&id);
        read(host, id, unsent.waiter);
        js.free(unsent.head)?;
        js.free(unsent.body)?;
    }
    Ok(())
}

fn parse_head(json: &[u8]) -> std::result::Result<Head, String> {
    if json.len() > HEAD_BYTES {
        return Err(format!(
            "the URL and headers exceed {} MiB",
            HEAD_BYTES >> 20
        ));
    }
    serde_json::from_slice(json).map_err(|error| format!("a header is not valid text: {error}"))
}

fn start(
    host: &Host,
    head: Head,
    body: Bytes,
) -> std::result::Result<BoxStream<'static, Answer>, String> {
    let gateway = (host.session.as_ref()).and_then(|session| session.spec.gateway.as_ref());
    let gateway = gateway.ok_or("this kernel has no network")?;
    let mut request = http::Request::builder()
        .method(head.method.as_str())
        .uri(head.url);
    for (name, text) in head.headers {
        // To the web, each character of a header is one byte.
        let bytes: Option<Vec<u8>> = text.chars().map(|it| u8::try_from(it).ok()).collect();
        let value = (bytes.and_then(|bytes| HeaderValue::from_bytes(&bytes).ok()))
            .ok_or_else(|| format!("the header {name} has a character that HTTP cannot carry"))?;
        request = request.header(name, value);
    }
    let request = request.body(body).map_err(|error| error.to_string())?;
    let response = gateway.fetch(request);
    Ok(response.map_ok(parts_of).try_flatten_stream().boxed())
}

fn parts_of(response: http::Response<Body>) -> BoxStream<'static, Answer> {
    let latin1 = |bytes: &[u8]| -> String { bytes.iter().copied().map(char::from).collect() };
    let headers: Vec<_> = (response.headers().iter())
        .map(|(name, value)| (name.as_str(), latin1(value.as_bytes())))
        .collect();
    let head = json!({
        "status": response.status().as_u16(),
        "statusText": response.status().canonical_reason().unwrap_or_default(),
        "headers": headers,
    });
    let chunks = (response.into_body()).try_filter(|chunk| future::ready(!chunk.is_empty()));
    stream::iter([Ok(Reply::Text(head.to_string()))])
        .chain(chunks.map_ok(Reply::Bytes))
        .boxed()
}

fn make_room(host: &mut Host) {
    let (open, reads) = (&mut host.open_requests.by_id, &host.handles.requests.reads);
    if open.len() < OPEN {
        return;
    }
    let idle = (open.iter()).filter(|(id, _)| reads.iter().all(|(awaited, _)| awaited != *id));
    if let Some((&id, _)) = idle.min_by_key(|(_, request)| request.asked) {
        open.remove(&id);
    }
}

/// Has `waiter` get the next part of a response.
pub(crate) fn read(host: &mut Host, id: i32, waiter: Waiter) {
    if let Some(request) = host.open_requests.by_id.get_mut(&id) {
        (request.owner, request.asked) = (waiter.owner, Instant::now());
    }
    host.handles.requests.reads.push_back((id, waiter));
}

/// A waiter and the part that has come for it. Otherwise `waker` hears of the next one.
pub(crate) fn take_answered(js: &mut Js<'_>, waker: &Waker) -> Result<Option<(Waiter, Answer)>> {
    send_queued(js)?;
    let host = js.host();
    let (open, reads) = (
        &mut host.open_requests.by_id,
        &mut host.handles.requests.reads,
    );
    for (place, &(id, waiter)) in reads.iter().enumerate() {
        let polled = (open.get_mut(&id))
            .map(|request| (request.parts).poll_next_unpin(&mut Context::from_waker(waker)));
        let answer = match polled {
            Some(Poll::Pending) => continue,
            Some(Poll::Ready(part)) => part.unwrap_or(Ok(Reply::End)),
            None => Err(format!(
                "the request was closed, by a stop or a rollback, or as the oldest of {OPEN} \
                 responses left unread. Fetch it again, and read each body as it comes."
            )),
        };
        if matches!(answer, Ok(Reply::End) | Err(_)) {
            open.remove(&id);
        }
        reads.remove(place);
        return Ok(Some((waiter, answer)));
    }
    Ok(None)
}

/// Cancels a request and forgets its waiter. Returns their references.
pub(crate) fn close(host: &mut Host, id: i32) -> Vec<Value> {
    let waits = &mut host.handles.requests;
    if let Some(unsent) = waits.unsent.remove(&id) {
        return vec![unsent.head, unsent.body, unsent.waiter.settle];
    }
    host.open_requests.by_id.remove(&id);
    let place = waits.reads.iter().position(|(awaited, _)| *awaited == id);
    let read = place.and_then(|place| waits.reads.remove(place));
    read.iter().map(|(_, waiter)| waiter.settle).collect()
}

/// Cancels the requests of some cells, and returns the references of those never sent. Waiters
/// fail during a later cell, so that a stream which that cell can reach does not hang.
pub(crate) fn cancel(host: &mut Host, applies: impl Fn(&Host, Owner) -> bool) -> Vec<Value> {
    let mut open = std::mem::take(&mut host.open_requests.by_id);
    open.retain(|_, request| !applies(host, request.owner));
    host.open_requests.by_id = open;

    let mut waits = std::mem::take(&mut host.handles.requests);
    let mut values = Vec::new();
    for (id, unsent) in (waits.unsent).extract_if(.., |_, it| applies(host, it.waiter.owner)) {
        values.extend([unsent.head, unsent.body]);
        waits.reads.push_back((id, unsent.waiter));
    }
    host.handles.requests = waits;
    values
}
