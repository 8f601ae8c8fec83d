#![doc = include_str!("../README.md")]

mod accept;
pub mod access_log;
pub mod admin;
mod config;
mod connection;
mod driver;
pub mod extras;
mod guards;
mod handle;
mod hook;
mod length;
pub mod listen;
pub mod metrics;
mod narrator;
mod outcome;
mod participant;
mod peer;
mod proxy;
mod reading;
mod server;
mod siblings;
pub mod tls;
pub mod websocket;

pub use config::{Config, Limits, TrustedProxies};
pub use connection::RequestBody;
pub use guards::Refusal;
pub use handle::Handle;
pub use hook::{FatalBootError, Hook, blocking};
pub use narrator::announce;
pub use outcome::{Outcome, Timing};
pub use participant::{Answer, BoxFuture, ForeignTasks, Participant};
pub use peer::{ConnectionInfo, Orphan, Peer};
pub use server::{App, Server};
pub use servery_admission::{Gate, InFlight, State, Ticket, Totals};
pub use servery_lifespan_core::{Deadlines, Leave, Mode, Phase, Status};
pub use siblings::Siblings;
