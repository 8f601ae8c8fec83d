//! A turn on the event loop, and the tasks that it starts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http::request::Parts;
use http::{HeaderMap, Method};
use pyo3::types::PyDict;
use pyo3::{intern, prelude::*};
use servery_server::websocket::{Handshake, is_upgrade};

use super::Host;
use crate::call::Call;
use crate::exchange::Exchange;
use crate::mailbox::Work;
use crate::turns;
use crate::websocket::{self, WebSocketCall};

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
        let (mut has_factory, mut failure) = (None, None);
        for work in batch.drain(..) {
            let result = match work {
                Work::Start(head, exchange) => Self::start(this, head, exchange, &mut has_factory),
                Work::Wake(waiter) => turns::resume(&waiter.into_bound(py)),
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
        // Tasks that did not start eagerly are about to send. A turn queued behind them runs in
        // the same iteration of the loop as they do.
        let has_deferred = has_factory.is_some_and(|has_factory| has_factory || !host.is_eager);
        if has_more || has_deferred || !mailbox.inbox.lock().is_empty() {
            host.turns.request(py)?;
        }
        failure.map_or(Ok(()), Err)
    }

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
