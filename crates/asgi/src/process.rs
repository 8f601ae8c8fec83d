//! What only the owner of the process may do: take its signals, and end it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;
use servery_cli::watchdog::{self, Watchdog};
use servery_cli::{named, signals, worker};
use servery_server::{Handle, Leave, Outcome, Status};

use crate::{memory, stacks};

/// Lets the server's own deadlines come first. This one is for a server that stopped keeping them.
const BACKSTOP: Duration = Duration::from_secs(2);

#[pyclass(frozen, module = "servery._native")]
pub struct Process(pub Arc<Owner>);

#[derive(Default)]
pub struct Owner {
    /// The server, and the longest that its stop can take. `None` while the app is imported.
    server: Mutex<Option<(Handle, Duration)>>,
    watchdog: Watchdog,
    bound: Mutex<Option<(Instant, Status)>>,
}

impl Owner {
    pub fn serves(&self, server: Handle, longest_stop: Duration) {
        *self.server.lock() = Some((server, longest_stop));
    }

    pub fn ended(&self, outcome: &Outcome) {
        named::tell_end(outcome.status as u8);
        worker::link().inspect(|link| link.farewell());
        let status = if outcome.status == Status::Clean { Status::Failed } else { outcome.status };
        *self.bound.lock() = Some((outcome.exit_by, status));
        self.watchdog.arm(outcome.exit_by, status as u8, stacks::all_threads);
    }

    fn signalled(&self, count: usize, is_counting: bool) {
        let Some((server, longest_stop)) = self.server.lock().clone() else {
            tracing::info!("Stopped by a signal while the app was being imported");
            watchdog::exit(Status::NeverReady as u8);
        };
        match count {
            1 => {
                server.leave(Leave::Stop);
                let deadline = Instant::now() + longest_stop + BACKSTOP;
                self.watchdog.arm(deadline, Status::Failed as u8, stacks::all_threads);
            }
            _ if !is_counting => {}
            2 => {
                tracing::warn!(
                    "Second signal: cancelling the work in flight. A third exits at once"
                );
                server.hurry();
            }
            _ => {
                tracing::error!("Third signal: exiting at once");
                watchdog::exit(Status::Failed as u8);
            }
        }
    }
}

#[pymethods]
impl Process {
    #[new]
    fn new(py: Python<'_>) -> Self {
        memory::keep_heap();
        crate::frames::reuse(py);
        Self(Arc::default())
    }

    /// Handles these signals natively, before Python's handlers, which must be installed already.
    /// Unless `is_counting`, a repeated signal changes nothing.
    fn take_signals(&self, numbers: Vec<i32>, is_counting: bool) -> PyResult<()> {
        let (owner, mut count) = (self.0.clone(), 0);
        Ok(signals::listen(&numbers, move |_| {
            count += 1;
            owner.signalled(count, is_counting);
        })?)
    }

    /// Goes back in front of handlers that were installed since.
    fn reclaim_signals(&self) {
        signals::reclaim();
    }

    /// The signal and the descriptor for `faulthandler.register`.
    fn stack_dumps(&self) -> PyResult<(i32, i32)> {
        Ok((stacks::DUMP_SIGNAL, stacks::dump_descriptor()?))
    }

    /// Hands the process back to a program that goes on after the server.
    fn release(&self) {
        signals::release();
        named::release();
        self.0.watchdog.disarm();
    }

    /// Bounds the exit again, if the program exits straight after the server.
    fn exiting(&self) {
        if let Some((deadline, status)) = *self.0.bound.lock()
            && Instant::now() < deadline
        {
            self.0.watchdog.arm(deadline, status as u8, stacks::all_threads);
        }
    }
}
