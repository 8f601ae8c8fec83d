//! Putting a server together.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use servery_admission::{AdmissionLayer, StateLayer, Ticket};
use servery_lifespan_core::Event;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use tower::{BoxError, Service, ServiceBuilder};

use crate::accept::{Readiness, accept};
use crate::access_log::AccessLogLayer;
use crate::connection::Shared;
use crate::driver::{Driver, Sockets};
use crate::extras::ExtrasLayer;
use crate::hook::{Half, Runner};
use crate::listen::{Handover, Listen, bind};
use crate::narrator::Narrator;
use crate::{
    BoxFuture, Config, ForeignTasks, Handle, Hook, Outcome, Participant, RequestBody, Siblings,
};

/// A service that a server can host, such as an axum `Router`. Every fitting service has it.
pub trait App:
    Service<Request<RequestBody>, Response = Response<Self::Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + 'static
{
    /// The body of its responses.
    type Body: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static;
}

impl<S, B> App for S
where
    S: Service<Request<RequestBody>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Body = B;
}

/// A server that has not started. `T` is the state that its requests share.
#[must_use]
pub struct Server<T = ()> {
    parts: Parts,
    state: StateLayer<T>,
}

struct Parts {
    config: Config,
    handle: Handle,
    events: mpsc::UnboundedReceiver<Event>,
    participants: Vec<Box<dyn Participant>>,
    foreign_tasks: Option<Arc<dyn ForeignTasks>>,
    binding: BoxFuture<io::Result<Sockets>>,
    announces: bool,
    readiness: Readiness,
    siblings: Option<Siblings>,
}

impl Server {
    /// A server for `127.0.0.1:8000`.
    pub fn new(config: Config) -> Self {
        let (handle, events) = Handle::new(&config);
        let parts = Parts {
            config,
            handle,
            events,
            participants: Vec::new(),
            foreign_tasks: None,
            binding: binding(Listen::tcp("127.0.0.1", 8000)),
            announces: true,
            readiness: Box::new(|_| Poll::Ready(())),
            siblings: None,
        };
        Self { parts, state: StateLayer::none() }
    }
}

impl<T: Send + Sync + 'static> Server<T> {
    /// The way to stop this server, and to ask about it.
    pub fn handle(&self) -> Handle {
        self.parts.handle.clone()
    }

    /// Sets the address. It is bound once startup is complete.
    pub fn listen(mut self, listen: Listen) -> Self {
        (self.parts.binding, self.parts.announces) = (binding(listen), true);
        self
    }

    /// Takes listeners that someone else binds. `sockets` is first polled once startup is complete.
    pub fn listen_with(
        self,
        sockets: impl Future<Output = io::Result<Vec<OwnedFd>>> + Send + 'static,
    ) -> Self {
        self.listen_with_handover(async { Ok((sockets.await?, None)) })
    }

    /// The same, with a queue that the servers on those listeners share. One that retires or quits
    /// passes its idle connections through it, so that it need not close them.
    pub fn listen_with_handover(
        mut self,
        sockets: impl Future<Output = io::Result<(Vec<OwnedFd>, Option<Handover>)>> + Send + 'static,
    ) -> Self {
        self.parts.binding = Box::pin(async {
            let (listeners, handover) = sockets.await?;
            Ok(Sockets { listeners, handover, cleanup: None })
        });
        self.parts.announces = false;
        self
    }

    /// Accepts only while `readiness` is ready, which leaves connections to others on the listener.
    pub fn accept_when(
        mut self,
        readiness: impl FnMut(&mut Context<'_>) -> Poll<()> + Send + 'static,
    ) -> Self {
        self.parts.readiness = Box::new(readiness);
        self
    }

    /// Takes turns with other processes that accept on the same listeners.
    pub fn share_listeners(mut self, siblings: Siblings) -> Self {
        self.parts.siblings = Some(siblings);
        self
    }

    /// Gives every request the extension [`State<U>`](crate::State).
    pub fn state<U>(self, state: Arc<U>) -> Server<U> {
        Server { parts: self.parts, state: StateLayer::shared(state) }
    }

    /// Adds a hook.
    pub fn hook(self, name: &str, hook: impl Hook) -> Self {
        self.participant(Runner::new(name, hook))
    }

    /// Adds a hook that runs at startup only.
    pub fn on_startup<Work>(
        self,
        name: &str,
        work: impl Fn() -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<(), BoxError>> + Send,
    {
        self.hook(name, Half::Startup(work))
    }

    /// Adds a hook that runs at shutdown only.
    pub fn on_shutdown<Work>(
        self,
        name: &str,
        work: impl Fn() -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Work: Future<Output = Result<(), BoxError>> + Send,
    {
        self.hook(name, Half::Shutdown(work))
    }

    /// Adds a step of startup and shutdown that runs in another runtime.
    pub fn participant(mut self, participant: impl Participant) -> Self {
        self.parts.participants.push(Box::new(participant));
        self
    }

    /// Says that requests run as tasks of another runtime. The service then gets each request's
    /// peer and its ticket's id from [`RequestBody::take_for_task`]. For a task that is still
    /// running, it calls [`Gate::ticket`](crate::Gate::ticket) before its own future ends.
    pub fn foreign_tasks(mut self, tasks: impl ForeignTasks) -> Self {
        self.parts.foreign_tasks = Some(Arc::new(tasks));
        self
    }

    /// Starts, serves until told to leave through the [`Handle`], drains and shuts down.
    pub async fn serve(self, app: impl App) -> Outcome {
        let Parts {
            config,
            handle,
            events,
            participants,
            foreign_tasks,
            binding,
            announces,
            readiness,
            siblings,
        } = self.parts;
        let admission = AdmissionLayer::new(handle.gate().clone())
            .retry_after(config.retry_after)
            .share_tickets_with(|request: &mut Request<RequestBody>, ticket: &Ticket| {
                request.body_mut().ticket_id = ticket.id();
            });
        let stack = ServiceBuilder::new()
            .layer(AccessLogLayer::new(&config, &handle))
            .layer(admission)
            .layer(ExtrasLayer::new(&config))
            .layer(self.state)
            .service(app);

        let _renewals =
            config.tls.clone().map(|tls| AbortOnDropHandle::new(tokio::spawn(tls.watch())));
        let scheme = announces.then_some(if config.tls.is_some() { "https" } else { "http" });
        let deadlines = config.deadlines;
        let shared = Arc::new(Shared::new(config, handle.clone(), foreign_tasks.is_some()));
        let driver = Driver {
            narrator: Narrator::new(handle.clone(), deadlines, scheme),
            handle,
            events,
            participants,
            foreign_tasks,
            binding: Some(binding),
            accept: Some(Box::new(move |listeners, closing| {
                tokio::spawn(accept(listeners, stack, shared, readiness, siblings, closing))
            })),
        };
        driver.run(deadlines).await
    }
}

fn binding(listen: Listen) -> BoxFuture<io::Result<Sockets>> {
    Box::pin(async move {
        let bound = bind(&listen)?;
        Ok(Sockets { listeners: bound.sockets, cleanup: Some(bound.cleanup), handover: None })
    })
}
