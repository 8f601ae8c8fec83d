//! The log of a start and a stop. Tools wait for some of these lines, so they keep uvicorn's words.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use servery_admission::InFlight;
use servery_lifespan_core::{Action, Deadlines, Leave, Phase, Problem, Status};
use tracing::{error, info, warn};

use crate::listen::{Address, BindError};
use crate::{Handle, Outcome, Participant, Timing};

pub(crate) struct Narrator {
    handle: Handle,
    deadlines: Deadlines,
    /// `None` where someone else bound the listeners and announces them.
    scheme: Option<&'static str>,
    step: Option<(String, &'static str, Instant)>,
    has_begun_shutdown: bool,
    bind_help: Option<&'static str>,
    faults: Vec<String>,
    timings: Vec<Timing>,
}

impl Narrator {
    pub(crate) fn new(handle: Handle, deadlines: Deadlines, scheme: Option<&'static str>) -> Self {
        info!("Started server process [{}]", std::process::id());
        Self {
            handle,
            deadlines,
            scheme,
            step: None,
            has_begun_shutdown: false,
            bind_help: None,
            faults: Vec::new(),
            timings: Vec::new(),
        }
    }

    pub(crate) fn action(&mut self, action: &Action, participants: &[Box<dyn Participant>]) {
        if let Some((name, step, began)) = self.step.take() {
            let timing = Timing { name, step, took: began.elapsed() };
            self.handle.metrics().note_step(&timing);
            self.timings.push(timing);
        }
        let in_flight = || self.handle.gate().in_flight();
        match *action {
            Action::Start(index) => {
                if index == 0 {
                    info!("Waiting for application startup.");
                }
                self.step = Some((participants[index].name(), "startup", Instant::now()));
            }
            Action::Bind if !participants.is_empty() => info!("Application startup complete."),
            Action::Enter(Phase::Running) => {
                let addresses = self.handle.local_addresses();
                self.scheme.iter().for_each(|scheme| announce(scheme, &addresses));
            }
            Action::Enter(Phase::Delaying) => {
                info!(
                    "Stop requested; serving for another {:?} (--drain-delay)",
                    self.deadlines.drain_delay
                );
            }
            Action::Enter(Phase::Stopping)
                if self.handle.phase() == Phase::Starting && self.faults.is_empty() =>
            {
                info!("Giving up the start");
            }
            Action::Drain(leave) => {
                let verb = if leave == Leave::Stop { "Shutting down" } else { "Retiring" };
                match in_flight() {
                    // A server that never listened, as in a check, has nothing to drain.
                    0 if self.handle.local_addresses().is_empty() => {}
                    0 => info!("{verb}"),
                    count => info!(
                        "{verb}; waiting up to {:?} for work in flight ({count})",
                        self.deadlines.drain(leave)
                    ),
                }
            }
            Action::ShutDown(index) => {
                if !std::mem::replace(&mut self.has_begun_shutdown, true) {
                    self.name_survivors();
                    info!("Waiting for application shutdown.");
                }
                self.step = Some((participants[index].name(), "shutdown", Instant::now()));
            }
            Action::Enter(Phase::Stopped) => {
                if !self.has_begun_shutdown {
                    self.name_survivors();
                } else if self.faults.is_empty() {
                    info!("Application shutdown complete.");
                }
                if self.faults.is_empty() {
                    info!("Finished server process [{}]", std::process::id());
                }
            }
            _ => {}
        }
    }

    pub(crate) fn cancelling(&self, left: &[InFlight], places: &HashMap<usize, String>) {
        for InFlight { id, work, age } in left {
            let place = places.get(id).map(|place| format!(", at {place}")).unwrap_or_default();
            warn!("Cancelling {work} after {:.1}s{place}", age.as_secs_f64());
        }
    }

    fn name_survivors(&self) {
        for InFlight { work, .. } in self.handle.gate().snapshot() {
            warn!(
                "{work} did not end within {:?} of being cancelled (--cancel-timeout)",
                self.deadlines.cancel
            );
        }
    }

    /// The text for the machine, which reports it after the shutdown.
    pub(crate) fn bind_error(&mut self, error: &io::Error) -> String {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref::<BindError>());
        self.bind_help = cause.map(BindError::help);
        error.to_string()
    }

    pub(crate) fn fault(
        &mut self,
        name: Option<String>,
        problem: &Problem,
        place: Option<String>,
        is_failure: bool,
    ) {
        let (headline, help) = match name {
            Some(name) => (format!("{name} {problem}"), problem.help()),
            None => (problem.to_string(), self.bind_help),
        };
        let detail = place.as_deref().or(problem.detail());
        if !is_failure {
            return match problem {
                Problem::Unanswered(_) => warn!(detail, help, "{headline}"),
                _ => error!(detail, help, "{headline}"),
            };
        }
        error!(detail, help, "{headline}");
        self.faults.push(
            detail.map_or_else(|| headline.clone(), |detail| format!("{headline}: {detail}")),
        );
    }

    pub(crate) fn conclude(self, status: Status, exit_by: Instant) -> Outcome {
        Outcome { status, faults: self.faults, timings: self.timings, exit_by }
    }
}

/// Logs where a server can be reached.
pub fn announce(scheme: &str, addresses: &[Address]) {
    for address in addresses {
        match address {
            Address::Tcp(address) => {
                info!("servery running on {scheme}://{address} (Press CTRL+C to quit)")
            }
            Address::Unix(path) => {
                info!("servery running on unix socket {} (Press CTRL+C to quit)", path.display());
            }
        }
    }
}
