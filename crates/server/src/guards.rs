//! Requests that the server refuses by itself, and the words it uses.

use http::header::{HOST, TRANSFER_ENCODING};
use http::{Request, StatusCode, Version};
use http_body::Body;

use crate::{ConnectionInfo, Limits};

/// Twice the streams that an HTTP/2 connection may have open.
const MOST_ORPHANS: usize = 400;

/// Why a request was refused, or its body cut off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The `Host` header is missing or repeated.
    #[error("the request needs exactly one Host header")]
    Host,
    /// The body has a transfer coding that the app could not undo.
    #[error("the only transfer coding supported is chunked")]
    Coding,
    /// The head outlasted its timeout.
    #[error("the request's head did not arrive in time (--timeout-request-head)")]
    SlowHead,
    /// The body stopped coming.
    #[error("the request's body stopped arriving (--timeout-progress)")]
    SlowBody,
    /// The body is over the limit.
    #[error("the request's body is over the size limit (--limit-request-body)")]
    LargeBody,
    /// The body's framing is wrong, or its connection broke.
    #[error("the request's body is malformed or incomplete")]
    BrokenBody,
    /// The connection gave up many requests that are still running.
    #[error("too many requests that this connection abandoned are still running")]
    Orphans,
}

impl Refusal {
    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::Host | Self::BrokenBody => StatusCode::BAD_REQUEST,
            Self::Coding => StatusCode::NOT_IMPLEMENTED,
            Self::SlowHead | Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::LargeBody => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Orphans => StatusCode::TOO_MANY_REQUESTS,
        }
    }

    /// Logs the refusal, and returns the body that tells the client.
    pub(crate) fn announce(self) -> String {
        let status = self.status();
        // Clients abort uploads all the time, which is no news.
        if self != Self::BrokenBody {
            tracing::warn!("Refused a request with {}: {self}", status.as_u16());
        }
        format!("{}: {self}\n", status.canonical_reason().unwrap_or_default())
    }
}

/// The checks that hyper leaves to us.
#[inline]
pub(crate) fn check(
    request: &Request<impl Body>,
    limits: &Limits,
    connection: &ConnectionInfo,
) -> Result<(), Refusal> {
    let headers = request.headers();
    // Clients put it first, and hardly repeat a name, which spares the lookup.
    let hosts = match headers.keys().next() == Some(&HOST) && headers.len() == headers.keys_len() {
        true => 1,
        false => headers.get_all(HOST).iter().count(),
    };
    match (request.version(), hosts) {
        (Version::HTTP_11, 0) | (_, 2..) => return Err(Refusal::Host),
        (Version::HTTP_2, _) if connection.orphans() >= MOST_ORPHANS => {
            return Err(Refusal::Orphans);
        }
        _ => {}
    }
    match request.body().size_hint().exact() {
        Some(length) if limits.request_body.is_some_and(|limit| length > limit) => {
            Err(Refusal::LargeBody)
        }
        Some(_) => Ok(()),
        None => {
            let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
            let is_chunked = codings
                .next()
                .is_none_or(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
            (is_chunked && codings.next().is_none()).then_some(()).ok_or(Refusal::Coding)
        }
    }
}
