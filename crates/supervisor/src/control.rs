//! Servers by name.
//!
//! A server's only record is its socket, `NAME.sock`, in a directory that only its user can
//! enter. No pid is ever written down or signalled from outside: a client asks over the socket,
//! and the server acts on itself. So a stale record or a reused pid can hit nothing.

mod client;
mod registry;
mod server;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::client::{Client, Stopping};
pub use self::registry::{Name, Registry};
pub use self::server::{Controlled, Registration};
use crate::Problem;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    Stop,
    Restart,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Status(Value),
    /// The request is under way, and another reply follows.
    Begun,
    Restarted(Result<(), Problem>),
    /// The server's exit status. A later one corrects an earlier one.
    Ended(u8),
}
