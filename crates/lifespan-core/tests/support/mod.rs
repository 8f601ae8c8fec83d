//! Both machines, wired together as a server wires them, on a clock that the test owns.

use std::time::Duration;

use servery_lifespan_core::*;

pub struct Simulation {
    pub lifecycle: Lifecycle,
    pub now: Duration,
    /// Every action so far, with its time.
    pub actions: Vec<(Duration, Action)>,
    /// The app's index, which is also the number of hooks.
    pub app: usize,
    mode: Mode,
    lifespan: Option<Lifespan>,
}

impl Simulation {
    pub fn new(mode: Mode, hooks: usize, deadlines: Deadlines) -> Self {
        let mut roles = vec![Role::Hook; hooks];
        roles.extend(Lifespan::new(mode).map(|_| Role::App));
        let lifecycle = Lifecycle::new(deadlines, roles, Duration::ZERO);
        let mut simulation = Self {
            lifecycle,
            now: Duration::ZERO,
            actions: Vec::new(),
            app: hooks,
            mode,
            lifespan: None,
        };
        simulation.perform();
        simulation
    }

    pub fn tell(&mut self, event: Event) {
        self.lifecycle.handle_event(event, self.now);
        self.perform();
    }

    /// An app that has not been called does nothing.
    pub fn app_does(&mut self, event: AppEvent) -> Reaction {
        let reaction =
            self.lifespan.as_mut().map(|app| app.handle_event(event)).unwrap_or_default();
        if let Some(verdict) = reaction.verdict.clone() {
            self.tell(Event::Answered(self.app, verdict));
        }
        reaction
    }

    pub fn advance(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(timeout) = self.lifecycle.poll_timeout().filter(|timeout| *timeout <= end) {
            self.now = timeout;
            self.tell(Event::Timeout);
        }
        self.now = end;
    }

    fn perform(&mut self) {
        while let Some(action) = self.lifecycle.poll_action() {
            self.actions.push((self.now, action.clone()));
            match action {
                Action::Start(index) if index == self.app => {
                    self.lifespan = Lifespan::new(self.mode)
                }
                Action::Abandon(index) if index == self.app => _ = self.app_does(AppEvent::Abandon),
                Action::ShutDown(index) if index == self.app => {
                    _ = self.app_does(AppEvent::ShutDown)
                }
                _ => {}
            }
        }
    }
}
