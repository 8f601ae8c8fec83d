//! Hosts a tower service or an axum `Router`.

pub mod access_log;
mod config;
pub mod extras;
pub mod listen;
pub mod metrics;
pub mod tls;
pub mod websocket;

pub use config::{Config, Limits, TrustedProxies};
