#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod deadlines;
mod fault;
mod lifecycle;
mod lifespan;
mod phase;

pub use deadlines::Deadlines;
pub use fault::{Fault, Problem, Verdict};
pub use lifecycle::{Action, Event, Lifecycle, Stage};
pub use lifespan::{AppEvent, Lifespan, Message, Mode, Reaction};
pub use phase::{Leave, Phase, Role, Status};
