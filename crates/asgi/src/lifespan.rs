//! Python's hooks and the app's lifespan, as participants in the server's start and stop.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use servery_lifespan_core::{self as core, AppEvent, Mode, Problem, Role, Verdict};
use servery_server::{BoxFuture, Handle, Participant};

use crate::host::Host;
use crate::mailbox::Mailbox;
use crate::message::{Message, refuse};
use crate::scope::LifespanState;
use crate::stacks::{self, LoopThread};

/// A loop that has not answered for this long is the reason that a participant has not.
const BLOCKED: Duration = Duration::from_millis(100);

/// An object with `start(answer)`, `shut_down(answer)` and `abandon()`, called on the loop.
pub struct Remote {
    pub name: String,
    pub role: Role,
    /// `startup` or `shutdown`, where it has nothing to do and so need not wait for the loop.
    pub idle_steps: Vec<String>,
    pub object: Arc<Py<PyAny>>,
    pub mailbox: &'static Mailbox,
    pub thread: LoopThread,
    pub server: Handle,
}

impl Remote {
    fn order(
        &self,
        step: &str,
        method: &'static str,
        to: servery_server::Answer,
        problem: fn(String) -> Problem,
    ) {
        if self.idle_steps.iter().any(|idle| idle == step) {
            return to.give(Verdict::Done);
        }
        let object = self.object.clone();
        self.mailbox
            .post(move |py| object.call_method1(py, method, (Answer { to, problem },)).map(drop));
    }
}

impl Participant for Remote {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn role(&self) -> Role {
        self.role
    }

    fn start(&mut self, answer: servery_server::Answer) {
        self.order("startup", "start", answer, Problem::StartupFailed);
    }

    fn shut_down(&mut self, answer: servery_server::Answer) {
        self.order("shutdown", "shut_down", answer, Problem::ShutdownFailed);
    }

    fn abandon(&mut self) {
        let object = self.object.clone();
        self.mailbox.post(move |py| object.call_method0(py, "abandon").map(drop));
    }

    fn locate(&self) -> BoxFuture<Option<String>> {
        stacks::locate(self.object.clone(), self.thread, self.server.loop_lag() > BLOCKED)
    }
}

/// How a hook says that its startup or shutdown ended.
#[pyclass(frozen, module = "servery._native")]
pub struct Answer {
    to: servery_server::Answer,
    problem: fn(String) -> Problem,
}

impl Answer {
    fn give(&self, verdict: Verdict) {
        // The code that just ran may have installed signal handlers over ours.
        servery_cli::signals::reclaim();
        self.to.give(verdict);
    }
}

#[pymethods]
impl Answer {
    fn done(&self) {
        self.give(Verdict::Done);
    }

    fn cancelled(&self) {
        self.give(Verdict::Absent(None));
    }

    fn erred(&self, text: String) {
        self.give(Verdict::Erred((self.problem)(text)));
    }

    fn fatal(&self, text: String) {
        self.give(Verdict::Fatal((self.problem)(text)));
    }
}

/// Feeds the protocol machine with what the app's lifespan task does.
#[pyclass(frozen, module = "servery._native")]
pub struct Lifespan {
    machine: Mutex<core::Lifespan>,
    answer: Py<Answer>,
    state: Py<PyDict>,
    shared: Arc<LifespanState>,
}

impl Lifespan {
    fn handle(&self, py: Python<'_>, event: AppEvent) -> PyResult<()> {
        let mut machine = self.machine.lock();
        let reaction = machine.handle_event(event);
        if machine.is_serving() {
            self.shared.0.get_or_init(|| self.state.clone_ref(py));
        }
        drop(machine);
        reaction.verdict.into_iter().for_each(|verdict| self.answer.get().give(verdict));
        reaction.refusal.map_or(Ok(()), refuse)
    }
}

#[pymethods]
impl Lifespan {
    #[new]
    fn new(host: &Host, answer: Py<Answer>, state: Py<PyDict>) -> PyResult<Self> {
        let mode = match host.settings.lifespan {
            servery_cli::settings::Lifespan::Auto => Mode::Auto,
            servery_cli::settings::Lifespan::On => Mode::On,
            servery_cli::settings::Lifespan::Off => Mode::Off,
        };
        let Some(machine) = core::Lifespan::new(mode) else { return refuse("lifespan is off") };
        Ok(Self { machine: Mutex::new(machine), answer, state, shared: host.state.clone() })
    }

    #[getter]
    fn is_serving(&self) -> bool {
        self.machine.lock().is_serving()
    }

    fn received(&self, py: Python<'_>) -> PyResult<()> {
        self.handle(py, AppEvent::Received)
    }

    fn sent(&self, message: &Bound<'_, PyAny>) -> PyResult<()> {
        let (py, message) = (message.py(), Message::new(message)?);
        let text = message.get(pyo3::intern!(py, "message"))?.map(|text| text.to_string());
        self.handle(
            py,
            AppEvent::Sent(core::Message::new(message.kind()?, text.unwrap_or_default())),
        )
    }

    fn ended(&self, py: Python<'_>, traceback: Option<String>) -> PyResult<()> {
        self.handle(py, AppEvent::Ended(traceback))
    }

    fn abandon(&self, py: Python<'_>) -> PyResult<()> {
        self.handle(py, AppEvent::Abandon)
    }

    fn shut_down(&self, py: Python<'_>) -> PyResult<()> {
        self.handle(py, AppEvent::ShutDown)
    }
}
