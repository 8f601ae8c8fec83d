//! The `servery` command without Python: its settings and subcommands.

pub mod admin;
mod arguments;
mod commands;
pub mod logs;
pub mod settings;
pub mod signals;
pub mod watchdog;

pub use commands::{BAD_SETTINGS, Invocation, interpret};
pub use settings::{Settings, SettingsError};
