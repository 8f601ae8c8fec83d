#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

pub mod control;
pub mod driver;
pub mod fleet;
pub mod limits;
mod lines;
pub mod link;
pub mod systemd;
pub mod watch;

use serde::{Deserialize, Serialize};

/// Something that went wrong, in a form that can be told to another process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    /// What happened, in one line.
    pub message: String,
    /// More lines, such as a traceback.
    pub detail: Option<String>,
    /// What to do about it.
    pub help: Option<String>,
}

impl Problem {
    /// A problem with no detail or remedy.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), detail: None, help: None }
    }

    /// Adds the remedy.
    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Both as one, with `next` in the detail.
    #[must_use]
    pub fn followed_by(self, next: Self) -> Self {
        let parts: Vec<_> =
            self.detail.into_iter().chain([next.message]).chain(next.detail).collect();
        Self { detail: Some(parts.join("\n")), help: self.help.or(next.help), ..self }
    }

    /// Logs it as an error.
    pub fn log(&self) {
        let Self { message, detail, help } = self;
        tracing::error!(detail = detail.as_deref(), help = help.as_deref(), "{message}");
    }
}
