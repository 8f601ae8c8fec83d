//! One running server as Python sees it.

mod launch;
mod turn;

use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::types::PyDict;
use pyo3::{IntoPyObjectExt, intern, prelude::*};
use servery_server::listen::Address;
use servery_server::{Handle, Leave, Server};

pub use self::launch::Outcome;
use crate::collector::Pacer;
use crate::engine::Engine;
use crate::lock::Lock;
use crate::mailbox::Work;
use crate::process::Process;
use crate::scope::{LifespanState, Scopes};
use crate::settings::{Settings, value_error};
use crate::standby::Standby;
use crate::turns::Turns;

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
    pub tasks: Py<PyDict>,
    pub pacer: OnceLock<Py<Pacer>>,
    task_class: Py<PyAny>,
    task_options: Py<PyDict>,
    is_eager: bool,
    /// Those that the last turn made.
    lazy_tasks: Mutex<Vec<turn::LazyTask>>,
    /// No tick takes it, so it may be held while Python frees objects.
    scopes: Lock<Scopes>,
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
        let standby =
            Arc::new(Standby::new(Engine::new(server.handle().gate().clone())?, server.handle())?);
        let task_options = PyDict::new(py);
        task_options.set_item(intern!(py, "loop"), &event_loop)?;
        let is_eager = py.version_info() >= (3, 12);
        if is_eager {
            task_options.set_item(intern!(py, "eager_start"), true)?;
        }
        let state = Arc::<LifespanState>::default();
        Ok(Self {
            turns: Turns::new(event_loop.into_bound(py), standby)?,
            server: server.handle(),
            unstarted: Mutex::new(Some(server)),
            standby_thread: Mutex::default(),
            is_forked: AtomicBool::new(false),
            run,
            tasks: PyDict::new(py).unbind(),
            pacer: OnceLock::new(),
            task_class: py.import("asyncio")?.getattr("Task")?.unbind(),
            task_options: task_options.unbind(),
            is_eager,
            scopes: Lock::new(Scopes::new(py, &settings, state.clone())?),
            state,
            spare_batch: Mutex::default(),
            lazy_tasks: Mutex::default(),
            settings,
        })
    }

    /// Registers with the loop. Each request runs in a copy of the context that this is called in.
    fn attach(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, turns) = (this.py(), &this.get().turns);
        let (event_loop, turn) = (turns.event_loop.bind(py), this.getattr("turn")?);
        event_loop.call_method1(
            "add_reader",
            (turns.standby.engine.events.as_raw_fd(), this.getattr("events_ready")?),
        )?;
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
        self.launch_server(py, hooks, lifespan, observer, sockets, process)
    }

    fn turn(this: &Bound<'_, Self>) -> PyResult<()> {
        Self::take_turn(this)
    }

    /// A turn that is queued already will see to them. Two would each get half a batch.
    fn events_ready(this: &Bound<'_, Self>) -> PyResult<()> {
        if this.get().turns.is_due() { Ok(()) } else { Self::take_turn(this) }
    }

    fn answer_doorbell(this: &Bound<'_, Self>) -> PyResult<()> {
        if !this.get().is_forked.load(Relaxed) {
            this.get().turns.standby.answer_doorbell();
            // Libraries install handlers from their own tasks too, long after startup.
            servery_cli::signals::reclaim();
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
        thread.iter().for_each(|standing_by| standing_by.thread().unpark());
        py.detach(|| {
            thread.map(JoinHandle::join);
            standby.engine.close();
        });
        let _lazy = std::mem::take(&mut *self.lazy_tasks.lock());
        let _unstarted = std::mem::take(&mut *standby.engine.mailbox.inbox.lock());
        for descriptor in [standby.engine.events.as_raw_fd(), standby.doorbell()] {
            self.turns.event_loop.call_method1(py, "remove_reader", (descriptor,))?;
        }
        Ok(())
    }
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
