//! When a worker has done enough, and should give way to a fresh one.

use std::time::{Duration, Instant};

const CHECK_EVERY: Duration = Duration::from_millis(100);
/// A limit below what the app needs to start would otherwise replace workers without pause.
const MEMORY_GRACE: Duration = Duration::from_secs(1);
const MEBIBYTE: f64 = (1 << 20) as f64;

/// Recycling limits. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Requests taken.
    pub requests: Option<u64>,
    /// Resident bytes.
    pub memory: Option<u64>,
    /// Time spent serving.
    pub age: Option<Duration>,
}

impl Limits {
    /// Blocks until a limit is reached, and says which, or until `requests` gives `None`.
    pub fn wait(&self, requests: impl Fn() -> Option<u64>) -> Option<String> {
        let start = Instant::now();
        loop {
            std::thread::sleep(CHECK_EVERY);
            if let Some(reason) = self.reached(requests()?, start.elapsed()) {
                return Some(reason);
            }
        }
    }

    fn reached(&self, requests: u64, age: Duration) -> Option<String> {
        if let Some(limit) = self.requests.filter(|limit| requests >= *limit) {
            return Some(format!("has reached its limit of {limit} requests"));
        }
        if let Some(limit) = self.age.filter(|limit| age >= *limit) {
            return Some(format!("has reached its age limit of {limit:?}"));
        }
        let limit = self.memory.filter(|_| age >= MEMORY_GRACE)?;
        let used = resident_memory().filter(|used| *used > limit)?;
        let [used, limit] = [used, limit].map(|bytes| bytes as f64 / MEBIBYTE);
        Some(format!("uses {used:.1} MiB, over its memory limit of {limit:.1} MiB"))
    }
}

/// The resident bytes of this process.
pub fn resident_memory() -> Option<u64> {
    memory_stats::memory_stats().map(|stats| stats.physical_mem as u64)
}
