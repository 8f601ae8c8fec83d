//! Talking to systemd. All of it does nothing where systemd did not start this process.

use std::io;
use std::os::fd::RawFd;

use sd_notify::NotifyState;

/// What systemd meant for the main process, and a worker must not see.
pub(crate) const VARIABLES: [&str; 4] =
    ["NOTIFY_SOCKET", "LISTEN_PID", "LISTEN_FDS", "LISTEN_FDNAMES"];

/// The server takes requests, at first or after a roll. `status` shows in `systemctl status`.
pub fn ready(status: &str) {
    // A line break would start a message of its own.
    notify(&[NotifyState::Ready, NotifyState::Status(&status.replace(['\r', '\n'], " "))]);
}

/// A roll has begun.
pub fn reloading() {
    let now = NotifyState::monotonic_usec_now();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
}

/// A stop has begun.
pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// The listening sockets of socket activation.
pub fn activated() -> io::Result<Vec<RawFd>> {
    Ok(sd_notify::listen_fds()?.collect())
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("Cannot reach systemd through NOTIFY_SOCKET: {error}");
    }
}
