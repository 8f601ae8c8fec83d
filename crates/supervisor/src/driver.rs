//! Runs a [`Fleet`] of real processes.

mod perform;
mod process;
mod remote;
mod roster;

use std::collections::{BTreeSet, VecDeque};
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};
use tracing::{debug, info};

use self::process::Process;
pub use self::remote::{Remote, Report, Restarts, Snapshot, WorkerSnapshot};
use self::roster::Roster;
use crate::fleet::{Event, Exit, Fleet, NEVER_READY, Phase, Policy, Stage};
use crate::link::{Note, SharedPage};
use crate::{Problem, systemd};

/// Opens the listeners: once the first workers are ready, and again after none could start.
pub type Bind = Box<dyn FnMut() -> Result<Vec<OwnedFd>, Problem>>;

/// What to supervise.
pub struct Plan {
    /// How the fleet is run.
    pub policy: Policy,
    /// A worker's program and arguments. The number of its link's descriptor is added as the last.
    pub command: Vec<OsString>,
    /// Given to each worker.
    pub job: Value,
    /// Opens the listeners.
    pub bind: Bind,
}

/// The driver. It decides nothing: see [`Fleet`].
pub struct Supervisor<R> {
    plan: Plan,
    fleet: Fleet,
    epoch: Instant,
    roster: Roster<R>,
    /// Under reload, a process that has started its runtime and waits to be the next worker.
    spare: Option<Process>,
    spare_arguments: Vec<String>,
    page: SharedPage,
    listeners: Vec<OwnedFd>,
    changed: BTreeSet<String>,
    roll_replies: Vec<oneshot::Sender<Result<(), Problem>>>,
    last_failure: Option<Problem>,
    /// Answers to actions, which the fleet hears before anything from outside.
    answers: VecDeque<Event>,
    remote: Remote<R>,
    inputs: mpsc::UnboundedReceiver<Input<R>>,
}

enum Input<R> {
    Event(Event),
    Roll(oneshot::Sender<Result<(), Problem>>),
    Changed(Vec<PathBuf>),
    Survey(oneshot::Sender<Snapshot<R>>),
    Note(u32, Note),
    Exited(u32, io::Result<ExitStatus>),
}

impl<R: Report> Supervisor<R> {
    /// Starts nothing yet.
    pub fn new(plan: Plan) -> io::Result<Self> {
        let (sender, inputs) = mpsc::unbounded_channel();
        Ok(Self {
            fleet: Fleet::new(plan.policy.clone()),
            plan,
            epoch: Instant::now(),
            roster: Roster::default(),
            spare: None,
            spare_arguments: Vec::new(),
            page: SharedPage::new()?,
            listeners: Vec::new(),
            changed: BTreeSet::new(),
            roll_replies: Vec::new(),
            last_failure: None,
            answers: VecDeque::new(),
            remote: Remote(sender),
            inputs,
        })
    }

    /// A handle for other threads.
    pub fn remote(&self) -> Remote<R> {
        self.remote.clone()
    }

    /// Runs until every worker is gone, and returns the exit status.
    pub async fn run(mut self) -> u8 {
        loop {
            while let Some(action) = self.fleet.poll_action() {
                if let Some(status) = self.perform(action) {
                    self.dismiss_spare().await;
                    return status;
                }
            }
            self.roster.finish_surveys(&self.fleet);
            let event = match self.answers.pop_front() {
                Some(answer) => answer,
                None => {
                    let input = self.next_input().await;
                    input.and_then(|input| self.take(input)).unwrap_or(Event::Timeout)
                }
            };
            let target = self.fleet.target();
            self.fleet.handle_event(event, self.epoch.elapsed());
            if self.fleet.target() != target {
                info!("The number of workers goes from {target} to {}", self.fleet.target());
            }
        }
    }

    async fn next_input(&mut self) -> Option<Input<R>> {
        let fleet = self.fleet.poll_timeout().map(|at| self.epoch + at);
        match fleet.into_iter().chain(self.roster.survey_deadline()).min() {
            Some(deadline) => timeout_at(deadline, self.inputs.recv()).await.ok()?,
            None => self.inputs.recv().await,
        }
    }

    async fn dismiss_spare(&mut self) {
        let Some(pid) = self.spare.take().map(|spare| spare.pid) else { return };
        while !matches!(self.inputs.recv().await, Some(Input::Exited(gone, _)) if gone == pid) {}
    }

    /// Keeps what the driver needs of an input, and returns what the fleet needs.
    fn take(&mut self, input: Input<R>) -> Option<Event> {
        match input {
            Input::Event(event) => Some(event),
            Input::Roll(_) | Input::Changed(_) if self.fleet.phase() == Phase::Stopping => None,
            Input::Roll(reply) => {
                info!("Replacing the workers");
                if self.fleet.phase() == Phase::Running {
                    systemd::reloading();
                }
                self.roll_replies.push(reply);
                Some(Event::Roll)
            }
            Input::Changed(paths) => {
                let here = std::env::current_dir().unwrap_or_default();
                let first = paths.first().map(|path| path.strip_prefix(&here).unwrap_or(path))?;
                match paths.len() - 1 {
                    0 => info!("Reloading: {} changed", first.display()),
                    more => info!("Reloading: {} and {more} more changed", first.display()),
                }
                self.changed.extend(paths.iter().map(|path| path.to_string_lossy().into_owned()));
                Some(Event::Roll)
            }
            Input::Survey(reply) => {
                self.roster.begin_survey(&self.fleet, reply);
                None
            }
            Input::Note(pid, note) => self.hear(pid, note),
            Input::Exited(pid, status) => {
                self.spare.take_if(|spare| spare.pid == pid);
                let (id, member) = self.roster.by_pid(pid)?;
                // A worker that is sent away before it has served has done nothing wrong.
                let excused = self.fleet.stage(id) == Some(Stage::Leaving)
                    && status
                        .as_ref()
                        .is_ok_and(|status| status.code() == Some(NEVER_READY.into()));
                member.failure = describe(status).filter(|_| !excused);
                let exit = match (&member.failure, member.bad_code) {
                    (_, true) => Exit::BadCode,
                    (Some(_), false) => Exit::Failed,
                    (None, false) => Exit::Clean,
                };
                Some(Event::Exited(id, exit))
            }
        }
    }

    fn hear(&mut self, pid: u32, note: Note) -> Option<Event> {
        let (id, member) = self.roster.by_pid(pid)?;
        match note {
            Note::Imported => return Some(Event::Imported(id)),
            Note::Ready => {
                debug!("Worker {id} (pid {pid}) is ready");
                member.problems.drain(..).for_each(|problem| problem.log());
                return Some(Event::Ready(id));
            }
            Note::Spent(reason) => {
                info!("Worker {id} (pid {pid}) {reason}, and is being replaced");
                return Some(Event::Spent(id));
            }
            Note::Problem(problem) => member.problems.push(problem),
            Note::SpareArguments(arguments) => self.spare_arguments = arguments,
            Note::BadCode => member.bad_code = true,
            Note::Report { survey, memory, report } => member.record(survey, memory, report),
        }
        None
    }
}

/// How a process ended, unless it was with status 0.
fn describe(status: io::Result<ExitStatus>) -> Option<String> {
    let status = match status {
        Ok(status) => status,
        Err(error) => return Some(format!("ended in a way that is not known ({error})")),
    };
    match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (Some(code), _) => Some(format!("exited with status {code}")),
        (None, Some(libc::SIGKILL)) => {
            Some("was killed by SIGKILL, which the kernel also sends when memory runs out".into())
        }
        (None, _) => Some(format!("was killed by {status}").replace("signal:", "signal")),
    }
}
