//! How a server's run went.

use std::process::{ExitCode, Termination};
use std::time::{Duration, Instant};

use servery_lifespan_core::Status;

/// The result of [`Server::serve`](crate::Server::serve). Return it from `main` for the exit status.
#[derive(Clone, Debug)]
#[must_use]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// What failed, as it was logged.
    pub faults: Vec<String>,
    /// Each startup and shutdown, in the order they ran.
    pub timings: Vec<Timing>,
    /// When the process should be gone, for the stop to keep its bound.
    pub exit_by: Instant,
}

impl Termination for Outcome {
    fn report(self) -> ExitCode {
        ExitCode::from(self.status as u8)
    }
}

/// The time that one participant's startup or shutdown took.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timing {
    /// The participant.
    pub name: String,
    /// `"startup"` or `"shutdown"`.
    pub step: &'static str,
    /// Until its verdict, or until it was given up.
    pub took: Duration,
}
