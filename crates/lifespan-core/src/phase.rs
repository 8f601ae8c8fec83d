//! The words that an app, an operator and the machines share.

/// Where a server is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Hooks and lifespan startup are running; nothing is bound.
    Starting,
    /// Serving.
    Running,
    /// Told to stop, and still serving while load balancers catch up.
    Delaying,
    /// Replaced by a successor, and finishing its connections.
    Retiring,
    /// Refusing new work, finishing the rest and shutting down.
    Stopping,
    /// Making way for a reload.
    Quitting,
    /// Shutdown is over.
    Stopped,
}

impl Phase {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Delaying => "delaying",
            Self::Retiring => "retiring",
            Self::Stopping => "stopping",
            Self::Quitting => "quitting",
            Self::Stopped => "stopped",
        }
    }

    /// Whether the app has been given notice to wind up its work.
    pub fn is_leaving(self) -> bool {
        !matches!(self, Self::Starting | Self::Running | Self::Delaying)
    }
}

/// Why a server leaves, which decides its deadline and whether it refuses requests meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leave {
    /// Nobody takes over: late requests get 503.
    Stop,
    /// A successor is serving: late requests are served, and there is no hurry.
    Retire,
    /// A reload is waiting: late requests are served, briefly.
    Quit,
}

impl Leave {
    pub(crate) fn phase(self) -> Phase {
        match self {
            Self::Stop => Phase::Stopping,
            Self::Retire => Phase::Retiring,
            Self::Quit => Phase::Quitting,
        }
    }
}

/// What a participant in startup and shutdown is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One of the hooks, which share one time limit at shutdown.
    Hook,
    /// The app's lifespan, which has its own.
    App,
}

/// How a server ended. The number is the process's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    /// A clean stop, also when work had to be cancelled.
    Clean = 0,
    /// Failed after being ready, or in shutdown.
    Failed = 1,
    /// Never became ready.
    NeverReady = 3,
}
