//! Ends a process that outstays its stop. It needs neither the GIL nor the runtime.

use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use crate::{logs, named};

const LAST_FLUSH: Duration = Duration::from_millis(500);

/// A deadline for the process to be gone. Dropping the sender calls it off.
#[derive(Default)]
pub struct Watchdog(Mutex<Option<Sender<()>>>);

impl Watchdog {
    /// Replaces the deadline. When it passes, what `explain` says is logged and the process exits.
    pub fn arm(&self, deadline: Instant, status: u8, explain: fn() -> Option<String>) {
        let (armed, called_off) = channel();
        _ = thread::Builder::new().name("servery-watchdog".into()).spawn(move || {
            let wait = deadline.saturating_duration_since(Instant::now());
            if called_off.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                let detail = explain();
                tracing::error!(
                    detail,
                    "The process outlasted the time for its stop, and is being ended"
                );
                exit(status);
            }
        });
        self.replace(Some(armed));
    }

    /// Calls the deadline off.
    pub fn disarm(&self) {
        self.replace(None);
    }

    fn replace(&self, armed: Option<Sender<()>>) {
        if let Ok(mut slot) = self.0.lock() {
            *slot = armed;
        }
    }
}

/// Flushes the log and exits, running nothing that the app could block.
pub fn exit(status: u8) -> ! {
    named::tell_end(status);
    logs::flush(LAST_FLUSH);
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
