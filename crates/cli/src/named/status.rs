//! What `servery status --json` prints.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use servery_server::Handle;
use servery_server::listen::Address;
use servery_server::metrics::{OldWork, Report};
use servery_supervisor::driver::{Restarts, Snapshot};
use servery_supervisor::fleet::Stage;
use servery_supervisor::limits::resident_memory;

use crate::Settings;
use crate::worker::Figures;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Status {
    pub name: String,
    pub pid: u32,
    pub app: Option<String>,
    pub phase: String,
    pub uptime_seconds: f64,
    pub addresses: Vec<String>,
    /// Those of workers that are gone included.
    pub requests: u64,
    pub restarts: Restarts,
    pub workers: Vec<Worker>,
}

/// A server without a supervisor is its own only worker.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Worker {
    pub id: u64,
    pub pid: u32,
    pub phase: String,
    pub uptime_seconds: f64,
    pub memory_bytes: Option<u64>,
    pub requests: u64,
    pub in_flight: usize,
    pub connections: usize,
    pub loop_lag_seconds: f64,
    pub oldest: Vec<OldWork>,
}

/// The part of a status that is known from the start.
pub(super) struct Identity {
    name: String,
    app: Option<String>,
    scheme: &'static str,
    started: Instant,
}

impl Identity {
    pub fn new(settings: &Settings) -> Self {
        Self {
            name: settings.name.clone().unwrap_or_default(),
            app: settings.app.clone(),
            scheme: settings.scheme(),
            started: Instant::now(),
        }
    }

    pub fn of_server(&self, server: &Handle) -> Status {
        let (pid, uptime) = (std::process::id(), self.started.elapsed());
        let worker = Worker::new(1, pid, uptime, resident_memory(), Report::of(server));
        self.status(server.phase().as_str(), &server.local_addresses(), vec![worker])
    }

    pub fn of_fleet(&self, fleet: Snapshot<Figures>, addresses: &[Address]) -> Status {
        let workers = fleet.workers.into_iter().map(|worker| {
            let mut report = worker.report.unwrap_or_default().0;
            if matches!(worker.stage, Stage::Importing | Stage::Imported) {
                report.phase = "importing".into();
            }
            Worker::new(worker.id.0, worker.pid, worker.uptime, worker.memory, report)
        });
        let status = self.status(fleet.phase.as_str(), addresses, workers.collect());
        let requests = status.requests + fleet.departed.0.totals.admitted;
        Status { requests, restarts: fleet.restarts, ..status }
    }

    fn status(&self, phase: &str, addresses: &[Address], workers: Vec<Worker>) -> Status {
        let url = |address: &Address| match address {
            Address::Tcp(_) => format!("{}://{address}", self.scheme),
            Address::Unix(_) => address.to_string(),
        };
        Status {
            name: self.name.clone(),
            pid: std::process::id(),
            app: self.app.clone(),
            phase: phase.into(),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            addresses: addresses.iter().map(url).collect(),
            requests: workers.iter().map(|worker| worker.requests).sum(),
            restarts: Restarts::default(),
            workers,
        }
    }
}

impl Worker {
    fn new(id: u64, pid: u32, uptime: Duration, memory_bytes: Option<u64>, report: Report) -> Self {
        Self {
            id,
            pid,
            phase: report.phase,
            uptime_seconds: uptime.as_secs_f64(),
            memory_bytes,
            requests: report.totals.admitted,
            in_flight: report.in_flight,
            connections: report.connections,
            loop_lag_seconds: report.loop_lag_seconds,
            oldest: report.oldest,
        }
    }
}
