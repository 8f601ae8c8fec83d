//! What the fleet is told, and what it answers.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Counts from 1, and is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

/// How a fleet is run.
#[derive(Clone, Debug)]
pub struct Policy {
    /// How many workers serve. At least 1, and just 1 with `reload`.
    pub workers: usize,
    /// Development mode, with the quiet time that ends a burst of saves. The old worker leaves
    /// before the new one runs its startup, and a failed start waits for the next roll.
    pub reload: Option<Duration>,
    /// How long a replacement may take to import. The first workers, and a reload, have no limit.
    pub import_timeout: Duration,
    /// A worker that is still there this long after [`Dismissal::Stop`] is killed.
    pub stop_timeout: Duration,
    /// The same, after [`Dismissal::Retire`].
    pub retire_timeout: Duration,
    /// The same, after [`Dismissal::Quit`].
    pub quit_timeout: Duration,
}

/// Where the whole fleet is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No worker has served yet.
    Starting,
    /// Workers serve, or are being brought back.
    Running,
    /// Every worker has been dismissed.
    Stopping,
    /// Every worker is gone.
    Stopped,
}

/// Where one worker is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Loading its code.
    Importing,
    /// Waiting to be told to go.
    Imported,
    /// Running its startup.
    Starting,
    /// Waiting for the listener.
    Ready,
    /// Accepting connections.
    Serving,
    /// Dismissed, and finishing its work.
    Leaving,
}

/// Something that happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A worker has loaded its code.
    Imported(WorkerId),
    /// A worker has finished its startup.
    Ready(WorkerId),
    /// A worker has reached a recycling limit.
    Spent(WorkerId),
    /// A worker's process is gone, or could not be spawned.
    Exited(WorkerId, Exit),
    /// [`Action::Bind`] worked.
    Bound,
    /// [`Action::Bind`] did not.
    BindFailed,
    /// There is new code: replace every worker.
    Roll,
    /// One more worker.
    Grow,
    /// One worker fewer, but never none.
    Shrink,
    /// The first stops gracefully, the second cancels what is in flight, and the third kills.
    Stop,
    /// The time from [`Fleet::poll_timeout`](super::Fleet::poll_timeout) has come.
    Timeout,
}

/// How a worker's process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// With status 0.
    Clean,
    /// Its code is wrong in a way that no other process can be the cause of.
    BadCode,
    /// Any other way.
    Failed,
}

/// Something to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Start a process, which loads its code.
    Spawn(WorkerId),
    /// Let it run its startup.
    Go(WorkerId),
    /// Open the listener, and answer with [`Event::Bound`] or [`Event::BindFailed`].
    Bind,
    /// Close the supervisor's copy of the listener.
    Unbind,
    /// Hand it the listener.
    Serve(WorkerId),
    /// Tell it to leave.
    Dismiss(WorkerId, Dismissal),
    /// End its process.
    Kill(WorkerId, Offence),
    /// Say what its exit means. There is one for each worker.
    Bury(WorkerId, Verdict),
    /// A successor has taken over from this worker.
    Replaced(WorkerId, Motive),
    /// Every worker runs the new code.
    RollDone,
    /// The new code did not start, for the reason of the last [`Verdict::FailedToStart`].
    RollFailed,
    /// The phase has changed.
    Enter(Phase),
    /// The last action: end with this status.
    Exit(u8),
}

/// How a worker is to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dismissal {
    /// The whole server stops.
    Stop,
    /// It stops, and cancels its work now.
    Hurry,
    /// Others take over, and nobody waits for it.
    Retire,
    /// A reload waits for it.
    Quit,
}

/// Why a worker is killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offence {
    /// It outlasted [`Policy::import_timeout`].
    SlowImport,
    /// It was dismissed, and outlasted its time.
    Outstayed,
    /// A third stop.
    Forced,
}

/// What a worker's exit means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It had been dismissed.
    Left,
    /// It was serving, and is replaced after this wait.
    Died(Duration),
    /// It never became ready.
    FailedToStart,
    /// Its import failed beside an older worker, which may hold a lock. One more try follows.
    Crowded,
}

/// Why a worker was replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Motive {
    /// A roll or a reload.
    NewCode,
    /// A recycling limit.
    Spent,
}

impl Phase {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            workers: 1,
            reload: None,
            import_timeout: Duration::from_secs(120),
            stop_timeout: Duration::from_secs(20),
            retire_timeout: Duration::from_secs(75),
            quit_timeout: Duration::from_secs(15),
        }
    }
}

impl fmt::Display for WorkerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
