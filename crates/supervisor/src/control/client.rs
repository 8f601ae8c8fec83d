//! Asking a named server.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::{Name, Registry, Reply, Request};
use crate::Problem;
use crate::lines::{self, encode};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Speaks to the server of one name.
#[derive(Debug)]
pub struct Client<'a> {
    /// Where the name is kept.
    pub registry: &'a Registry,
    /// The server's name.
    pub name: Name,
}

/// A stop that is under way.
#[derive(Debug)]
pub struct Stopping(Replies);

#[derive(Debug)]
struct Replies(BufReader<UnixStream>);

impl Client<'_> {
    /// How the server is doing, as it gave it in [`Controlled::status`](super::Controlled::status).
    pub fn status<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        match self.ask(&Request::Status)?.0 {
            Reply::Status(status) => serde_json::from_value(status).map_err(|_| self.garbled()),
            Reply::Begun | Reply::Restarted(_) | Reply::Ended(_) => Err(self.garbled()),
        }
    }

    /// Rolls, and waits for the result. The outer error is that the server gave none.
    pub fn restart(&self) -> Result<Result<(), Problem>, Problem> {
        match self.ask(&Request::Restart)?.1.next(None) {
            Ok(Reply::Restarted(result)) => Ok(result),
            _ => Err(self.gone()),
        }
    }

    /// Begins a graceful stop.
    pub fn stop(&self) -> Result<Stopping, Problem> {
        Ok(Stopping(self.ask(&Request::Stop)?.1))
    }

    fn ask(&self, request: &Request) -> Result<(Reply, Replies), Problem> {
        let name = &self.name;
        let mut stream = self.registry.connect(name).ok_or_else(|| self.unknown())?;
        stream.write_all(&encode(request)).map_err(|_| self.gone())?;
        let mut replies = Replies(BufReader::new(stream));
        match replies.next(Some(ANSWER_TIMEOUT)) {
            Ok(reply) => Ok((reply, replies)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                Err(Problem::new(format!("{name} did not answer within {ANSWER_TIMEOUT:?}"))
                    .help("its process may be suspended (Ctrl-Z, SIGSTOP or a debugger)"))
            }
            Err(error) if error.kind() == ErrorKind::InvalidData => Err(self.garbled()),
            Err(_) => Err(self.gone()),
        }
    }

    fn unknown(&self) -> Problem {
        let running: Vec<_> = self.registry.names().iter().map(Name::to_string).collect();
        let help = match running.is_empty() {
            true => format!("none is registered in {}", self.registry.path().display()),
            false => format!("these are running: {}", running.join(", ")),
        };
        Problem::new(format!("no server named {} is running", self.name)).help(help)
    }

    fn garbled(&self) -> Problem {
        Problem::new(format!("the answer of {} cannot be read", self.name))
            .help("ask with the same version of servery that it runs")
    }

    fn gone(&self) -> Problem {
        Problem::new(format!("{} ended before it could answer", self.name))
    }
}

impl Stopping {
    /// Waits for the end, calling `progress` at each `interval`. Returns the exit status, or `None`
    /// if the server ended without giving one.
    pub fn wait(mut self, interval: Duration, mut progress: impl FnMut()) -> Option<u8> {
        let mut status = None;
        loop {
            match self.0.next(Some(interval)) {
                Ok(Reply::Ended(ended)) => status = Some(ended),
                Ok(Reply::Status(_) | Reply::Begun | Reply::Restarted(_)) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => progress(),
                Err(_) => return status,
            }
        }
    }
}

impl Replies {
    fn next(&mut self, timeout: Option<Duration>) -> io::Result<Reply> {
        self.0.get_ref().set_read_timeout(timeout)?;
        lines::read(&mut self.0)?.ok_or(ErrorKind::UnexpectedEof.into())
    }
}
