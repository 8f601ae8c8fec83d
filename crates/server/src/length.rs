//! What a message's head says of its body's length.

use http::HeaderMap;
use http::header::CONTENT_LENGTH;

pub(crate) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
