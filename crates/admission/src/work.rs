//! How work in flight is described.

use std::fmt;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{Method, Request};

/// One piece of work. It displays without the query, which often holds secrets.
#[derive(Clone, Debug)]
pub enum Work {
    /// A request or a WebSocket.
    Request(Method, Option<PathAndQuery>),
    /// Anything else, by name.
    Background(Box<str>),
}

impl<B> From<&Request<B>> for Work {
    fn from(request: &Request<B>) -> Self {
        Self::Request(request.method().clone(), request.uri().path_and_query().cloned())
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(method, target) => {
                write!(f, "{method} {}", target.as_ref().map_or("", PathAndQuery::path))
            }
            Self::Background(name) => write!(f, "background task {name}"),
        }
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
