//! A turn on the event loop, and the tasks that it starts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::request::Parts;
use http::{HeaderMap, Method};
use pyo3::types::PyDict;
use pyo3::{intern, prelude::*};
use servery_server::websocket::{Handshake, is_upgrade};

use super::Host;
use crate::call::Call;
use crate::exchange::Exchange;
use crate::mailbox::Work;
use crate::receiving::receive_of;
use crate::vectorcall::instance;
use crate::websocket::{self, WebSocketCall};

/// What the tasks that one turn starts have in common.
#[derive(Default)]
struct Starts {
    has_factory: Option<bool>,
    lazy: Vec<LazyTask>,
}

/// A task that takes its first step after the turn that made it.
pub(super) struct LazyTask {
    task: Py<PyAny>,
    call: Py<PyAny>,
}

impl LazyTask {
    /// A task that is cancelled before its first step never gets to say that it has finished.
    fn finish_if_cancelled(self, py: Python<'_>) -> PyResult<()> {
        let (task, call) = (self.task.into_bound(py), self.call.into_bound(py));
        let has_finished = call.cast_exact::<Call>().is_ok_and(|call| call.get().is_finished());
        match !has_finished && task.call_method0(intern!(py, "cancelled"))?.is_truthy()? {
            true => call.call_method0(intern!(py, "finish")).map(drop),
            false => Ok(()),
        }
    }
}

impl Host {
    /// Three batched phases: read everything, run every app that is ready, write everything.
    pub(super) fn take_turn(this: &Bound<'_, Self>) -> PyResult<()> {
        let (py, host) = (this.py(), this.get());
        if host.is_forked.load(Relaxed) {
            return Ok(());
        }
        let (standby, mailbox) = (&host.turns.standby, &host.turns.standby.engine.mailbox);
        host.turns.begin();
        let mut has_more = standby.tick().has_more;

        let mut batch = std::mem::take(&mut *host.spare_batch.lock());
        std::mem::swap(&mut batch, &mut mailbox.inbox.lock());
        let (mut starts, mut failure) = (Starts::default(), None);
        let lazy = std::mem::take(&mut *host.lazy_tasks.lock());
        for task in lazy {
            failure = failure.or(task.finish_if_cancelled(py).err());
        }
        for work in batch.drain(..) {
            let result = match work {
                Work::Start(head, exchange) => Self::start(this, head, exchange, &mut starts),
                Work::Wake(waiter) => waiter.into_bound(py).get().resume(py),
                Work::Run(work) => work(py),
            };
            // The rest of the batch must not be lost with it.
            failure = failure.or(result.err());
        }
        *host.spare_batch.lock() = batch;

        if has_more || !mailbox.outbox.lock().is_empty() {
            has_more = standby.tick().has_more;
        }
        host.turns.end();
        // Tasks that did not start eagerly are about to send. A turn queued behind them runs in
        // the same iteration of the loop as they do.
        let has_deferred = !starts.lazy.is_empty();
        if has_deferred {
            host.lazy_tasks.lock().append(&mut starts.lazy);
        }
        if has_more || has_deferred || !mailbox.inbox.lock().is_empty() {
            host.turns.request(py)?;
        }
        if let Some(pacer) = host.pacer.get() {
            pacer.get().after_turn(py, host.turns.count())?;
        }
        failure.map_or(Ok(()), Err)
    }

    #[inline]
    fn start(
        this: &Bound<'_, Self>,
        mut head: Parts,
        exchange: Arc<Exchange>,
        starts: &mut Starts,
    ) -> PyResult<()> {
        let (py, host) = (this.py(), this.get());
        let scope = host.scopes.lock().http(py, &head, &exchange.peer);
        let is_head = head.method == Method::HEAD;
        if is_upgrade(&head.headers) && host.settings.websockets() {
            let call = Call::new(this.clone().unbind(), exchange, is_head, HeaderMap::new());
            return host.start_websocket(call, head, scope?, starts);
        }
        let mut headers = std::mem::take(&mut head.headers);
        headers.clear();
        drop(head);
        // Made before any error is raised, since dropping it is what answers with 500.
        let call = instance(py, Call::new(this.clone().unbind(), exchange, is_head, headers))?;
        host.launch(&call, call.get(), scope?, starts)
    }

    #[cold]
    fn start_websocket(
        &self,
        http: Call,
        mut head: Parts,
        scope: Bound<'_, PyDict>,
        starts: &mut Starts,
    ) -> PyResult<()> {
        let py = scope.py();
        match Handshake::from_request(&mut head, &self.settings.websocket()) {
            Ok(handshake) => {
                websocket::adapt_scope(&scope, &head, &http.exchange.peer)?;
                let call = instance(py, WebSocketCall::new(http, handshake))?;
                self.launch(&call, &call.get().http, scope, starts)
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
        starts: &mut Starts,
    ) -> PyResult<()> {
        let py = object.py();
        let task =
            self.spawn(self.run.bind(py).call1((scope, receive_of(object)?, object))?, starts)?;
        if !call.hold() {
            return Ok(());
        }
        if !self.is_eager || starts.has_factory == Some(true) {
            starts
                .lazy
                .push(LazyTask { task: task.clone().unbind(), call: object.clone().unbind() });
        }
        self.tasks.bind(py).set_item(call.exchange.id, task)
    }

    #[inline]
    fn spawn<'py>(
        &self,
        coroutine: Bound<'py, PyAny>,
        starts: &mut Starts,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, event_loop) = (coroutine.py(), self.turns.event_loop.bind(coroutine.py()));
        if starts.has_factory.is_none() {
            starts.has_factory =
                Some(!event_loop.call_method0(intern!(py, "get_task_factory"))?.is_none());
        }
        if starts.has_factory == Some(true) {
            // Instrumentation such as Sentry's must see every task.
            return event_loop.call_method1(intern!(py, "create_task"), (coroutine,));
        }
        let options = self.task_options.bind(py);
        if !self.is_eager {
            // Python 3.11 would make up a name with `sprintf`, which takes 1,400 instructions.
            static NAMED: AtomicU64 = AtomicU64::new(1);
            let mut number = itoa::Buffer::new();
            let name = ["request-", number.format(NAMED.fetch_add(1, Relaxed))].concat();
            options.set_item(intern!(py, "name"), name)?;
        }
        self.task_class.bind(py).call((coroutine,), Some(options))
    }

    /// Lets go of the task whose ticket has this id.
    pub fn release(&self, py: Python<'_>, id: usize) -> PyResult<()> {
        self.tasks.bind(py).del_item(id)
    }
}
