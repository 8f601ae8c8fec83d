//! WebSockets.

use std::time::Duration;

/// How WebSockets behave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Bytes in an incoming message, after inflating; more closes the socket with 1009.
    pub max_size: usize,
    /// The time between pings. `None` sends none, so a vanished peer is never noticed.
    pub ping_interval: Option<Duration>,
    /// How long a ping may go unanswered; longer closes the socket with 1011. `None` is no limit.
    pub ping_timeout: Option<Duration>,
    /// Whether to agree to permessage-deflate.
    pub deflate: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_size: 16 << 20,
            ping_interval: Some(Duration::from_secs(20)),
            ping_timeout: Some(Duration::from_secs(20)),
            deflate: true,
        }
    }
}
