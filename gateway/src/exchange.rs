//! One request to a host and its response, with that host's secrets added and taken out again.

use std::error::Error;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::header::{
    ACCEPT_ENCODING, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, HOST, TRANSFER_ENCODING,
};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::access::{Access, Failure, Route};
use crate::hosts::Target;
use crate::replacer::Replacer;
use crate::{secrets, tls};

pub type Body = UnsyncBoxBody<Bytes, Box<dyn Error + Send + Sync>>;

/// Headers about one connection, which RFC 9110 has a proxy keep to itself.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "upgrade",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
}

impl Transport {
    pub fn of(uri: &http::Uri) -> Self {
        match uri.scheme_str() {
            Some("https") => Self::Tls,
            _ => Self::Plain,
        }
    }
}

pub fn whole_body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Into::into).boxed_unsync()
}

pub fn streamed(body: Incoming) -> Body {
    body.map_err(Into::into).boxed_unsync()
}

pub async fn send(
    access: &Access,
    route: &Route,
    transport: Transport,
    mut request: Request<Body>,
) -> Result<Response<Body>, Failure> {
    let (target, is_head) = (&route.target, request.method() == Method::HEAD);
    let secrets = access.secrets_for(target);
    address_to(target, transport, &mut request);
    let (has_stand_in, hider) = secrets::reveal(&secrets, request.headers_mut());
    if has_stand_in && transport == Transport::Plain && !target.is_loopback_address() {
        return Err(Failure::Refused(format!(
            "a secret goes to {target} only over TLS. Use https."
        )));
    }
    if !secrets.is_empty() {
        // A secret could not be found in a compressed answer.
        (request.headers_mut()).insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    let stream = route.connect().await?;
    let response = match transport {
        Transport::Plain => over(target, stream, request).await,
        Transport::Tls => {
            let secured = tls::connect(target, stream).await;
            over(
                target,
                secured.map_err(|error| Failure::of(target, error))?,
                request,
            )
            .await
        }
    }?;
    match secrets.is_empty() {
        true => Ok(response),
        false => hide_secrets(target, response, hider, is_head),
    }
}

/// The request names the host that was judged, whatever the cell wrote in its `Host` header.
pub fn address_to(target: &Target, transport: Transport, request: &mut Request<Body>) {
    let path = request.uri().path_and_query().cloned();
    *request.uri_mut() = path.unwrap_or(PathAndQuery::from_static("/")).into();
    *request.version_mut() = Version::HTTP_11;
    drop_hop_by_hop(request.headers_mut());
    let host = match (transport, target.port) {
        (Transport::Plain, 80) | (Transport::Tls, 443) => target.host.to_string(),
        _ => target.to_string(),
    };
    let host = HeaderValue::try_from(host).expect("a target is plain ASCII");
    request.headers_mut().insert(HOST, host);
}

/// The connection serves this one request, and closes when the response is read or dropped.
pub async fn over(
    target: &Target,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<Body>,
) -> Result<Response<Body>, Failure> {
    let failed = |error| Failure::of(target, error);
    let mut client = hyper::client::conn::http1::Builder::new();
    let handshake = client
        .title_case_headers(true)
        .handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(failed)?;
    tokio::spawn(connection);
    let mut response = sender.send_request(request).await.map_err(failed)?;
    drop_hop_by_hop(response.headers_mut());
    Ok(response.map(streamed))
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(HeaderValue::to_str);
    let named = listed.flat_map(|names| names.split(',')).map(str::trim);
    let names: Vec<String> = named.chain(HOP_BY_HOP).map(Into::into).collect();
    for name in names {
        headers.remove(name);
    }
}

/// The response is made anew, so that its reason phrase and its trailers are left behind.
fn hide_secrets(
    target: &Target,
    response: Response<Body>,
    hider: Replacer,
    is_head: bool,
) -> Result<Response<Body>, Failure> {
    let (head, body) = response.into_parts();
    let mut codings = [CONTENT_ENCODING, TRANSFER_ENCODING]
        .into_iter()
        .flat_map(|it| head.headers.get_all(it));
    if !is_head && codings.any(|coding| coding != "identity" && coding != "chunked") {
        return Err(Failure::Failed(format!(
            "{target} compressed its answer unasked, so it cannot be searched for secrets"
        )));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in &head.headers {
        let is_clean = hider.whole(name.as_ref()) == AsRef::<[u8]>::as_ref(name);
        // A stand-in is not as long as its secret.
        if is_clean
            && (is_head || name != CONTENT_LENGTH)
            && let Ok(value) = HeaderValue::from_bytes(&hider.whole(value.as_bytes()))
        {
            headers.append(name, value);
        }
    }
    let pieces = stream::unfold(Some((body.into_data_stream(), hider)), async |state| {
        let (mut body, mut hider) = state?;
        Some(match body.next().await {
            Some(Ok(piece)) => (Ok(hider.feed(&piece)), Some((body, hider))),
            Some(Err(error)) => (Err(error), None),
            None => (Ok(hider.finish()), None),
        })
    });
    let frames = pieces.map(|piece| piece.map(|bytes| Frame::data(Bytes::from(bytes))));
    let mut hidden = Response::new(StreamBody::new(frames).boxed_unsync());
    (*hidden.status_mut(), *hidden.headers_mut()) = (head.status, headers);
    Ok(hidden)
}
