//! WebSockets over HTTP/1.1: a [`Handshake`] answers the request and yields a [`WebSocket`].
//!
//! ```
//! use http::{Request, Response};
//! use servery_server::websocket::{Config, Handshake};
//!
//! /// An axum handler. With a server's handle, `stop` would be its `stopping()`.
//! async fn echo<B>(request: Request<B>) -> Response<String> {
//!     let handshake = match Handshake::from_request(&mut request.into_parts().0, &Config::default()) {
//!         Ok(handshake) => handshake,
//!         Err(rejection) => return rejection.response(),
//!     };
//!     let response = handshake.response(None);
//!     tokio::spawn(async move {
//!         let stop = std::future::pending();
//!         let Ok(mut socket) = handshake.upgrade(stop).await else { return };
//!         while let Ok(message) = socket.receive().await {
//!             let _ = socket.send(message).await;
//!         }
//!     });
//!     response
//! }
//! ```

mod alarm;
mod deflate;
mod handshake;
mod reader;
mod socket;
mod writer;

use std::time::Duration;

use bytes::Bytes;
pub use tungstenite::Utf8Bytes;

pub use self::handshake::{Handshake, Rejection, is_upgrade, subprotocols};
pub use self::socket::WebSocket;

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

/// A whole data message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message {
    Text(Utf8Bytes),
    Binary(Bytes),
}

impl Message {
    /// The content, whichever the kind.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

/// Why a socket ended: the first close frame that either side sent, or its loss.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the WebSocket is closed, with code {code}")]
pub struct Close {
    pub code: u16,
    /// At most 123 bytes of it are sent.
    pub reason: Utf8Bytes,
}

impl Close {
    pub const NORMAL: Self = Self::fixed(1000, "");
    /// The peer's close frame had no code.
    pub const NO_CODE: Self = Self::fixed(1005, "");
    /// The connection ended without a close frame.
    pub const LOST: Self = Self::fixed(1006, "");
    pub const INTERNAL_ERROR: Self = Self::fixed(1011, "");
    /// The server is stopping, or replacing this worker.
    pub const RESTART: Self = Self::fixed(1012, "");

    const BAD_TEXT: Self = Self::fixed(1007, "text is not valid UTF-8");
    const BAD_DEFLATE: Self = Self::fixed(1007, "compressed data is corrupt");
    const TOO_BIG: Self = Self::fixed(1009, "message is over the size limit");
    const NO_PONG: Self = Self::fixed(1011, "keepalive ping timeout");

    const fn fixed(code: u16, reason: &'static str) -> Self {
        Self { code, reason: Utf8Bytes::from_static(reason) }
    }

    const fn violation(reason: &'static str) -> Self {
        Self::fixed(1002, reason)
    }

    /// Whether the code may appear in a frame (RFC 6455, section 7.4).
    fn has_wire_code(&self) -> bool {
        matches!(self.code, 1000..=1003 | 1007..=1014 | 3000..=4999)
    }
}
