//! Seeded runs of a fleet among workers that crash, dawdle and hang, under random signals.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use servery_supervisor::fleet::{Action, Dismissal, Event, Exit, Fleet, Phase, Policy, WorkerId};

const RUNS: u64 = 3000;
const TROUBLE_ENDS: Duration = Duration::from_secs(200);
/// Long enough for a hung import, the back-off and a whole roll.
const RECOVERY: Duration = Duration::from_secs(600);

/// What is true of the processes, kept apart from what the fleet believes.
struct World {
    rng: Rng,
    policy: Policy,
    fleet: Fleet,
    now: Duration,
    agenda: BTreeMap<(Duration, u64), Event>,
    scheduled: u64,
    /// Each living process, with the number of rolls that came before it.
    alive: BTreeMap<WorkerId, u32>,
    started: BTreeSet<WorkerId>,
    serving: BTreeSet<WorkerId>,
    rolls: u32,
    rolls_done: u32,
    bound: bool,
    stopping_since: Option<Duration>,
    status: Option<u8>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let reload = (rng.u8(..3) == 0).then_some(Duration::from_millis(100));
        let policy = Policy { workers: rng.usize(1..5), reload, ..Policy::default() };
        Self {
            rng,
            fleet: Fleet::new(policy.clone()),
            policy,
            now: Duration::ZERO,
            agenda: BTreeMap::new(),
            scheduled: 0,
            alive: BTreeMap::new(),
            started: BTreeSet::new(),
            serving: BTreeSet::new(),
            rolls: 0,
            rolls_done: 0,
            bound: false,
            stopping_since: None,
            status: None,
        }
    }

    fn at(&mut self, time: Duration, event: Event) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), event);
    }

    /// Mostly within moments, sometimes after seconds.
    fn soon(&mut self, event: Event) {
        let most = if self.rng.u8(..5) == 0 { 8000 } else { 200 };
        let delay = Duration::from_millis(self.rng.u64(..most));
        self.at(self.now + delay, event);
    }

    fn trouble(&mut self, one_in: u8) -> bool {
        self.now < TROUBLE_ENDS && self.rng.u8(..one_in) == 0
    }

    fn perform(&mut self, action: Action) {
        assert_eq!(self.status, None, "{action:?} after the exit");
        match action {
            Action::Spawn(id) => {
                assert_eq!(self.stopping_since, None, "spawned during a stop");
                self.alive.insert(id, self.rolls);
                let exit = if self.rng.bool() { Exit::BadCode } else { Exit::Failed };
                if self.trouble(12) {
                    self.soon(Event::Exited(id, exit));
                } else if self.fleet.phase() == Phase::Starting || !self.trouble(20) {
                    self.soon(Event::Imported(id));
                }
            }
            Action::Go(id) => {
                assert!(
                    self.policy.reload.is_none() || self.started.is_empty(),
                    "startups overlap"
                );
                self.started.insert(id);
                let fails = self.trouble(12);
                self.soon(if fails { Event::Exited(id, Exit::Failed) } else { Event::Ready(id) });
            }
            Action::Bind => {
                assert!(!self.bound, "bound twice");
                self.bound = !self.trouble(30);
                self.soon(if self.bound { Event::Bound } else { Event::BindFailed });
            }
            Action::Unbind => {
                assert!(self.serving.is_empty() || self.stopping_since.is_some());
                self.bound = false;
            }
            Action::Serve(id) => {
                assert!(self.bound && self.started.contains(&id), "served too early");
                self.serving.insert(id);
                for event in [Event::Spent(id), Event::Exited(id, Exit::Failed)] {
                    if self.trouble(4) {
                        self.soon(event);
                    }
                }
            }
            Action::Dismiss(id, how) => {
                assert!(self.alive.contains_key(&id));
                self.serving.remove(&id);
                if how == Dismissal::Retire {
                    assert!(self.serving.len() >= self.fleet.target(), "a roll lowered the count");
                }
                // One in ten never leaves by itself.
                if self.rng.u8(..10) > 0 {
                    self.soon(Event::Exited(id, Exit::Clean));
                }
            }
            Action::Kill(id, _) => {
                assert!(!self.serving.contains(&id), "killed a worker that serves");
                self.at(self.now, Event::Exited(id, Exit::Failed));
            }
            Action::RollDone => {
                assert!(self.serving.iter().all(|id| self.alive[id] == self.rolls), "old code");
                self.rolls_done = self.rolls;
            }
            Action::Enter(Phase::Stopping) => self.stopping_since = Some(self.now),
            Action::Exit(status) => {
                assert!(self.alive.is_empty(), "orphans");
                assert!(self.now <= self.stopping_since.unwrap() + self.policy.stop_timeout);
                self.status = Some(status);
            }
            Action::Bury(..) | Action::Replaced(..) | Action::RollFailed | Action::Enter(_) => {}
        }
    }

    fn run_until(&mut self, end: Duration) {
        for _ in 0..100_000 {
            while let Some(action) = self.fleet.poll_action() {
                self.perform(action);
            }
            let planned = self.agenda.first_key_value().map(|((time, _), _)| *time);
            let next = planned.into_iter().chain(self.fleet.poll_timeout()).min();
            let Some(time) = next.filter(|time| *time <= end && self.status.is_none()) else {
                return;
            };
            self.now = time;
            let event = match planned == Some(time) {
                true => self.agenda.pop_first().unwrap().1,
                false => Event::Timeout,
            };
            if let Event::Exited(id, _) = event {
                self.alive.remove(&id);
                self.started.remove(&id);
                self.serving.remove(&id);
            }
            self.rolls += u32::from(event == Event::Roll);
            self.fleet.handle_event(event, time);
        }
        panic!("the fleet never comes to rest");
    }
}

/// Returns the exit status.
fn simulate(seed: u64) -> u8 {
    let mut world = World::new(seed);
    let mut time = Duration::ZERO;
    for _ in 0..world.rng.u8(..30) {
        let most = if world.rng.bool() { 300 } else { 6000 };
        time += Duration::from_millis(world.rng.u64(..most));
        let signal = match world.rng.u8(..40) {
            0 => Event::Stop,
            1..8 => Event::Grow,
            8..16 => Event::Shrink,
            _ => Event::Roll,
        };
        world.at(time, signal);
    }
    // Once the trouble is over, one more roll must bring a whole fleet of the newest code.
    let calm = TROUBLE_ENDS + Duration::from_secs(20);
    world.at(calm, Event::Roll);
    world.run_until(calm + RECOVERY);
    if world.stopping_since.is_none() {
        assert_eq!(world.rolls_done, world.rolls);
        assert_eq!(world.serving.len(), world.fleet.target());
        assert_eq!(world.alive.len(), world.fleet.target());
        for _ in 0..world.rng.u8(1..4) {
            world.soon(Event::Stop);
        }
    }
    world.run_until(Duration::MAX);
    world.status.expect("every run ends")
}

#[test]
fn rolls_never_lower_the_count_and_every_run_ends() {
    let run = |seed| {
        std::panic::catch_unwind(|| simulate(seed)).unwrap_or_else(|_| panic!("with seed {seed}"))
    };
    let statuses: BTreeSet<u8> = (0..RUNS).map(run).collect();
    assert_eq!(statuses, BTreeSet::from([0, 1, 3]));
}
