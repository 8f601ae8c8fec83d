//! Hosts a tower service or an axum `Router`.

mod config;

pub use config::{Config, Limits, TrustedProxies};
