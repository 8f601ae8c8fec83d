//! What a server counts, and the figures that it gives of itself.

mod overview;
mod prometheus;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use self::overview::{Overview, Worker};
use crate::{Handle, Timing};

/// The upper bounds of the latency histogram, in microseconds.
const LATENCY_BOUNDS: [u64; 15] = [
    500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];
const BUCKETS: usize = LATENCY_BOUNDS.len() + 1;
/// Even an idle loop takes a moment to answer, and those moments must not add up.
const SHORTEST_STALL: Duration = Duration::from_millis(10);
/// How much of the work in flight a report names, and how many characters of each name it keeps.
const OLDEST: usize = 5;
const LONGEST_NAME: usize = 200;

/// The running counts of one server.
#[derive(Debug)]
pub(crate) struct Metrics {
    /// Indexed by status, which `http` keeps below 1000.
    statuses: Box<[AtomicU64]>,
    latencies: [AtomicU64; BUCKETS],
    latency_sum: AtomicU64,
    blocked: AtomicU64,
    steps: Mutex<Vec<Step>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let statuses = (0..1000).map(|_| AtomicU64::new(0)).collect();
        let (latencies, latency_sum, blocked, steps) = Default::default();
        Self { statuses, latencies, latency_sum, blocked, steps }
    }
}

impl Metrics {
    #[inline]
    pub(crate) fn count_response(&self, status: u16, elapsed: Duration) {
        let micros = elapsed.as_micros() as u64;
        let bucket = LATENCY_BOUNDS.iter().take_while(|&&bound| micros > bound).count();
        self.statuses[usize::from(status)].fetch_add(1, Relaxed);
        self.latencies[bucket].fetch_add(1, Relaxed);
        self.latency_sum.fetch_add(micros, Relaxed);
    }

    pub(crate) fn count_stall(&self, length: Duration) {
        if length >= SHORTEST_STALL {
            self.blocked.fetch_add(length.as_micros() as u64, Relaxed);
        }
    }

    pub(crate) fn note_step(&self, Timing { name, step, took }: &Timing) {
        let step = Step { name: name.clone(), step: (*step).into(), seconds: took.as_secs_f64() };
        self.steps.lock().push(step);
    }
}

/// One server at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// [`Phase::as_str`](crate::Phase::as_str).
    pub phase: String,
    /// Whether [`Handle::liveness`] holds.
    pub live: bool,
    /// Whether [`Handle::readiness`] holds.
    pub ready: bool,
    /// Requests, WebSockets and background tasks.
    pub in_flight: usize,
    /// Open connections, WebSockets included.
    pub connections: usize,
    /// Open WebSockets.
    pub websockets: usize,
    /// How long the app's event loop has been blocked.
    pub loop_lag_seconds: f64,
    /// The oldest few pieces of work in flight.
    pub oldest: Vec<OldWork>,
    /// The hooks and lifespan steps that have run.
    pub steps: Vec<Step>,
    /// Everything that only grows.
    pub totals: Totals,
}

/// A piece of work in flight.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OldWork {
    /// A method and a path without its query, or a background task's name.
    pub work: String,
    /// Since it was admitted.
    pub age_seconds: f64,
}

/// The startup or shutdown of a hook or of the app's lifespan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    /// As in the log.
    pub name: String,
    /// `startup` or `shutdown`.
    pub step: String,
    /// How long it took.
    pub seconds: f64,
}

/// Counts since the start. Those of responses need [`Config::metrics`](crate::Config::metrics).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// Requests let through the gate.
    pub admitted: u64,
    /// Requests refused at the concurrency limit.
    pub refused_full: u64,
    /// Requests refused during a stop.
    pub refused_stopping: u64,
    /// Work cancelled at a deadline.
    pub cancelled: u64,
    /// Responses by status.
    pub responses: BTreeMap<String, u64>,
    /// Responses in each bucket of the latency histogram, not cumulative.
    pub latency_buckets: [u64; BUCKETS],
    /// The sum of their latencies.
    pub latency_us: u64,
    /// The sum of the event loop's stalls that have ended.
    pub loop_blocked_us: u64,
    /// For the owner of the log to fill in.
    pub log_lines_dropped: u64,
}

impl Report {
    /// Takes the figures. It works from any thread, also while the server's own is blocked.
    pub fn of(handle: &Handle) -> Self {
        let (metrics, gate) = (handle.metrics(), handle.gate().totals());
        let read = |counter: &AtomicU64| counter.load(Relaxed);
        let statuses = metrics.statuses.iter().map(read).enumerate().filter(|(_, n)| *n > 0);
        let work = handle.gate().snapshot();
        let oldest = work.iter().take(OLDEST).map(|entry| OldWork {
            work: entry.work.to_string().chars().take(LONGEST_NAME).collect(),
            age_seconds: entry.age.as_secs_f64(),
        });
        Self {
            phase: handle.phase().as_str().into(),
            live: handle.liveness().is_ok(),
            ready: handle.readiness().is_ok(),
            in_flight: work.len(),
            connections: handle.open_connections(),
            websockets: handle.connections().upgraded(),
            loop_lag_seconds: handle.loop_lag().as_secs_f64(),
            oldest: oldest.collect(),
            steps: metrics.steps.lock().clone(),
            totals: Totals {
                admitted: gate.admitted,
                refused_full: gate.refused_full,
                refused_stopping: gate.refused_closed,
                cancelled: handle.cancelled(),
                responses: statuses.map(|(status, count)| (status.to_string(), count)).collect(),
                latency_buckets: metrics.latencies.each_ref().map(read),
                latency_us: read(&metrics.latency_sum),
                loop_blocked_us: read(&metrics.blocked),
                log_lines_dropped: 0,
            },
        }
    }
}

impl Totals {
    /// Adds another server's counts.
    pub fn add(&mut self, other: &Self) {
        self.admitted += other.admitted;
        self.refused_full += other.refused_full;
        self.refused_stopping += other.refused_stopping;
        self.cancelled += other.cancelled;
        for (status, count) in &other.responses {
            *self.responses.entry(status.clone()).or_default() += count;
        }
        for (ours, theirs) in self.latency_buckets.iter_mut().zip(other.latency_buckets) {
            *ours += theirs;
        }
        self.latency_us += other.latency_us;
        self.loop_blocked_us += other.loop_blocked_us;
        self.log_lines_dropped += other.log_lines_dropped;
    }
}
