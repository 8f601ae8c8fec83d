//! How work in flight is described.

use std::fmt;
use std::time::Duration;

use http::{Method, Request};
use smallvec::SmallVec;

/// Most paths fit, and so are registered without an allocation.
const INLINE_PATH: usize = 48;

/// One piece of work: a request's method and path, or a background task's name.
///
/// The query is left out, since it often holds secrets. The path is a copy, which is cheaper than
/// sharing the request's and does not keep the connection's read buffer alive.
#[derive(Clone, Debug)]
pub struct Work {
    method: Option<Method>,
    name: SmallVec<[u8; INLINE_PATH]>,
}

impl Work {
    /// Work that is no request.
    pub fn background(name: &str) -> Self {
        Self { method: None, name: SmallVec::from_slice(name.as_bytes()) }
    }
}

impl<B> From<&Request<B>> for Work {
    #[inline]
    fn from(request: &Request<B>) -> Self {
        let name = SmallVec::from_slice(request.uri().path().as_bytes());
        Self { method: Some(request.method().clone()), name }
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.method.as_ref().map_or("background task", Method::as_str);
        write!(f, "{kind} {}", String::from_utf8_lossy(&self.name))
    }
}

/// An entry of [`Gate::snapshot`](crate::Gate::snapshot).
#[derive(Clone, Debug)]
pub struct InFlight {
    /// The [`Ticket::id`](crate::Ticket::id) of its ticket.
    pub id: usize,
    /// What it is.
    pub work: Work,
    /// How long ago it was registered, to within a few milliseconds.
    pub age: Duration,
}
