//! What a server counts, cheaply enough to do on every request.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The upper bounds of the latency histogram, in microseconds.
const LATENCY_BOUNDS: [u64; 15] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

/// The counters of one server.
#[derive(Debug)]
pub struct Metrics {
    /// Indexed by status, which `http` keeps below 1000.
    statuses: [AtomicU64; 1000],
    latencies: [AtomicU64; LATENCY_BOUNDS.len() + 1],
    latency_sum: AtomicU64,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            statuses: [const { AtomicU64::new(0) }; _],
            latencies: Default::default(),
            latency_sum: AtomicU64::new(0),
        }
    }
}

impl Metrics {
    pub(crate) fn count_response(&self, status: u16, elapsed: Duration) {
        let micros = elapsed.as_micros() as u64;
        let bucket = LATENCY_BOUNDS.iter().take_while(|&&bound| micros > bound).count();
        self.statuses[usize::from(status)].fetch_add(1, Relaxed);
        self.latencies[bucket].fetch_add(1, Relaxed);
        self.latency_sum.fetch_add(micros, Relaxed);
    }
}
