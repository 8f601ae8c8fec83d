//! The listeners that a supervisor hands to its workers.

use std::os::fd::{OwnedFd, RawFd};
use std::sync::{Arc, OnceLock};

use servery_server::announce;
use servery_server::listen::{Address, BindError, Handover, Listen, bind};
use servery_supervisor::driver::Bind;
use servery_supervisor::{Problem, systemd};

use crate::Settings;

/// The listeners' addresses, once they have been bound.
pub(crate) type Addresses = Arc<OnceLock<Vec<Address>>>;

/// The sockets that systemd has opened for this process, if any.
pub(crate) fn activated() -> Result<Vec<OwnedFd>, Problem> {
    let descriptors = systemd::activated()
        .map_err(|error| Problem::new(format!("Cannot take the sockets from systemd: {error}")))?;
    descriptors.into_iter().map(inherit).collect()
}

fn inherit(descriptor: RawFd) -> Result<OwnedFd, Problem> {
    let socket = bind(&Listen::Fd(descriptor)).map_err(problem)?.sockets.remove(0);
    // SAFETY: `fcntl` accepts any number. The flag keeps the original from workers and their
    // subprocesses, which would hold the port after us.
    unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    Ok(socket)
}

/// What opens the listeners, and where it puts their addresses.
pub(super) fn binder(settings: &Settings) -> Result<(Bind, Addresses), Problem> {
    let inherited = match settings.fd {
        Some(descriptor) => vec![inherit(descriptor)?],
        None => activated()?,
    };
    let (mut listen, scheme) = (settings.listen(), settings.scheme());
    let announced = Arc::new(OnceLock::new());
    let addresses = Arc::clone(&announced);
    // A socket's file stays until the exit: workers still accept on it during --drain-delay.
    let mut files = Vec::new();
    let inherited = (!inherited.is_empty()).then(|| pack(inherited)).transpose()?;
    let open = move || {
        let sockets = match &inherited {
            None => {
                let bound = bind(&listen).map_err(problem)?;
                files.push(bound.cleanup);
                pack(bound.sockets)?
            }
            Some(inherited) => {
                let copies = inherited.iter().map(OwnedFd::try_clone).collect::<Result<_, _>>();
                copies
                    .map_err(|error| Problem::new(format!("cannot listen on {listen}: {error}")))?
            }
        };
        let found: Vec<_> = sockets[..sockets.len() - 2].iter().flat_map(Address::of).collect();
        // A port that was picked freely must be the same one after a failed reload.
        if let (Listen::Tcp { port, .. }, Some(Address::Tcp(picked))) = (&mut listen, found.first())
        {
            *port = picked.port();
        }
        announce(scheme, &found);
        _ = announced.set(found);
        Ok(sockets)
    };
    Ok((Box::new(open), addresses))
}

/// Adds the two ends of a handover queue, so that it is open for just as long as the listeners.
fn pack(mut listeners: Vec<OwnedFd>) -> Result<Vec<OwnedFd>, Problem> {
    let Handover { sender, receiver } = Handover::new()
        .map_err(|error| Problem::new(format!("cannot open a socket for the workers: {error}")))?;
    listeners.extend([sender, receiver]);
    Ok(listeners)
}

/// Undoes [`pack`].
pub(crate) fn unpack(mut sockets: Vec<OwnedFd>) -> (Vec<OwnedFd>, Option<Handover>) {
    let ends = sockets.pop().zip(sockets.pop());
    (sockets, ends.map(|(receiver, sender)| Handover { sender, receiver }))
}

fn problem(error: BindError) -> Problem {
    Problem::new(error.to_string()).help(error.help())
}
