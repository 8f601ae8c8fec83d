//! Does what the fleet decided, and says so in the log.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tracing::{error, info, warn};

use super::{Process, Report, Supervisor};
use crate::fleet::{Action, Event, Exit, Motive, Offence, Phase, Stage, Verdict, WorkerId};
use crate::link::{Assignment, Order};
use crate::{Problem, systemd};

impl<R: Report> Supervisor<R> {
    /// Returns the exit status, at the last action.
    pub(super) fn perform(&mut self, action: Action) -> Option<u8> {
        self.page.set_workers(self.fleet.count(Stage::Serving));
        match action {
            Action::Spawn(id) => self.spawn(id),
            Action::Go(id) => self.send(id, Order::Go, Vec::new()),
            Action::Bind => self.bind(),
            Action::Unbind => self.listeners.clear(),
            Action::Serve(id) => self.serve(id),
            Action::Dismiss(id, how) => self.send(id, Order::Dismiss(how), Vec::new()),
            Action::Kill(id, offence) => {
                let member = self.roster.members.get_mut(&id)?;
                member.offence = Some(offence);
                member.process.kill();
            }
            Action::Bury(id, verdict) => self.bury(id, verdict),
            Action::Replaced(_, Motive::NewCode) => self.roster.restarts.rolled += 1,
            Action::Replaced(_, Motive::Spent) => self.roster.restarts.recycled += 1,
            Action::RollDone => {
                if self.plan.policy.reload.is_none() {
                    info!("Every worker runs the new code");
                }
                systemd::ready("serving");
                self.end_roll(Ok(()));
            }
            Action::RollFailed => {
                if self.fleet.count(Stage::Serving) > 0 {
                    warn!("The new code did not start; the running workers keep serving");
                }
                let failure = self.last_failure.clone()?;
                if self.fleet.phase() == Phase::Running {
                    systemd::ready(&format!("the new code did not start: {failure}"));
                }
                self.end_roll(Err(failure));
            }
            Action::Enter(Phase::Running) => systemd::ready("serving"),
            Action::Enter(Phase::Stopping) => {
                systemd::stopping();
                self.roll_replies.clear();
            }
            Action::Enter(Phase::Starting | Phase::Stopped) => {}
            Action::Exit(status) => return Some(status),
        }
        None
    }

    fn send(&self, id: WorkerId, order: Order, descriptors: Vec<OwnedFd>) {
        if let Some(member) = self.roster.members.get(&id) {
            member.process.send(order, descriptors);
        }
    }

    fn start_process(&self, more: &[String]) -> io::Result<Process> {
        let command = self.plan.command.iter().cloned().chain(more.iter().map(Into::into));
        Process::spawn(&command.collect::<Vec<_>>(), self.remote.0.clone())
    }

    fn spawn(&mut self, id: WorkerId) {
        match self.spare.take().map_or_else(|| self.start_process(&[]), Ok) {
            Ok(process) => {
                let changed = self.changed.iter().cloned().collect();
                let assignment = Assignment { job: self.plan.job.clone(), changed };
                process.send(Order::Begin(assignment), copies([&self.page]));
                self.roster.enrol(id, process);
            }
            Err(error) => {
                self.fail(vec![Problem::new(format!("Cannot spawn worker {id}: {error}"))]);
                self.answers.push_back(Event::Exited(id, Exit::Failed));
            }
        }
    }

    /// Called when a start has ended, so that the two do not compete for the processor.
    fn prepare_spare(&mut self) {
        if self.plan.policy.reload.is_some() && self.spare.is_none() {
            // Without a spare the next worker is spawned as usual, and a failure is reported then.
            self.spare = self.start_process(&self.spare_arguments).ok();
        }
    }

    fn bind(&mut self) {
        match (self.plan.bind)() {
            Ok(listeners) => {
                self.listeners = listeners;
                self.answers.push_back(Event::Bound);
            }
            Err(problem) => {
                self.fail(vec![problem]);
                self.answers.push_back(Event::BindFailed);
            }
        }
    }

    fn serve(&mut self, id: WorkerId) {
        self.send(id, Order::Serve, copies(&self.listeners));
        if let Some(member) = self.roster.members.get(&id) {
            info!("Worker {id} (pid {}) is serving", member.process.pid);
        }
        self.changed.clear();
        self.last_failure = None;
        self.prepare_spare();
    }

    fn bury(&mut self, id: WorkerId, verdict: Verdict) {
        let Some(mut member) = self.roster.remove(id) else { return };
        let worker = format!("Worker {id} (pid {})", member.process.pid);
        let ending = match member.offence {
            Some(Offence::SlowImport) => {
                let limit = self.plan.policy.import_timeout;
                format!("was still importing after {limit:?} and was killed")
            }
            Some(Offence::Outstayed) => "outlasted every deadline and was killed".into(),
            Some(Offence::Forced) => "was killed by a third stop signal".into(),
            None => member.failure.clone().unwrap_or_else(|| "exited with status 0".into()),
        };
        match verdict {
            // Another worker has already said why the start failed.
            Verdict::Left if self.last_failure.is_some() && !member.problems.is_empty() => {}
            Verdict::Left => {
                member.problems.iter().for_each(Problem::log);
                member.failure.inspect(|_| warn!("{worker} {ending}"));
            }
            Verdict::Died(wait) => {
                self.roster.restarts.crashed += 1;
                error!("{worker} {ending}; a new one starts in {wait:?}");
            }
            Verdict::Crowded => {
                info!("The import failed; trying once more without the old worker and its locks");
            }
            Verdict::FailedToStart => {
                if member.offence == Some(Offence::SlowImport) {
                    let help = "if the import needs longer, raise --timeout-worker-healthcheck";
                    member.problems.push(Problem::new(format!("{worker} {ending}")).help(help));
                } else if member.problems.is_empty() {
                    let message = format!("{worker} {ending} before it was ready");
                    member.problems.push(Problem::new(message));
                }
                self.fail(member.problems);
                if self.plan.policy.reload.is_some() {
                    info!("Waiting for the next edit");
                    self.prepare_spare();
                }
            }
        }
    }

    fn fail(&mut self, problems: Vec<Problem>) {
        problems.iter().for_each(Problem::log);
        self.last_failure = problems.into_iter().reduce(Problem::followed_by);
    }

    fn end_roll(&mut self, result: Result<(), Problem>) {
        for reply in self.roll_replies.drain(..) {
            _ = reply.send(result.clone());
        }
    }
}

/// Empty if there is no room for them. A worker that gets none says so, and ends.
fn copies(descriptors: impl IntoIterator<Item = impl AsFd>) -> Vec<OwnedFd> {
    let copies = descriptors.into_iter().map(|descriptor| descriptor.as_fd().try_clone_to_owned());
    copies.collect::<io::Result<_>>().unwrap_or_default()
}
