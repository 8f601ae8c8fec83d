//! What holds under any order of events.

mod support;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use servery_lifespan_core::*;
use support::Simulation;

/// A run, with what an outside observer knows of it.
struct Run {
    simulation: Simulation,
    deadlines: Deadlines,
    /// Participants that finished their startup while the server still waited for it.
    started: BTreeSet<usize>,
    died: bool,
    died_before_binding: bool,
    stop_asked_at: Option<Duration>,
    /// The stage before and after each event that changed it.
    edges: BTreeSet<(&'static str, &'static str)>,
}

fn run(seed: u64) -> Run {
    let mut rng = Rng::with_seed(seed);
    let mut seconds = |least| Duration::from_secs(rng.u64(least..4));
    let deadlines = Deadlines {
        lifespan: seconds(1),
        drain_delay: seconds(0),
        shutdown: seconds(0),
        cancel: seconds(0),
        retire: seconds(0),
    };
    let mode = rng.choice([Mode::Auto, Mode::On, Mode::Off]).unwrap();
    let simulation = Simulation::new(mode, rng.usize(..4), deadlines);
    let mut run = Run {
        simulation,
        deadlines,
        started: BTreeSet::new(),
        died: false,
        died_before_binding: false,
        stop_asked_at: None,
        edges: BTreeSet::new(),
    };
    for _ in 0..rng.usize(..40) {
        run.observe(|run| run.step(&mut rng));
    }
    run.observe(|run| run.ask(Event::Leave(Leave::Stop)));
    while run.simulation.lifecycle.poll_timeout().is_some() {
        run.observe(Run::wait_for_timeout);
    }
    run
}

impl Run {
    fn observe(&mut self, step: impl FnOnce(&mut Self)) {
        let before = name(self.simulation.lifecycle.stage());
        step(self);
        let after = name(self.simulation.lifecycle.stage());
        self.edges.extend((before != after).then_some((before, after)));
    }

    fn wait_for_timeout(&mut self) {
        if let Some(timeout) = self.simulation.lifecycle.poll_timeout() {
            self.simulation.now = timeout;
            self.simulation.tell(Event::Timeout);
        }
    }

    fn ask(&mut self, event: Event) {
        if matches!(event, Event::Leave(Leave::Stop) | Event::Hurry) {
            self.stop_asked_at.get_or_insert(self.simulation.now);
        }
        self.simulation.tell(event);
    }

    /// Half of the steps are the expected one, or few runs would get far.
    fn step(&mut self, rng: &mut Rng) {
        let (stage, app) = (self.simulation.lifecycle.stage(), self.simulation.app);
        let kinds =
            ["startup.complete", "startup.failed", "shutdown.complete", "shutdown.failed", "other"];
        let sent = |kind| AppEvent::Sent(Message::new(&format!("lifespan.{kind}"), String::new()));
        let problem = Problem::StartupFailed(String::new());
        match (rng.u8(..20), stage) {
            (0..10, Stage::Starting(index)) if index == app => self.app_does(sent(kinds[0])),
            (0..10, Stage::ShuttingDown(index)) if index == app => self.app_does(sent(kinds[2])),
            (0..10, Stage::Binding) => self.ask(Event::Bound),
            (
                roll @ 0..12,
                Stage::Starting(index) | Stage::Abandoning(index) | Stage::ShuttingDown(index),
            ) if index < app => {
                let verdict = match roll {
                    10 => Verdict::Erred(problem),
                    11 => Verdict::Fatal(problem),
                    _ => Verdict::Done,
                };
                self.note(stage, index, &verdict);
                self.ask(Event::Answered(index, verdict));
            }
            (12, _) => self.app_does(sent(rng.choice(kinds).unwrap())),
            (13, _) => {
                self.app_does(rng.choice([AppEvent::Received, AppEvent::Ended(None)]).unwrap())
            }
            (14, _) => self
                .ask(Event::Leave(rng.choice([Leave::Stop, Leave::Retire, Leave::Quit]).unwrap())),
            (15, _) => self.ask(
                rng.choice([Event::Hurry, Event::Bound, Event::BindFailed(String::new())]).unwrap(),
            ),
            (16, _) => self.wait_for_timeout(),
            (17, _) => {
                let room =
                    self.simulation.lifecycle.poll_timeout().map(|time| time - self.simulation.now);
                if let Some(room) = room.filter(|room| !room.is_zero()) {
                    self.simulation.advance(room / 2);
                }
            }
            (18, _) => self.ask(Event::Timeout),
            _ => self.ask(Event::Drained),
        }
    }

    fn app_does(&mut self, event: AppEvent) {
        let stage = self.simulation.lifecycle.stage();
        if let Some(verdict) = self.simulation.app_does(event).verdict {
            self.note(stage, self.simulation.app, &verdict);
        }
    }

    fn note(&mut self, stage: Stage, index: usize, verdict: &Verdict) {
        match verdict {
            Verdict::Done | Verdict::Erred(_)
                if [Stage::Starting(index), Stage::Abandoning(index)].contains(&stage) =>
            {
                self.started.insert(index);
            }
            Verdict::Fatal(_)
                if index == self.simulation.app && stage != Stage::ShuttingDown(index) =>
            {
                self.died |= self.started.contains(&index) && !self.shut_down().contains(&index);
                self.died_before_binding |= stage == Stage::Binding;
            }
            _ => {}
        }
    }

    fn shut_down(&self) -> Vec<usize> {
        let index = |(_, action): &(_, Action)| {
            if let Action::ShutDown(index) = action { Some(*index) } else { None }
        };
        self.simulation.actions.iter().filter_map(index).collect()
    }

    fn position(&self, wanted: impl Fn(&Action) -> bool) -> Option<usize> {
        self.simulation.actions.iter().position(|(_, action)| wanted(action))
    }
}

fn name(stage: Stage) -> &'static str {
    match stage {
        Stage::Starting(_) => "Starting",
        Stage::Abandoning(_) => "Abandoning",
        Stage::Binding => "Binding",
        Stage::Serving => "Serving",
        Stage::Delaying => "Delaying",
        Stage::Draining(Leave::Stop) => "Draining",
        Stage::Draining(Leave::Retire | Leave::Quit) => "Retiring",
        Stage::Cancelling => "Cancelling",
        Stage::ShuttingDown(_) => "ShuttingDown",
        Stage::Exited => "Exited",
    }
}

fn runs() -> impl Iterator<Item = (u64, Run)> {
    (0..10_000).map(|seed| (seed, run(seed)))
}

#[test]
fn it_never_reports_ready_after_a_failure_and_its_status_says_so() {
    for (seed, run) in runs() {
        let ready = run.position(|action| *action == Action::Enter(Phase::Running));
        let failed = run.position(|action| matches!(action, Action::Fail(_)));
        let status = match (ready, failed) {
            (None, _) if run.died_before_binding => Status::Failed,
            (None, _) => Status::NeverReady,
            (Some(_), None) => Status::Clean,
            (Some(ready), Some(failed)) => {
                assert!(ready < failed, "seed {seed}");
                Status::Failed
            }
        };
        assert!(
            run.position(|action| matches!(action, Action::Exit(s, _) if *s == status)).is_some(),
            "seed {seed}"
        );
    }
}

#[test]
fn it_shuts_down_exactly_what_started_in_reverse() {
    for (seed, run) in runs() {
        let is_alive = |index: &usize| !(run.died && *index == run.simulation.app);
        let owed: Vec<_> = run.started.iter().copied().filter(is_alive).rev().collect();
        assert_eq!(run.shut_down(), owed, "seed {seed}");
    }
}

#[test]
fn shutdown_never_begins_before_the_work_is_cancelled() {
    for (seed, run) in runs() {
        if let Some(shutdown) = run.position(|action| matches!(action, Action::ShutDown(_))) {
            let cancel = run.position(|action| *action == Action::Cancel);
            assert!(cancel.is_some_and(|cancel| cancel < shutdown), "seed {seed}");
        }
    }
}

#[test]
fn it_ends_once_and_within_its_bound() {
    for (seed, run) in runs() {
        let Some((_, Action::Exit(_, exit_by))) = run.simulation.actions.last() else {
            panic!("seed {seed} did not end")
        };
        assert_eq!(
            run.position(|action| matches!(action, Action::Exit(..))),
            Some(run.simulation.actions.len() - 1)
        );
        let was_ready = run.position(|action| *action == Action::Enter(Phase::Running)).is_some();
        // A startup that is cancelled gets the time for cancelling, in place of a drain.
        let abandoning = if was_ready { Duration::ZERO } else { run.deadlines.cancel };
        let retiring =
            run.position(|action| matches!(action, Action::Drain(Leave::Retire | Leave::Quit)));
        let retiring =
            retiring.map_or(Duration::ZERO, |_| run.deadlines.retire.max(Duration::from_secs(1)));
        let bound = run.deadlines.longest_stop(run.simulation.app) + abandoning;
        let (ended_at, _) = run.simulation.actions.last().unwrap();
        let asked_at = run.stop_asked_at.unwrap();
        assert!(*ended_at + Deadlines::EXIT <= asked_at + bound, "seed {seed}");
        assert!(*exit_by <= asked_at + bound + retiring, "seed {seed}");
    }
}

/// The manual's diagram is every change of stage that these runs make.
#[test]
fn the_diagram_is_current() {
    let edges: BTreeSet<_> = runs().flat_map(|(_, run)| run.edges).collect();
    let lines: String = edges.iter().map(|(from, to)| format!("    {from} --> {to}\n")).collect();
    let diagram = format!(
        "```mermaid\nstateDiagram-v2\n    [*] --> Starting\n{lines}    Exited --> [*]\n```\n"
    );
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/lifecycle.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    assert!(manual.contains(&diagram), "put this in docs/lifecycle.md:\n{diagram}");
}
