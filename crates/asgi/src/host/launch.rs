//! Putting the server together around the app, and setting it going.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::Arc;
use std::thread;

use pyo3::prelude::*;
use servery_cli::{named, standalone, worker};
use servery_lifespan_core::Role;
use servery_server::{Leave, Phase};

use super::Host;
use crate::lifespan::Remote;
use crate::process::Process;
use crate::service::Asgi;
use crate::stacks::Tasks;
use crate::supervision::refusal;
use crate::{memory, standby};

impl Host {
    pub(super) fn launch_server(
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
        let mailbox = standby.engine.mailbox;
        let thread = self.turns.thread;
        let owner = process.map(|process| process.0.clone());
        let stops_when_ready = sockets.as_ref().is_some_and(Vec::is_empty);
        let (settings, owns_process) = (&*self.settings, owner.is_some());
        let refuse = |problem| refusal(py, problem);
        let link = worker::link().filter(|_| owns_process);
        let server = match (link, sockets) {
            (Some(link), _) => {
                let can_serve = standby::on_loop_thread(mailbox);
                py.detach(|| worker::join(link, server, settings, can_serve))
            }
            (None, Some(sockets)) => {
                let copies: Vec<_> = sockets.into_iter().map(duplicate).collect();
                let backlog = settings.backlog as i32;
                // As with asyncio, a socket need only be bound.
                let listen =
                    move |socket| Ok(rustix::net::listen(&socket, backlog).map(|()| socket)?);
                server.listen_with(
                    async move { copies.into_iter().map(|copy| listen(copy?)).collect() },
                )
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

        let tasks = Tasks { tasks: Arc::new(self.tasks.clone_ref(py).into_any()), thread, mailbox };
        let mut server = server.foreign_tasks(tasks);
        let hooks = hooks.into_iter().map(|hook| (Role::Hook, hook));
        for (role, object) in hooks.chain(lifespan.map(|lifespan| (Role::App, lifespan))) {
            let idle_steps = object.getattr("idle_steps")?.extract()?;
            let (name, object) = (object.getattr("name")?.extract()?, Arc::new(object.unbind()));
            server = server.participant(Remote {
                name,
                role,
                idle_steps,
                object,
                mailbox,
                thread,
                server: handle.clone(),
            });
        }

        let observer = Arc::new(observer);
        let phase_observer = observer.clone();
        standby.engine.handle.spawn(async move {
            let mut phases = handle.phases();
            while phases.changed().await.is_ok() {
                let (phase, observer) = (*phases.borrow_and_update(), phase_observer.clone());
                mailbox.post(move |py| {
                    if phase == Phase::Running && owns_process {
                        memory::trim();
                    }
                    observer.call_method1(py, "entered", (phase.as_str(),)).map(drop)
                });
                if stops_when_ready {
                    handle.leave(Leave::Stop);
                }
            }
        });
        standby.engine.handle.spawn(async move {
            let outcome = server.serve(Asgi(mailbox)).await;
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
}

fn duplicate(descriptor: RawFd) -> io::Result<OwnedFd> {
    if descriptor < 0 {
        return Err(io::Error::other("a socket to listen on is closed"));
    }
    // SAFETY: it is not -1, and the Python socket that owns it is open during this call.
    unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()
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
