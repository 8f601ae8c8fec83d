//! Every decision about workers, with no process, socket or clock.
//!
//! An event changes the facts; `reconcile` then does whatever those facts call for. Time is a
//! [`Duration`] since the fleet was made.

mod backoff;
mod reconcile;
mod vocabulary;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use self::backoff::Backoff;
pub use self::vocabulary::*;

/// The exit status after a failure while running or stopping.
const FAILED: u8 = 1;
/// The exit status of a fleet that could not start.
pub const NEVER_READY: u8 = 3;

/// The workers of one server.
#[derive(Debug)]
pub struct Fleet {
    policy: Policy,
    phase: Phase,
    listener: Listener,
    workers: BTreeMap<WorkerId, Worker>,
    spawned: u64,
    /// Whether someone waits to hear how a roll ends.
    rolling: bool,
    hold: Hold,
    backoff: Backoff,
    /// Under reload, no startup runs before this, in case more saves follow.
    quiet_at: Duration,
    stops: u8,
    status: u8,
    now: Duration,
    actions: VecDeque<Action>,
}

#[derive(Debug)]
struct Worker {
    stage: Stage,
    /// Why it should be replaced.
    due: Option<Motive>,
    /// Whether another worker was there when it was spawned.
    crowded: bool,
    /// Whether it finished its startup, and so owes a shutdown.
    started: bool,
    kill_at: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Listener {
    Closed,
    Binding,
    Open,
}

/// What a reload waits for before it spawns again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    Nothing,
    EveryoneGone,
    NextRoll,
}

impl Fleet {
    /// A fleet whose first actions spawn the first workers.
    pub fn new(mut policy: Policy) -> Self {
        policy.workers = if policy.reload.is_some() { 1 } else { policy.workers.max(1) };
        let mut fleet = Self {
            policy,
            phase: Phase::Starting,
            listener: Listener::Closed,
            workers: BTreeMap::new(),
            spawned: 0,
            rolling: false,
            hold: Hold::Nothing,
            backoff: Backoff::default(),
            quiet_at: Duration::ZERO,
            stops: 0,
            status: 0,
            now: Duration::ZERO,
            actions: VecDeque::new(),
        };
        fleet.reconcile();
        fleet
    }

    /// Takes in an event. One that has been overtaken, like a dismissed worker's `Ready`, is fine.
    pub fn handle_event(&mut self, event: Event, now: Duration) {
        if self.phase == Phase::Stopped {
            return;
        }
        self.now = now;
        let live = self.phase != Phase::Stopping;
        match event {
            Event::Imported(id) => self.advance(id, Stage::Importing, Stage::Imported),
            Event::Ready(id) => self.advance(id, Stage::Starting, Stage::Ready),
            Event::Spent(id) => {
                if let Some(worker) = self.workers.get_mut(&id) {
                    worker.due.get_or_insert(Motive::Spent);
                }
            }
            Event::Exited(id, exit) => self.exited(id, exit),
            Event::Bound if live => self.listener = Listener::Open,
            Event::Bound => self.actions.push_back(Action::Unbind),
            Event::BindFailed if live => self.give_up(),
            Event::Roll if live => self.roll(),
            Event::Grow if self.policy.reload.is_none() => self.policy.workers += 1,
            Event::Shrink => self.policy.workers = (self.policy.workers - 1).max(1),
            Event::Stop => self.stop(),
            Event::BindFailed | Event::Roll | Event::Grow | Event::Timeout => {}
        }
        self.reconcile();
    }

    /// The next thing to do. Call it until it returns `None`.
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to send [`Event::Timeout`].
    pub fn poll_timeout(&self) -> Option<Duration> {
        let kills = self.workers.values().filter_map(|worker| worker.kill_at);
        kills.chain([self.backoff.until(), self.quiet_at]).filter(|at| *at > self.now).min()
    }

    /// Where the whole fleet is.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// How many workers should serve.
    pub fn target(&self) -> usize {
        self.policy.workers
    }

    /// Where a worker is, until it has exited.
    pub fn stage(&self, id: WorkerId) -> Option<Stage> {
        self.workers.get(&id).map(|worker| worker.stage)
    }

    /// How many workers are at `stage`.
    pub fn count(&self, stage: Stage) -> usize {
        self.workers.values().filter(|worker| worker.stage == stage).count()
    }

    fn select(&self, wanted: impl Fn(Stage) -> bool) -> Vec<WorkerId> {
        self.workers.iter().filter(|(_, worker)| wanted(worker.stage)).map(|(id, _)| *id).collect()
    }

    fn advance(&mut self, id: WorkerId, from: Stage, to: Stage) {
        if let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.stage == from) {
            worker.stage = to;
            worker.started |= to == Stage::Ready;
            worker.kill_at = None;
        }
    }

    /// Whether these are the first workers, which start together or not at all.
    fn booting(&self) -> bool {
        self.phase == Phase::Starting && self.policy.reload.is_none()
    }

    fn roll(&mut self) {
        self.rolling = true;
        self.hold = Hold::Nothing;
        self.backoff = Backoff::default();
        for worker in self.workers.values_mut() {
            worker.due = Some(Motive::NewCode);
        }
        if let Some(quiet) = self.policy.reload {
            self.quiet_at = self.now + quiet;
            self.dismiss_all(Dismissal::Quit, |stage| {
                !matches!(stage, Stage::Serving | Stage::Leaving)
            });
        } else if !self.booting() {
            // It may be stuck on the very code that this roll replaces.
            self.dismiss_all(Dismissal::Stop, |stage| stage == Stage::Importing);
        }
    }

    fn exited(&mut self, id: WorkerId, exit: Exit) {
        let Some(worker) = self.workers.remove(&id) else { return };
        let reload = self.policy.reload.is_some();
        let verdict = match worker.stage {
            Stage::Leaving => Verdict::Left,
            Stage::Serving => Verdict::Died(self.backoff.fail(self.now)),
            Stage::Importing if reload && worker.crowded && exit != Exit::BadCode => {
                Verdict::Crowded
            }
            Stage::Importing | Stage::Imported | Stage::Starting | Stage::Ready => {
                Verdict::FailedToStart
            }
        };
        self.actions.push_back(Action::Bury(id, verdict));
        match verdict {
            Verdict::Left => {
                if self.phase == Phase::Stopping && worker.started && exit != Exit::Clean {
                    self.status = self.status.max(FAILED);
                }
            }
            Verdict::Died(_) => self.hold = Hold::Nothing,
            Verdict::Crowded => {
                self.hold = Hold::EveryoneGone;
                self.dismiss_all(Dismissal::Quit, |stage| stage == Stage::Serving);
            }
            Verdict::FailedToStart if self.booting() => self.give_up(),
            // A later roll has overtaken this worker, so its failure says nothing of the new code.
            Verdict::FailedToStart if worker.due == Some(Motive::NewCode) => {}
            Verdict::FailedToStart => self.start_failed(),
        }
    }

    fn start_failed(&mut self) {
        if self.policy.reload.is_some() {
            self.hold = Hold::NextRoll;
        } else {
            self.backoff.fail(self.now);
        }
        if std::mem::take(&mut self.rolling) {
            for worker in self.workers.values_mut() {
                worker.due.take_if(|motive| *motive == Motive::NewCode);
            }
            self.actions.push_back(Action::RollFailed);
        }
        // Nobody can answer, so clients are better refused than left waiting.
        if self.count(Stage::Serving) == 0 && self.listener == Listener::Open {
            self.unbind();
        }
    }

    fn give_up(&mut self) {
        self.status = FAILED;
        self.begin_stop();
    }

    fn stop(&mut self) {
        self.stops = self.stops.saturating_add(1);
        match self.stops {
            1 if self.phase == Phase::Stopping => {}
            1 => self.begin_stop(),
            2 => self.dismiss_all(Dismissal::Hurry, |_| true),
            _ => {
                self.status = self.status.max(FAILED);
                self.actions
                    .extend(self.workers.keys().map(|id| Action::Kill(*id, Offence::Forced)));
            }
        }
    }

    fn begin_stop(&mut self) {
        if self.phase == Phase::Starting {
            self.status = NEVER_READY;
        }
        self.enter(Phase::Stopping);
        if self.listener == Listener::Open {
            self.unbind();
        }
        self.dismiss_all(Dismissal::Stop, |_| true);
    }

    fn unbind(&mut self) {
        self.listener = Listener::Closed;
        self.actions.push_back(Action::Unbind);
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.actions.push_back(Action::Enter(phase));
    }

    fn dismiss_all(&mut self, how: Dismissal, wanted: impl Fn(Stage) -> bool) {
        for id in self.select(wanted) {
            self.dismiss(id, how);
        }
    }

    fn dismiss(&mut self, id: WorkerId, how: Dismissal) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.kill_at = match how {
            Dismissal::Stop => Some(self.now + self.policy.stop_timeout),
            Dismissal::Retire => Some(self.now + self.policy.retire_timeout),
            Dismissal::Quit => Some(self.now + self.policy.quit_timeout),
            Dismissal::Hurry => worker.kill_at,
        };
        let was = std::mem::replace(&mut worker.stage, Stage::Leaving);
        self.actions.push_back(Action::Dismiss(id, how));
        if let (Stage::Serving, Dismissal::Retire | Dismissal::Quit, Some(motive)) =
            (was, how, worker.due)
        {
            self.actions.push_back(Action::Replaced(id, motive));
        }
    }
}
