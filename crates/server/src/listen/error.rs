//! Why binding failed, and what to do about it.

use std::io::{self, ErrorKind};

use super::Listen;

/// A failure to listen. It displays the cause, and [`help`](Self::help) gives the remedy.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {listen}: {cause}")]
pub struct BindError {
    pub(super) listen: Listen,
    pub(super) cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    System(#[from] io::Error),
    #[error("the host has no address ({0})")]
    Unresolved(io::Error),
    #[error("the address is already in use by a running server")]
    LiveSocket,
    #[error("the path exists and is not a socket")]
    NotASocketFile,
    #[error("the path is too long for a Unix socket")]
    PathTooLong,
    #[error("it is not a stream socket")]
    NotAStream,
    #[error("the socket is not listening")]
    #[cfg_attr(target_vendor = "apple", expect(dead_code))]
    NotListening,
}

impl BindError {
    /// What the user can do about it.
    pub fn help(&self) -> &'static str {
        match (&self.listen, &self.cause) {
            (Listen::Fd(_), _) => {
                "pass a TCP or Unix stream socket that is already listening and that the parent \
                 process leaves open across exec"
            }
            (_, Cause::Unresolved(_)) => {
                "give an IP address or a name that resolves, with no scheme or port"
            }
            (_, Cause::LiveSocket) => "stop that server, or choose another path",
            (_, Cause::NotASocketFile) => "move that file away, or choose another path",
            (_, Cause::PathTooLong) => "choose a path of at most 100 bytes, or a relative one",
            (Listen::Unix { .. }, _) => "choose a path in an existing, writable directory",
            (_, Cause::System(error)) if error.kind() == ErrorKind::AddrInUse => {
                "stop the program that holds this port, or choose another port (0 picks a free one)"
            }
            (_, Cause::System(error)) if error.kind() == ErrorKind::PermissionDenied => {
                "choose a port above 1023, or grant the process CAP_NET_BIND_SERVICE"
            }
            (Listen::Tcp { .. }, _) => {
                "choose an address of this machine, such as 127.0.0.1, or 0.0.0.0 for all of them"
            }
        }
    }
}

/// Keeps the system's error kind, and puts the remedy into the message.
impl From<BindError> for io::Error {
    fn from(error: BindError) -> Self {
        let kind = match &error.cause {
            Cause::System(cause) | Cause::Unresolved(cause) => cause.kind(),
            Cause::LiveSocket => ErrorKind::AddrInUse,
            _ => ErrorKind::InvalidInput,
        };
        Self::new(kind, format!("{error}; {}", error.help()))
    }
}
