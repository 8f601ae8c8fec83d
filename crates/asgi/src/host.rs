//! One running server as Python sees it, and the turn that it takes on the event loop.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, Method};
use parking_lot::Mutex;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, intern, prelude::*};
use servery_cli::{named, standalone, worker};
use servery_lifespan_core::Role;
use servery_server::listen::Address;
use servery_server::websocket::{Handshake, is_upgrade};
use servery_server::{Handle, Leave, Server};

use crate::call::Call;
use crate::engine::Engine;
use crate::exchange::Exchange;
use crate::lifespan::Remote;
use crate::mailbox::Work;
use crate::process::Process;
use crate::scope::{LifespanState, Scopes};
use crate::service::Asgi;
use crate::settings::{Settings, value_error};
use crate::stacks::Tasks;
use crate::standby::{self, Standby};
use crate::supervision::refusal;
use crate::turns::{self, Turns};
use crate::websocket::{self, WebSocketCall};

#[pyclass(frozen, module = "servery._native")]
pub struct Host {
    pub settings: Arc<servery_cli::Settings>,
    pub turns: Turns,
    pub state: Arc<LifespanState>,
    pub server: Handle,
    /// Until `serve`.
    unstarted: Mutex<Option<Server>>,
    standby_thread: Mutex<Option<JoinHandle<()>>>,
    is_forked: AtomicBool,
    /// Makes the coroutine for one call of the app.
    run: Py<PyAny>,
    /// Running tasks by their tickets' ids. The loop itself holds them only weakly.
    #[pyo3(get)]
    tasks: Py<PyDict>,
    task_class: Py<PyAny>,
    task_options: Py<PyDict>,
    scopes: Mutex<Scopes>,
    /// The last batch's allocation, for the inbox to use next.
    spare_batch: Mutex<Vec<Work>>,
}

#[pymethods]
impl Host {
    #[new]
    fn new(
        py: Python<'_>,
        settings: &Settings,
        event_loop: Py<PyAny>,
        run: Py<PyAny>,
        is_check: bool,
    ) -> PyResult<Self> {
        let settings = settings.0.clone();
        let mut config = settings.server_config().map_err(value_error)?;
        if is_check {
            config.deadlines.drain_delay = Duration::ZERO;
        }
        let server = Server::new(config);
        let standby = Arc::new(Standby::new(Engine::new()?, server.handle())?);
        let task_options = PyDict::new(py);
        task_options.set_item(intern!(py, "loop"), &event_loop)?;
        if py.version_info() >= (3, 12) {
            task_options.set_item(intern!(py, "eager_start"), true)?;
        }
        Ok(Self {
            turns: Turns::new(event_loop, standby),
            state: Arc::default(),
            server: server.handle(),
            unstarted: Mutex::new(Some(server)),
            standby_thread: Mutex::default(),
            is_forked: AtomicBool::new(false),
            run,
            tasks: PyDict::new(py).unbind(),
            task_class: py.import("asyncio")?.getattr("Task")?.unbind(),
            task_options: task_options.unbind(),
            scopes: Mutex::new(Scopes::new(py, &settings)?),
            spare_batch: Mutex::default(),
            settings,
        })
    }

    /// Registers with the loop. Each request runs in a copy of the context that this is called in.
    fn attach(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, turns) = (this.py(), &this.get().turns);
        let (event_loop, turn) = (turns.event_loop.bind(py), this.getattr("turn")?);
        event_loop.call_method1("add_reader", (turns.standby.engine.events.as_raw_fd(), &turn))?;
        event_loop.call_method1(
            "add_reader",
            (turns.standby.doorbell(), this.getattr("answer_doorbell")?),
        )?;
        turns.attach(turn, py.import("contextvars")?.call_method0("copy_context")?)
    }

    /// Begins the lifecycle. `observer` gets `entered(phase)` and at last `ended(outcome)`.
    /// `sockets` are listened on instead of binding; with none at all, it stops once it has started.
    fn serve(
        &self,
        py: Python<'_>,
        hooks: Vec<Bound<'_, PyAny>>,
        lifespan: Option<Bound<'_, PyAny>>,
        observer: Py<PyAny>,
        sockets: Option<Vec<RawFd>>,
        process: Option<&Process>,
    ) -> PyResult<()> {
        let Some(server) = self.unstarted.lock().take() else { return Ok(()) };
        let (standby, handle) = (self.turns.standby.clone(), self.server.clone());
        let mailbox = standby.engine.mailbox.clone();
        let thread = self.turns.thread;
        let owner = process.map(|process| process.0.clone());
        let stops_when_ready = sockets.as_ref().is_some_and(Vec::is_empty);
        let (settings, owns_process) = (&*self.settings, owner.is_some());
        let refuse = |problem| refusal(py, problem);
        let link = worker::link().filter(|_| owns_process);
        let server = match (link, sockets) {
            (Some(link), _) => {
                let can_serve = standby::on_loop_thread(mailbox.clone());
                py.detach(|| worker::join(link, server, settings, can_serve))
            }
            (None, Some(sockets)) => {
                server.listen_with(std::future::ready(sockets.into_iter().map(duplicate).collect()))
            }
            (None, None) => standalone::listen(server, settings, owns_process).map_err(refuse)?,
        };
        let mut name = None;
        if link.is_none() && !stops_when_ready {
            name = named::register(settings, handle.clone(), owns_process).map_err(refuse)?;
            standby.engine.handle.spawn(standalone::attend(handle.clone(), settings, owns_process));
        }
        owner.iter().for_each(|owner| {
            owner.serves(handle.clone(), self.settings.deadlines().longest_stop(hooks.len()))
        });

        let tasks = Tasks {
            tasks: Arc::new(self.tasks.clone_ref(py).into_any()),
            thread,
            mailbox: mailbox.clone(),
        };
        let mut server = server.state(self.state.clone()).foreign_tasks(tasks);
        let hooks = hooks.into_iter().map(|hook| (Role::Hook, hook));
        for (role, object) in hooks.chain(lifespan.map(|lifespan| (Role::App, lifespan))) {
            let idle_steps = object.getattr("idle_steps")?.extract()?;
            let (name, object) = (object.getattr("name")?.extract()?, Arc::new(object.unbind()));
            server = server.participant(Remote {
                name,
                role,
                idle_steps,
                object,
                mailbox: mailbox.clone(),
                thread,
                server: handle.clone(),
            });
        }

        let observer = Arc::new(observer);
        let (phase_observer, phase_mailbox) = (observer.clone(), mailbox.clone());
        standby.engine.handle.spawn(async move {
            let mut phases = handle.phases();
            while phases.changed().await.is_ok() {
                let (phase, observer) = (*phases.borrow_and_update(), phase_observer.clone());
                phase_mailbox.post(move |py| {
                    observer.call_method1(py, "entered", (phase.as_str(),)).map(drop)
                });
                if stops_when_ready {
                    handle.leave(Leave::Stop);
                }
            }
        });
        standby.engine.handle.spawn(async move {
            let outcome = server.serve(Asgi(mailbox.clone())).await;
            name.inspect(|name| name.end(outcome.status as u8));
            owner.iter().for_each(|owner| owner.ended(&outcome));
            mailbox.post(move |py| {
                observer.call_method1(py, "ended", (Outcome::from(outcome),)).map(drop)
            });
        });
        let stall_warning = self.settings.stall_warning;
        let standing_by = thread::Builder::new().name("servery-standby".into());
        *self.standby_thread.lock() =
            Some(standing_by.spawn(move || standby.run(thread, stall_warning))?);
        self.turns.request(py)
    }

    /// Three batched phases: read everything, run every app that is ready, write everything.
    fn turn(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, host) = (this.py(), this.get());
        if host.is_forked.load(Relaxed) {
            return Ok(());
        }
        let (standby, mailbox) = (&host.turns.standby, &host.turns.standby.engine.mailbox);
        host.turns.begin();
        let mut has_more = standby.tick().has_more;

        let mut batch = std::mem::take(&mut *host.spare_batch.lock());
        std::mem::swap(&mut batch, &mut mailbox.inbox.lock());
        let (mut has_factory, mut failure, mut has_woken) = (None, None, false);
        for work in batch.drain(..) {
            let result = match work {
                Work::Start(head, exchange) => Self::start(this, head, exchange, &mut has_factory),
                Work::Wake(waiter) => {
                    has_woken = true;
                    turns::resolve(&waiter.into_bound(py))
                }
                Work::Run(work) => work(py),
            };
            // The rest of the batch must not be lost with it.
            failure = failure.or(result.err());
        }
        *host.spare_batch.lock() = batch;

        if !mailbox.outbox.lock().is_empty() {
            has_more = standby.tick().has_more;
        }
        host.turns.end();
        // Tasks that were woken are about to send. A turn queued behind them runs in the same
        // iteration of the loop as they do.
        if has_more || has_woken || !mailbox.inbox.lock().is_empty() {
            host.turns.request(py)?;
        }
        failure.map_or(Ok(()), Err)
    }

    fn answer_doorbell(this: &Bound<'_, Self>) -> PyResult<()> {
        if !this.get().is_forked.load(Relaxed) {
            this.get().turns.standby.answer_doorbell();
        }
        Self::turn(this).and(crate::logs::refresh(this.py()))
    }

    /// Begins a graceful stop. It works from any thread.
    fn stop(&self) {
        self.server.leave(Leave::Stop);
    }

    /// Stops without waiting for the work in flight.
    fn hurry(&self) {
        self.server.hurry();
    }

    #[getter]
    fn phase(&self) -> &'static str {
        self.server.phase().as_str()
    }

    #[getter]
    fn is_leaving(&self) -> bool {
        self.server.phase().is_leaving()
    }

    /// As `socket.getsockname()` gives them.
    #[getter]
    fn addresses(&self, py: Python<'_>) -> PyResult<Vec<Py<PyAny>>> {
        let convert = |address| match address {
            Address::Tcp(address) => (address.ip().to_string(), address.port()).into_py_any(py),
            Address::Unix(path) => path.into_os_string().into_py_any(py),
        };
        self.server.local_addresses().into_iter().map(convert).collect()
    }

    fn longest_stop(&self, hooks: usize) -> f64 {
        self.settings.deadlines().longest_stop(hooks).as_secs_f64()
    }

    /// Registers background work.
    fn track(&self, name: &str) -> Ticket {
        let ticket = self.server.gate().track(name);
        Ticket { id: ticket.id(), ticket: Mutex::new(Some(ticket)) }
    }

    /// Stops the ticks, so that no lock is held across a fork, and returns the open sockets.
    fn before_fork(&self) -> Vec<RawFd> {
        self.turns.standby.pause(true);
        self.server.descriptors()
    }

    fn after_fork(&self, is_child: bool) {
        match is_child {
            // The runtime's epoll set is the parent's too, so the child must never touch it.
            true => self.is_forked.store(true, Relaxed),
            false => self.turns.standby.pause(false),
        }
    }

    /// Leaves the loop, ends the standby thread and closes every socket.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        if self.is_forked.load(Relaxed) {
            return Ok(());
        }
        let standby = &self.turns.standby;
        self.turns.detach();
        standby.dismiss();
        let thread = self.standby_thread.lock().take();
        py.detach(|| {
            thread.map(JoinHandle::join);
            standby.engine.close();
        });
        let _unstarted = std::mem::take(&mut *standby.engine.mailbox.inbox.lock());
        for descriptor in [standby.engine.events.as_raw_fd(), standby.doorbell()] {
            self.turns.event_loop.call_method1(py, "remove_reader", (descriptor,))?;
        }
        Ok(())
    }
}

impl Host {
    #[inline]
    fn start(
        this: &Bound<'_, Self>,
        mut head: Parts,
        exchange: Arc<Exchange>,
        has_factory: &mut Option<bool>,
    ) -> PyResult<()> {
        let (py, host) = (this.py(), this.get());
        let scope = host.scopes.lock().http(py, &head);
        let (ticket, is_head) = (head.extensions.remove(), head.method == Method::HEAD);
        if is_upgrade(&head.headers) && host.settings.websockets() {
            let call =
                Call::new(this.clone().unbind(), exchange, ticket, is_head, HeaderMap::new());
            return host.start_websocket(call, head, scope?, has_factory);
        }
        let mut headers = std::mem::take(&mut head.headers);
        headers.clear();
        drop(head);
        // Made before any error is raised, since dropping it is what answers with 500.
        let call =
            Bound::new(py, Call::new(this.clone().unbind(), exchange, ticket, is_head, headers))?;
        host.launch(&call, call.get(), scope?, has_factory)
    }

    #[cold]
    fn start_websocket(
        &self,
        http: Call,
        mut head: Parts,
        scope: Bound<'_, PyDict>,
        has_factory: &mut Option<bool>,
    ) -> PyResult<()> {
        let py = scope.py();
        match Handshake::from_request(&mut head, &self.settings.websocket()) {
            Ok(handshake) => {
                websocket::adapt_scope(&scope, &head)?;
                let call = Bound::new(py, WebSocketCall::new(http, handshake))?;
                self.launch(&call, &call.get().http, scope, has_factory)
            }
            Err(rejection) => {
                tracing::warn!("Refused a request: {rejection}");
                http.answer(py, rejection.response())
            }
        }
    }

    /// Runs the app with `object`'s `receive` and `send`, and holds its task unless that has ended.
    #[inline]
    fn launch<'py>(
        &self,
        object: &Bound<'py, PyAny>,
        call: &Call,
        scope: Bound<'py, PyDict>,
        has_factory: &mut Option<bool>,
    ) -> PyResult<()> {
        let py = object.py();
        let task = self.spawn(self.run.bind(py).call1((object, scope))?, has_factory)?;
        call.hold().map_or(Ok(()), |id| self.tasks.bind(py).set_item(id, task))
    }

    #[inline]
    fn spawn<'py>(
        &self,
        coroutine: Bound<'py, PyAny>,
        has_factory: &mut Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, event_loop) = (coroutine.py(), self.turns.event_loop.bind(coroutine.py()));
        if has_factory.is_none() {
            *has_factory =
                Some(!event_loop.call_method0(intern!(py, "get_task_factory"))?.is_none());
        }
        match has_factory {
            // Instrumentation such as Sentry's must see every task.
            Some(true) => event_loop.call_method1(intern!(py, "create_task"), (coroutine,)),
            _ => self.task_class.bind(py).call((coroutine,), Some(self.task_options.bind(py))),
        }
    }

    /// Lets go of the task that holds this ticket.
    pub fn release(&self, py: Python<'_>, ticket: &servery_server::Ticket) -> PyResult<()> {
        self.tasks.bind(py).del_item(ticket.id())
    }
}

fn duplicate(descriptor: RawFd) -> io::Result<OwnedFd> {
    if descriptor < 0 {
        return Err(io::Error::other("a socket to listen on is closed"));
    }
    // SAFETY: it is not -1, and the Python socket that owns it is open during this call.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()
}

/// Keeps background work registered until it is released.
#[pyclass(frozen, module = "servery._native")]
pub struct Ticket {
    #[pyo3(get)]
    id: usize,
    ticket: Mutex<Option<servery_server::Ticket>>,
}

#[pymethods]
impl Ticket {
    fn release(&self) {
        self.ticket.lock().take();
    }
}

#[pyclass(frozen, get_all, module = "servery._native")]
pub struct Outcome {
    status: u8,
    faults: Vec<String>,
    /// A participant's name, the step, and its seconds.
    timings: Vec<(String, &'static str, f64)>,
}

impl From<servery_server::Outcome> for Outcome {
    fn from(outcome: servery_server::Outcome) -> Self {
        let timings = outcome
            .timings
            .into_iter()
            .map(|timing| (timing.name, timing.step, timing.took.as_secs_f64()));
        Self { status: outcome.status as u8, faults: outcome.faults, timings: timings.collect() }
    }
}
