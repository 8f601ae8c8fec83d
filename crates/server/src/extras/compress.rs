//! Which responses are worth compressing; tower-http negotiates and encodes.

use std::convert::Infallible;

use futures_util::FutureExt;
use http::header::{ACCEPT_ENCODING, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, ETAG};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body::Body;
use tower::Service;
use tower_http::CompressionLevel;
use tower_http::compression::Compression;
use tower_http::compression::predicate::SizeAbove;

use super::{BoxBody, boxed};
use crate::length::declared_length;

/// A smaller body fits one packet anyway.
const WORTHWHILE: u64 = 500;
/// The work is done on the serving thread, and higher levels gain little for their time.
const LEVEL: CompressionLevel = CompressionLevel::Precise(4);

/// What a request lets its response be.
pub struct Accepted {
    encodings: HeaderValue,
    is_head: bool,
}

pub fn accepted<B>(request: &Request<B>) -> Accepted {
    let is_head = request.method() == Method::HEAD;
    let offer = request.headers().get(ACCEPT_ENCODING).filter(|_| !is_head);
    Accepted { encodings: offer.cloned().unwrap_or(HeaderValue::from_static("identity")), is_head }
}

/// The answer to HEAD suits if that to GET would, so that both get the same `Vary`.
pub fn suits<B: Body>(accepted: &Accepted, response: &Response<B>) -> bool {
    let lowercase = |value: &HeaderValue| value.to_str().unwrap_or("").to_ascii_lowercase();
    let headers = response.headers();
    let status = response.status();
    let declared = || declared_length(headers);
    let size = response.body().size_hint().exact().filter(|_| !accepted.is_head).or_else(declared);
    !(status.is_informational() || matches!(status.as_u16(), 204 | 206 | 304))
        && size.is_none_or(|size| size >= WORTHWHILE)
        && !headers.contains_key(CONTENT_ENCODING)
        && headers.get(CONTENT_TYPE).is_some_and(|value| is_compressible(&lowercase(value)))
        && !headers.get_all(CACHE_CONTROL).iter().any(|v| lowercase(v).contains("no-transform"))
}

fn is_compressible(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or("").trim();
    let endings = ["json", "+xml", "/xml", "javascript", "/wasm", "yaml"];
    // Proxies and browsers hold back a compressed event stream, however often we flush.
    essence != "text/event-stream"
        && !essence.starts_with("application/grpc")
        && (essence.starts_with("text/") || endings.iter().any(|end| essence.ends_with(end)))
}

pub fn apply(accepted: Accepted, response: Response<BoxBody>) -> Response<BoxBody> {
    let status: StatusCode = response.status();
    let mut request = Request::new(response);
    request.headers_mut().insert(ACCEPT_ENCODING, accepted.encodings);
    let echo = tower::service_fn(|request: Request<Response<BoxBody>>| {
        std::future::ready(Ok::<_, Infallible>(request.into_body()))
    });
    let mut compression = Compression::new(echo).quality(LEVEL).compress_when(SizeAbove::new(0));
    let Ok(mut response) = compression.call(request).now_or_never().expect("`echo` is ready");
    // tower-http answers an offer that it cannot meet with 406, but the app has already acted.
    *response.status_mut() = status;
    let headers = response.headers_mut();
    // A strong tag promises the same bytes, which these no longer are.
    if headers.contains_key(CONTENT_ENCODING)
        && let Some(tag) = headers.get_mut(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        && let Ok(weak) = HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())
    {
        *tag = weak;
    }
    response.map(boxed)
}
