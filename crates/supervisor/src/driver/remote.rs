//! Reaching a running supervisor from any thread.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::Input;
use crate::Problem;
use crate::fleet::{Event, Phase, Stage, WorkerId};

/// The figures that a worker gives of itself. The supervisor only carries and adds them.
pub trait Report: DeserializeOwned + Clone + Default + Send + 'static {
    /// Adds the last report of a worker that is gone.
    fn absorb(&mut self, departed: Self);
}

/// The whole fleet at one moment. Each worker's figures are in `workers` or `departed`, not both.
#[derive(Clone, Debug)]
pub struct Snapshot<R> {
    /// Where the fleet is.
    pub phase: Phase,
    /// Oldest first.
    pub workers: Vec<WorkerSnapshot<R>>,
    /// The sum of the workers that are gone.
    pub departed: R,
    /// How often workers were replaced.
    pub restarts: Restarts,
}

/// One worker at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerSnapshot<R> {
    /// Its number in the log.
    pub id: WorkerId,
    /// Its process.
    pub pid: u32,
    /// Where it is.
    pub stage: Stage,
    /// Since it was spawned.
    pub uptime: Duration,
    /// Resident bytes.
    pub memory: Option<u64>,
    /// Its latest report. There is none while it imports.
    pub report: Option<R>,
}

/// Workers replaced, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restarts {
    /// It died unasked.
    pub crashed: u64,
    /// A roll or a reload.
    pub rolled: u64,
    /// A recycling limit.
    pub recycled: u64,
}

/// A handle to a [`Supervisor`](super::Supervisor). Once that has ended, commands do nothing.
#[derive(Clone, Debug)]
pub struct Remote<R>(pub(super) mpsc::UnboundedSender<Input<R>>);

impl<R> Remote<R> {
    /// The first stops gracefully, the second cancels what is in flight, and the third kills.
    pub fn stop(&self) {
        self.send(Input::Event(Event::Stop));
    }

    /// Adds a worker.
    pub fn grow(&self) {
        self.send(Input::Event(Event::Grow));
    }

    /// Retires a worker, unless it is the last.
    pub fn shrink(&self) {
        self.send(Input::Event(Event::Shrink));
    }

    /// Replaces every worker. The answer says how that ended, and is dropped if a stop takes over.
    pub fn roll(&self) -> oneshot::Receiver<Result<(), Problem>> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Roll(reply));
        answer
    }

    /// Replaces every worker because these files changed.
    pub fn reload(&self, changed: Vec<PathBuf>) {
        self.send(Input::Changed(changed));
    }

    /// Asks every worker for its report. One that takes over a second is shown with its last.
    pub fn snapshot(&self) -> oneshot::Receiver<Snapshot<R>> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Survey(reply));
        answer
    }

    fn send(&self, input: Input<R>) {
        _ = self.0.send(input);
    }
}
