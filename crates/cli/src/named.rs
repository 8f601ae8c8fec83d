//! Servers by name: registering one, and the commands that reach it.

pub(crate) mod commands;
mod status;
mod table;

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use servery_server::{Handle, Leave, Phase};
use servery_supervisor::Problem;
pub use servery_supervisor::control::Registration;
use servery_supervisor::control::{Controlled, Registry};
use servery_supervisor::driver::{Remote, Snapshot};
use servery_supervisor::fleet::{self, Stage};

use self::status::Identity;
use crate::Settings;
use crate::supervise::Addresses;
use crate::worker::Figures;

/// How long `restart` waits for replaced workers to stop accepting. It takes them a moment.
const HANDOVER: Duration = Duration::from_secs(1);

/// The name of the server that owns this process. It is kept to the end, so that `servery stop`
/// returns when the process is gone.
static OWNED: Mutex<Option<Registration>> = Mutex::new(None);

/// Registers a server that has no supervisor, if it has a name. One that owns its process is
/// ended with [`tell_end`]; any other gets its registration back.
pub fn register(
    settings: &Settings,
    server: Handle,
    owns_process: bool,
) -> Result<Option<Registration>, Problem> {
    let registration = claim(settings, |identity| Single { identity, server, owns_process })?;
    if !owns_process {
        return Ok(registration);
    }
    *OWNED.lock() = registration;
    Ok(None)
}

pub(crate) fn register_fleet(
    settings: &Settings,
    remote: Remote<Figures>,
    addresses: Addresses,
) -> Result<(), Problem> {
    *OWNED.lock() = claim(settings, |identity| Supervised { identity, remote, addresses })?;
    Ok(())
}

/// Frees the process's name, and gives its exit status to `servery stop`.
pub fn tell_end(status: u8) {
    OWNED.lock().iter().for_each(|registration| registration.end(status));
}

/// Lets `servery stop` return, though the process goes on.
pub fn release() {
    *OWNED.lock() = None;
}

fn claim<S: Controlled>(
    settings: &Settings,
    server: impl FnOnce(Identity) -> S,
) -> Result<Option<Registration>, Problem> {
    let Some(name) = &settings.name else { return Ok(None) };
    Registration::new(Registry::of_user()?, name.parse()?, server(Identity::new(settings)))
        .map(Some)
}

/// By a signal, so that the app's own handlers see this stop like any other.
fn terminate_process() {
    _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::TERM);
}

struct Single {
    identity: Identity,
    server: Handle,
    owns_process: bool,
}

impl Controlled for Single {
    fn status(&self) -> Value {
        json!(self.identity.of_server(&self.server))
    }

    fn stop(&self) {
        match self.server.phase() {
            Phase::Starting | Phase::Running if self.owns_process => terminate_process(),
            _ => self.server.leave(Leave::Stop),
        }
    }

    fn restart(&self) -> Result<(), Problem> {
        Err(Problem::new("it runs without a supervisor, so nothing can replace it")
            .help("start it with --workers 1 or more"))
    }
}

struct Supervised {
    identity: Identity,
    remote: Remote<Figures>,
    addresses: Addresses,
}

impl Supervised {
    fn snapshot(&self) -> Option<Snapshot<Figures>> {
        self.remote.snapshot().blocking_recv().ok()
    }

    fn replaced_workers_accept(&self) -> bool {
        self.snapshot().into_iter().flat_map(|fleet| fleet.workers).any(|worker| {
            let running = |figures: Figures| figures.0.phase == Phase::Running.as_str();
            worker.stage == Stage::Leaving && worker.report.is_some_and(running)
        })
    }
}

impl Controlled for Supervised {
    fn status(&self) -> Value {
        let addresses = self.addresses.get().map_or(&[][..], Vec::as_slice);
        json!(self.snapshot().map(|fleet| self.identity.of_fleet(fleet, addresses)))
    }

    fn stop(&self) {
        if self.snapshot().is_some_and(|fleet| fleet.phase != fleet::Phase::Stopping) {
            terminate_process();
        }
    }

    fn restart(&self) -> Result<(), Problem> {
        self.remote.roll().blocking_recv().map_err(|_| Problem::new("it is stopping"))??;
        let deadline = Instant::now() + HANDOVER;
        while self.replaced_workers_accept() && Instant::now() < deadline {
            std::thread::sleep(HANDOVER / 200);
        }
        Ok(())
    }
}
