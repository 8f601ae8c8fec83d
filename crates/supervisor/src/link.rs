//! The socket pair between the supervisor and a worker, and the messages on it.

mod shared;
mod worker;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::shared::Counters;
pub(crate) use self::shared::SharedPage;
pub use self::worker::{Hosted, Link};
use crate::Problem;
use crate::fleet::Dismissal;

/// The most descriptors that one message carries: Linux's own limit.
pub(crate) const MAX_DESCRIPTORS: usize = 253;

/// What a worker is to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// Whatever the supervisor was given for its workers.
    pub job: Value,
    /// Files that were edited since a worker last started, whose caches may be stale.
    pub changed: Vec<String>,
}

/// From the supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Order {
    /// Comes with the descriptor of the shared page.
    Begin(Assignment),
    Go,
    /// Comes with the listeners.
    Serve,
    Dismiss(Dismissal),
    /// Numbered, so that a late answer is not taken for a fresh one.
    Report(u64),
}

/// From a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Note {
    Imported,
    Ready,
    Problem(Problem),
    BadCode,
    SpareArguments(Vec<String>),
    Spent(String),
    Report { survey: u64, memory: Option<u64>, report: Value },
}
