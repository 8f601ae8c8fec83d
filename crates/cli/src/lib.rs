//! The `servery` command without Python: its settings and subcommands.

pub mod admin;
mod arguments;
mod commands;
pub mod logs;
pub mod named;
pub mod settings;
pub mod signals;
pub mod standalone;
pub mod supervise;
pub mod watchdog;
pub mod worker;

pub use commands::{BAD_SETTINGS, Invocation, interpret};
pub use servery_supervisor::Problem;
pub use settings::{Settings, SettingsError};
