//! Moves the fleet from what it is towards what it should be.

use super::{
    Action, Dismissal, Fleet, Hold, Listener, Motive, Offence, Phase, Stage, Worker, WorkerId,
};

impl Fleet {
    pub(super) fn reconcile(&mut self) {
        self.kill_overdue();
        if self.phase != Phase::Stopping {
            self.let_go();
            self.hand_out_listener();
            self.retire_surplus();
            self.finish_roll();
            self.spawn_missing();
        } else if self.workers.is_empty() {
            self.enter(Phase::Stopped);
            self.actions.push_back(Action::Exit(self.status));
        }
    }

    fn kill_overdue(&mut self) {
        for (id, worker) in &mut self.workers {
            if worker.kill_at.take_if(|at| *at <= self.now).is_some() {
                let leaving = worker.stage == Stage::Leaving;
                let offence = if leaving { Offence::Outstayed } else { Offence::SlowImport };
                self.actions.push_back(Action::Kill(*id, offence));
            }
        }
    }

    fn let_go(&mut self) {
        let imported = self.select(|stage| stage == Stage::Imported);
        if imported.is_empty() || (self.booting() && self.count(Stage::Importing) > 0) {
            return;
        }
        if self.policy.reload.is_some() {
            if self.now < self.quiet_at {
                return;
            }
            // Apps in development hold exclusive resources, so two startups never overlap.
            self.dismiss_all(Dismissal::Quit, |stage| stage == Stage::Serving);
            if self.count(Stage::Leaving) > 0 {
                return;
            }
        }
        for id in imported {
            self.advance(id, Stage::Imported, Stage::Starting);
            self.actions.push_back(Action::Go(id));
        }
    }

    fn hand_out_listener(&mut self) {
        let ready = self.select(|stage| stage == Stage::Ready);
        if ready.is_empty() {
            return;
        }
        match self.listener {
            Listener::Closed if self.booting() && ready.len() < self.workers.len() => {}
            Listener::Closed => {
                self.listener = Listener::Binding;
                self.actions.push_back(Action::Bind);
            }
            Listener::Binding => {}
            Listener::Open => {
                for id in ready {
                    self.advance(id, Stage::Ready, Stage::Serving);
                    self.actions.push_back(Action::Serve(id));
                }
                if self.phase == Phase::Starting {
                    self.enter(Phase::Running);
                }
            }
        }
    }

    /// Only a surplus ever retires, which is why a roll cannot lower the number that serve.
    fn retire_surplus(&mut self) {
        let mut serving = self.select(|stage| stage == Stage::Serving);
        serving.sort_by_key(|id| match self.workers[id].due {
            Some(Motive::NewCode) => 0,
            Some(Motive::Spent) => 1,
            None => 2,
        });
        serving.truncate(serving.len().saturating_sub(self.policy.workers));
        for id in serving {
            self.dismiss(id, Dismissal::Retire);
        }
    }

    fn finish_roll(&mut self) {
        if self.rolling
            && self.count(Stage::Serving) == self.policy.workers
            && self.staying().all(|worker| worker.due != Some(Motive::NewCode))
        {
            self.rolling = false;
            self.actions.push_back(Action::RollDone);
        }
    }

    fn spawn_missing(&mut self) {
        if self.hold == Hold::EveryoneGone && self.workers.is_empty() {
            self.hold = Hold::Nothing;
        }
        if self.hold != Hold::Nothing || self.now < self.backoff.until() {
            return;
        }
        // One successor at a time, so that a roll needs the memory of one more worker, not of N.
        let successor = self.staying().any(|w| w.stage == Stage::Serving && w.due.is_some());
        let limited = self.phase == Phase::Running && self.policy.reload.is_none();
        for _ in self.staying().count()..self.policy.workers + usize::from(successor) {
            self.spawned += 1;
            let worker = Worker {
                stage: Stage::Importing,
                due: None,
                crowded: !self.workers.is_empty(),
                started: false,
                kill_at: limited.then(|| self.now + self.policy.import_timeout),
            };
            self.workers.insert(WorkerId(self.spawned), worker);
            self.actions.push_back(Action::Spawn(WorkerId(self.spawned)));
        }
    }

    fn staying(&self) -> impl Iterator<Item = &Worker> {
        self.workers.values().filter(|worker| worker.stage != Stage::Leaving)
    }
}
