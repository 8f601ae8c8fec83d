//! Hosts a tower service or an axum `Router`.

mod config;
pub mod listen;

pub use config::{Config, Limits, TrustedProxies};
