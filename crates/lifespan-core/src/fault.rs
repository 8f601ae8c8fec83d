//! What can go wrong, in words for the log.

use std::time::Duration;

use crate::Message;

/// A participant's answer to being started or shut down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It did what was asked.
    Done,
    /// It did not start and is owed no shutdown: it has no lifespan, or was cancelled.
    Absent(Option<Problem>),
    /// It failed, and the sequence goes on.
    Erred(Problem),
    /// It failed, and the server must not start.
    Fatal(Problem),
}

/// Something that went wrong, and with whom.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The participant's index, or `None` for the listener.
    pub participant: Option<usize>,
    /// What happened.
    pub problem: Problem,
}

/// What went wrong. Its text follows the name of the participant.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// It said that it could not start, or raised.
    #[error("failed to start")]
    StartupFailed(String),
    /// It said that it could not shut down, or raised.
    #[error("failed to shut down")]
    ShutdownFailed(String),
    /// It was still starting at the deadline.
    #[error("was still starting after {0:.1?}")]
    StartupTimedOut(Duration),
    /// It was still shutting down at the deadline.
    #[error("was still shutting down after {0:.1?}")]
    ShutdownTimedOut(Duration),
    /// Under `on`, the app did not speak the protocol.
    #[error("did not complete startup")]
    Required(String),
    /// Under `auto`, the app took `lifespan.startup` and then did not answer it.
    #[error("did not answer `lifespan.startup`, so the app is served without lifespan or state")]
    Unanswered(String),
    /// It ended or failed between its startup and its shutdown.
    #[error("ended while the server was running")]
    Died(String),
    /// It sent a message that was not due.
    #[error("sent `{message}` {when}")]
    OutOfOrder {
        /// What it sent.
        message: Message,
        /// The phase, as a clause.
        when: &'static str,
    },
    /// The address could not be bound.
    #[error("{0}")]
    Bind(String),
}

impl Problem {
    /// The app's own message or traceback.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::StartupFailed(text)
            | Self::ShutdownFailed(text)
            | Self::Required(text)
            | Self::Unanswered(text)
            | Self::Died(text) => Some(text.trim_end()).filter(|text| !text.is_empty()),
            Self::StartupTimedOut(_)
            | Self::ShutdownTimedOut(_)
            | Self::OutOfOrder { .. }
            | Self::Bind(_) => None,
        }
    }

    /// Whether a deadline passed, so that it is worth asking where the participant is stuck.
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::StartupTimedOut(_) | Self::ShutdownTimedOut(_))
    }

    /// What to do about it, where the detail does not say.
    pub fn help(&self) -> Option<&'static str> {
        match self {
            Self::StartupTimedOut(_) | Self::ShutdownTimedOut(_) => {
                Some("if it needs longer, raise --lifespan-timeout")
            }
            Self::Required(_) => {
                Some("if the app has no lifespan, use --lifespan auto or --lifespan off")
            }
            Self::Unanswered(_) => {
                Some("--lifespan on makes this fatal, and --lifespan off skips it")
            }
            Self::OutOfOrder { .. } => Some(
                "answer `lifespan.startup`, and later `lifespan.shutdown`, \
                 with one `.complete` or `.failed` message each",
            ),
            Self::StartupFailed(_) | Self::ShutdownFailed(_) | Self::Died(_) | Self::Bind(_) => {
                None
            }
        }
    }
}
