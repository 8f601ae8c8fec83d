//! The figures of everything that serves one address.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Report, Totals};
use crate::{Handle, Phase};

/// One server, or a supervisor's workers, at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Overview {
    /// [`Phase::as_str`].
    pub phase: String,
    /// The servers that are there now.
    pub workers: Vec<Worker>,
    /// The sum over those, and over any that are gone.
    pub totals: Totals,
    /// How many workers were replaced, by cause.
    pub restarts: BTreeMap<&'static str, u64>,
}

/// A server and its process.
#[derive(Clone, Debug, Serialize)]
pub struct Worker {
    /// Its process.
    pub pid: u32,
    /// Its figures.
    #[serde(flatten)]
    pub report: Report,
}

impl Overview {
    /// `departed` is the sum over the workers that are gone.
    pub fn new(phase: &str, workers: Vec<Worker>, departed: Totals) -> Self {
        let mut totals = departed;
        workers.iter().for_each(|worker| totals.add(&worker.report.totals));
        Self { phase: phase.into(), workers, totals, restarts: BTreeMap::new() }
    }

    /// Fails, with the reason, once every worker's stall has passed the limit.
    pub fn liveness(&self) -> Result<(), &str> {
        let stalled = !self.workers.is_empty() && self.reports().all(|report| !report.live);
        if stalled { Err("stalled") } else { Ok(()) }
    }

    /// Fails, with the reason, unless the whole is running and some worker is ready.
    pub fn readiness(&self) -> Result<(), &str> {
        self.liveness()?;
        if self.phase != Phase::Running.as_str() {
            return Err(&self.phase);
        }
        if self.reports().any(|report| report.ready) { Ok(()) } else { Err("no worker is ready") }
    }

    pub(super) fn reports(&self) -> impl Iterator<Item = &Report> {
        self.workers.iter().map(|worker| &worker.report)
    }
}

impl From<Report> for Overview {
    /// For a server that is alone, in this process.
    fn from(report: Report) -> Self {
        let phase = report.phase.clone();
        Self::new(&phase, vec![Worker { pid: std::process::id(), report }], Totals::default())
    }
}

impl From<&Handle> for Overview {
    fn from(handle: &Handle) -> Self {
        Report::of(handle).into()
    }
}
