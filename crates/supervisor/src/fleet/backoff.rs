//! How long to wait before trying another worker.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(10);
/// A failure this long after the last one starts the series again.
const CALM: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub(super) struct Backoff {
    wait: Duration,
    until: Duration,
}

impl Backoff {
    /// Counts a failure, and returns the wait.
    pub fn fail(&mut self, now: Duration) -> Duration {
        if now > self.until + CALM {
            self.wait = Duration::ZERO;
        }
        self.wait = (self.wait * 2).clamp(FIRST, LONGEST);
        self.until = now + self.wait;
        self.wait
    }

    /// When the next worker may be spawned.
    pub fn until(&self) -> Duration {
        self.until
    }
}
