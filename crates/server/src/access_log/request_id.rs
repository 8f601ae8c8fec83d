//! Giving each request an id.

use http::{HeaderName, HeaderValue, Request};
use tower_http::request_id::{MakeRequestId, MakeRequestUuid};

/// The header that carries a request's id.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

const LONGEST: usize = 200;

/// Leaves the request with exactly one id: the one it came with if that is plain, or a new one.
pub(super) fn identify<B>(request: &mut Request<B>) -> Option<HeaderValue> {
    let plain = |id: &&HeaderValue| {
        (1..=LONGEST).contains(&id.len())
            && id.as_bytes().iter().all(|b| b.is_ascii_alphanumeric() || b"-_.:=+/@;".contains(b))
    };
    let id = match request.headers().get(REQUEST_ID).filter(plain) {
        Some(id) => id.clone(),
        None => MakeRequestUuid.make_request_id(request)?.into_header_value(),
    };
    request.headers_mut().insert(REQUEST_ID, id.clone());
    Some(id)
}
