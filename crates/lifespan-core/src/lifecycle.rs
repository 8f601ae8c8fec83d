//! A server's life: who starts and stops in what order, under which deadline, with what status.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Deadlines, Fault, Leave, Phase, Problem, Role, Status, Verdict};

/// Something that happened. Participants are named by their index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A participant finished its startup or its shutdown, or failed between the two.
    Answered(usize, Verdict),
    /// The listeners are bound.
    Bound,
    /// They could not be, for this reason.
    BindFailed(String),
    /// A request to leave. Repeating it changes nothing.
    Leave(Leave),
    /// A request to stop waiting for work in flight.
    Hurry,
    /// No work is left.
    Drained,
    /// The time from [`Lifecycle::poll_timeout`] has come.
    Timeout,
}

/// Something for the driver to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Run a participant's startup.
    Start(usize),
    /// Cancel what a participant is doing.
    Abandon(usize),
    /// Bind the listeners.
    Bind,
    /// Publish the phase.
    Enter(Phase),
    /// Stop accepting, and wait for the work in flight.
    Drain(Leave),
    /// Close every connection, cancel the work that is left, and wait for it.
    Cancel,
    /// Run a participant's shutdown.
    ShutDown(usize),
    /// Log something that does not fail the server.
    Warn(Fault),
    /// Log something that does.
    Fail(Fault),
    /// Nothing follows. The process should be gone by the time given.
    Exit(Status, Duration),
}

/// What the machine is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A participant's startup.
    Starting(usize),
    /// The end of a startup that was cancelled. It may yet complete, and then is owed a shutdown.
    Abandoning(usize),
    /// The listeners.
    Binding,
    /// A request to leave.
    Serving,
    /// The end of the drain delay.
    Delaying,
    /// Work in flight.
    Draining(Leave),
    /// The clean-up of cancelled work.
    Cancelling,
    /// A participant's shutdown.
    ShuttingDown(usize),
    /// Nothing.
    Exited,
}

/// The machine. Times are offsets from any fixed moment.
#[derive(Debug)]
pub struct Lifecycle {
    deadlines: Deadlines,
    roles: Vec<Role>,
    stage: Stage,
    phase: Phase,
    status: Status,
    /// Participants that started and have not been shut down, in the order they started.
    owed: Vec<usize>,
    timeout: Option<Duration>,
    /// The time that the step under way was given.
    limit: Duration,
    /// When the time that the shutdown hooks share runs out.
    hooks_end: Option<Duration>,
    /// When every step before the exit would be over, if each took its whole time.
    steps_end: Option<Duration>,
    /// Held back so that it is the last thing in the log, after the shutdown that it causes.
    bind_error: Option<String>,
    now: Duration,
    actions: VecDeque<Action>,
}

impl Lifecycle {
    /// Begins the startup of participants with these roles, in this order.
    pub fn new(deadlines: Deadlines, roles: Vec<Role>, now: Duration) -> Self {
        let mut lifecycle = Self {
            deadlines,
            roles,
            stage: Stage::Binding,
            phase: Phase::Starting,
            status: Status::NeverReady,
            owed: Vec::new(),
            timeout: Some(now + deadlines.lifespan),
            limit: deadlines.lifespan,
            hooks_end: None,
            steps_end: None,
            bind_error: None,
            now,
            actions: VecDeque::new(),
        };
        lifecycle.start(0);
        lifecycle
    }

    /// What the machine is waiting for.
    pub fn stage(&self) -> Stage {
        self.stage
    }

    /// When to send [`Event::Timeout`].
    pub fn poll_timeout(&self) -> Option<Duration> {
        self.timeout
    }

    /// The next thing to do.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Takes one event. Every transition is here.
    pub fn handle_event(&mut self, event: Event, now: Duration) {
        use Event::{Answered, BindFailed, Bound, Drained, Hurry, Timeout};
        use Stage::{
            Abandoning, Binding, Cancelling, Delaying, Draining, Exited, Serving, ShuttingDown,
            Starting,
        };

        self.now = now;
        let limit = self.limit;
        match (self.stage, event) {
            (Exited, _) => {}
            (_, Timeout) if self.timeout.is_none_or(|timeout| now < timeout) => {}

            (Starting(index), Answered(who, verdict)) if who == index => {
                match self.record_start(index, verdict) {
                    true => self.start(index + 1),
                    false => self.give_up(),
                }
            }
            (Starting(index), Timeout) => {
                self.fail(Some(index), Problem::StartupTimedOut(limit));
                self.abandon(index);
            }
            (Starting(index), Event::Leave(_) | Hurry) => self.abandon(index),
            (Abandoning(index), Answered(who, verdict)) if who == index => {
                self.record_start(index, verdict);
                self.give_up();
            }
            (Abandoning(_), Timeout) | (Binding, Event::Leave(_) | Hurry) => self.give_up(),
            (Binding, BindFailed(reason)) => {
                self.bind_error = Some(reason);
                self.give_up();
            }
            (Binding, Bound) => {
                self.status = Status::Clean;
                self.wait(Serving, None);
                self.enter(Phase::Running);
            }

            (Serving, Event::Leave(leave)) => self.leave(leave),
            (Delaying, Timeout)
            | (Draining(Leave::Retire | Leave::Quit), Event::Leave(Leave::Stop)) => {
                self.drain(Leave::Stop);
            }
            (Serving | Delaying, Hurry) => {
                self.drain(Leave::Stop);
                self.hurry();
            }
            (Draining(_), Hurry) => self.hurry(),
            // Also when all is drained: work may slip in until the connections are closed.
            (Draining(_), Drained | Timeout) => self.cancel(),
            (Cancelling, Drained | Timeout) => self.shut_down_next(),
            (ShuttingDown(index), Answered(who, verdict)) if who == index => {
                if let Verdict::Erred(problem) | Verdict::Fatal(problem) = verdict {
                    self.fail(Some(index), problem);
                }
                self.shut_down_next();
            }
            (ShuttingDown(index), Timeout) => {
                self.fail(Some(index), Problem::ShutdownTimedOut(limit));
                // What hangs here would hang the exit too, so the unused time is not passed on.
                self.steps_end = None;
                self.actions.push_back(Action::Abandon(index));
                self.shut_down_next();
            }

            (_, Answered(who, Verdict::Fatal(problem))) if self.owed.contains(&who) => {
                self.died(who, problem)
            }

            // Late answers, repeated requests, and news of a step that is not under way.
            (_, Answered(..) | Bound | BindFailed(_) | Drained)
            | (Abandoning(_) | Cancelling | ShuttingDown(_), Event::Leave(_) | Hurry)
            | (Delaying | Draining(_), Event::Leave(_))
            | (Binding | Serving, Timeout) => {}
        }
    }

    fn start(&mut self, index: usize) {
        if index < self.roles.len() {
            self.stage = Stage::Starting(index);
            self.actions.push_back(Action::Start(index));
        } else {
            self.wait(Stage::Binding, None);
            self.actions.push_back(Action::Bind);
        }
    }

    /// Returns whether startup may go on.
    fn record_start(&mut self, index: usize, verdict: Verdict) -> bool {
        let (is_owed, warning) = match verdict {
            Verdict::Done => (true, None),
            Verdict::Erred(problem) => (true, Some(problem)),
            Verdict::Absent(problem) => (false, problem),
            Verdict::Fatal(problem) => {
                self.fail(Some(index), problem);
                return false;
            }
        };
        self.owed.extend(is_owed.then_some(index));
        self.actions.extend(
            warning.map(|problem| Action::Warn(Fault { participant: Some(index), problem })),
        );
        true
    }

    fn abandon(&mut self, index: usize) {
        self.wait(Stage::Abandoning(index), Some(self.deadlines.cancel));
        self.enter(Phase::Stopping);
        self.actions.push_back(Action::Abandon(index));
    }

    /// Undoes a startup that will not become ready. What started may have background work.
    fn give_up(&mut self) {
        self.enter(Phase::Stopping);
        self.cancel();
    }

    fn died(&mut self, index: usize, problem: Problem) {
        self.owed.retain(|owed| *owed != index);
        // Its startup was good, so the status must not depend on whether the bind came first.
        if self.stage == Stage::Binding {
            self.status = Status::Failed;
        }
        self.fail(Some(index), problem);
        self.handle_event(Event::Leave(Leave::Stop), self.now);
    }

    fn leave(&mut self, leave: Leave) {
        let delay = self.deadlines.drain_delay;
        if leave == Leave::Stop && !delay.is_zero() {
            self.wait(Stage::Delaying, Some(delay));
            self.enter(Phase::Delaying);
        } else {
            self.drain(leave);
        }
    }

    fn drain(&mut self, leave: Leave) {
        let mut limit = self.deadlines.drain(leave);
        if let (Stage::Draining(_), Some(timeout)) = (self.stage, self.timeout) {
            limit = limit.min(timeout.saturating_sub(self.now));
        }
        self.wait(Stage::Draining(leave), Some(limit));
        self.steps_end = Some(self.now + limit + self.deadlines.after_drain(&self.roles));
        self.actions.push_back(Action::Drain(leave));
        self.enter(leave.phase());
    }

    fn hurry(&mut self) {
        self.steps_end = Some(self.now + self.deadlines.after_drain(&self.roles));
        self.cancel();
    }

    fn cancel(&mut self) {
        self.wait(Stage::Cancelling, Some(self.deadlines.cancel));
        self.actions.push_back(Action::Cancel);
    }

    fn shut_down_next(&mut self) {
        let Some(index) = self.owed.pop() else { return self.exit() };
        let limit = match (self.roles[index], self.hooks_end) {
            (Role::App, _) => self.deadlines.lifespan,
            (Role::Hook, Some(end)) => end.saturating_sub(self.now).max(Deadlines::LAST_CHANCE),
            (Role::Hook, None) => {
                self.hooks_end = Some(self.now + self.deadlines.lifespan);
                self.deadlines.lifespan
            }
        };
        self.wait(Stage::ShuttingDown(index), Some(limit));
        self.actions.push_back(Action::ShutDown(index));
    }

    fn exit(&mut self) {
        if let Some(reason) = self.bind_error.take() {
            self.fail(None, Problem::Bind(reason));
        }
        self.wait(Stage::Exited, None);
        self.enter(Phase::Stopped);
        let steps_end = self.steps_end.unwrap_or_default().max(self.now);
        self.actions.push_back(Action::Exit(self.status, steps_end + Deadlines::EXIT));
    }

    fn fail(&mut self, participant: Option<usize>, problem: Problem) {
        if self.status == Status::Clean {
            self.status = Status::Failed;
        }
        self.actions.push_back(Action::Fail(Fault { participant, problem }));
    }

    fn wait(&mut self, stage: Stage, limit: Option<Duration>) {
        self.stage = stage;
        self.limit = limit.unwrap_or_default();
        self.timeout = limit.map(|limit| self.now + limit);
    }

    fn enter(&mut self, phase: Phase) {
        if std::mem::replace(&mut self.phase, phase) != phase {
            self.actions.push_back(Action::Enter(phase));
        }
    }
}
