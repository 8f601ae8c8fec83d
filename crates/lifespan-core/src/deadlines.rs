//! How long each step may take.

use std::time::Duration;

use crate::{Leave, Role};

/// The bound on each step of a start and a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlines {
    /// All of startup. Again for the app's shutdown, and again for the shutdown hooks together.
    pub lifespan: Duration,
    /// Serving on after a stop request, with readiness failing.
    pub drain_delay: Duration,
    /// Work in flight at a stop.
    pub shutdown: Duration,
    /// The clean-up of work that was cancelled.
    pub cancel: Duration,
    /// Work in flight when a successor has taken over.
    pub retire: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self {
            lifespan: Duration::from_secs(5),
            drain_delay: Duration::ZERO,
            shutdown: Duration::from_secs(5),
            cancel: Duration::from_secs(1),
            retire: Duration::from_secs(60),
        }
    }
}

impl Deadlines {
    /// What the process gets for its exit, beyond the time that the other steps left unused.
    pub const EXIT: Duration = Duration::from_secs(1);
    /// What a shutdown hook still gets after earlier ones used up their shared time.
    pub const LAST_CHANCE: Duration = Duration::from_millis(250);
    const QUIT: Duration = Duration::from_secs(1);

    /// The longest from a stop request to the exit, for an app's lifespan and that many hooks.
    pub fn longest_stop(&self, hooks: usize) -> Duration {
        let roles = [vec![Role::Hook; hooks], vec![Role::App]].concat();
        self.drain_delay + self.shutdown + self.after_drain(&roles) + Self::EXIT
    }

    /// How long work in flight may go on.
    pub fn drain(&self, leave: Leave) -> Duration {
        match leave {
            Leave::Stop => self.shutdown,
            Leave::Retire => self.retire,
            Leave::Quit => Self::QUIT,
        }
    }

    pub(crate) fn after_drain(&self, roles: &[Role]) -> Duration {
        let hooks = roles.iter().filter(|role| **role == Role::Hook).count() as u32;
        let apps = roles.len() as u32 - hooks;
        self.cancel
            + self.lifespan * (apps + hooks.min(1))
            + Self::LAST_CHANCE * hooks.saturating_sub(1)
    }
}
