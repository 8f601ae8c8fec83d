//! A server's control socket. It has threads of its own, so it answers whatever else is stuck.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use super::{Name, Registry, Reply, Request};
use crate::Problem;
use crate::lines::{self, encode};

const LONGEST_REQUEST: u64 = 1024;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
/// Running out of descriptors fails every accept at once, which must not become a spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// What a named server does when it is asked. Each call has a thread to itself.
pub trait Controlled: Send + Sync + 'static {
    /// How it is doing.
    fn status(&self) -> Value;
    /// Begins a graceful stop, unless one is under way.
    fn stop(&self);
    /// Rolls, and returns when that has ended.
    fn restart(&self) -> Result<(), Problem>;
}

/// A name, held until this is dropped or the process ends.
pub struct Registration {
    registry: Registry,
    name: Name,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Clients that wait for the end. They take the closing of their socket to be it.
    waiting: Vec<UnixStream>,
    ended: Option<u8>,
}

impl Registration {
    /// Takes `name`, and answers for `server`.
    pub fn new(registry: Registry, name: Name, server: impl Controlled) -> Result<Self, Problem> {
        let listener = registry.claim(&name)?;
        let state = Arc::<Mutex<State>>::default();
        let registration = Self { registry, name, state: Arc::clone(&state) };
        spawn(move || accept(&listener, &Arc::new(server), &state))
            .map_err(|error| Problem::new(format!("cannot open the control socket: {error}")))?;
        Ok(registration)
    }

    /// Frees the name and tells waiting clients the exit status. A later call corrects the status.
    pub fn end(&self, status: u8) {
        let mut state = lock(&self.state);
        self.release(&mut state, status);
        for client in &mut state.waiting {
            _ = client.write_all(&encode(&Reply::Ended(status)));
        }
    }

    fn release(&self, state: &mut State, status: u8) {
        if state.ended.replace(status).is_none() {
            // Opened while the name is still ours, and so wakes our accepting thread and no other.
            let _bell = self.registry.connect(&self.name);
            self.registry.release(&self.name);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.release(&mut lock(&self.state), 0);
    }
}

fn accept(listener: &UnixListener, server: &Arc<impl Controlled>, state: &Arc<Mutex<State>>) {
    for client in listener.incoming() {
        if lock(state).ended.is_some() {
            return;
        }
        let (server, state) = (Arc::clone(server), Arc::clone(state));
        if client.and_then(|client| spawn(move || _ = answer(client, &*server, &state))).is_err() {
            thread::sleep(ACCEPT_PAUSE);
        }
    }
}

fn answer(
    mut client: UnixStream,
    server: &impl Controlled,
    state: &Mutex<State>,
) -> io::Result<()> {
    client.set_read_timeout(Some(CLIENT_TIMEOUT))?;
    client.set_write_timeout(Some(CLIENT_TIMEOUT))?;
    let request = lines::read(&mut BufReader::new((&client).take(LONGEST_REQUEST)))?;
    match request.ok_or(io::ErrorKind::UnexpectedEof)? {
        Request::Status => client.write_all(&encode(&Reply::Status(server.status()))),
        Request::Restart => {
            client.write_all(&encode(&Reply::Begun))?;
            client.write_all(&encode(&Reply::Restarted(server.restart())))
        }
        Request::Stop => {
            let mut state = lock(state);
            client.write_all(&encode(&Reply::Begun))?;
            if let Some(status) = state.ended {
                return client.write_all(&encode(&Reply::Ended(status)));
            }
            // Only the first asks: a second would count as a second signal, and cut work short.
            if state.waiting.is_empty() {
                server.stop();
            }
            state.waiting.push(client);
            Ok(())
        }
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("servery-control".into()).spawn(work).map(drop)
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}
