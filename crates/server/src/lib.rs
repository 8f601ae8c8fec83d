//! Hosts a tower service or an axum `Router`.

mod config;
pub mod listen;
pub mod tls;
pub mod websocket;

pub use config::{Config, Limits, TrustedProxies};
