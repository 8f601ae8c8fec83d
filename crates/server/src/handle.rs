//! Watching and stopping a server from outside it.

use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use servery_admission::Gate;
use servery_lifespan_core::{Event, Leave, Phase};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::Config;
use crate::connection::Registry;
use crate::listen::{Address, Listener};
use crate::metrics::Metrics;

/// A way to stop a server and to ask about it. Clones work from any thread.
#[derive(Clone, Debug)]
pub struct Handle(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    events: mpsc::UnboundedSender<Event>,
    phase: watch::Sender<Phase>,
    gate: Gate,
    connections: Arc<Registry>,
    addresses: Mutex<Vec<Address>>,
    listening: Mutex<Vec<RawFd>>,
    was_told_to_stop: AtomicBool,
    cancellation: CancellationToken,
    cancelled: AtomicU64,
    stalled_since: Mutex<Option<Instant>>,
    stall_limit: Duration,
    metrics: Arc<Metrics>,
}

impl Handle {
    pub(crate) fn new(config: &Config) -> (Self, mpsc::UnboundedReceiver<Event>) {
        let (events, receiver) = mpsc::unbounded_channel();
        let inner = Inner {
            events,
            phase: watch::Sender::new(Phase::Starting),
            gate: config.limits.concurrency.map_or_else(Gate::new, Gate::with_limit),
            connections: Arc::default(),
            addresses: Mutex::default(),
            listening: Mutex::default(),
            was_told_to_stop: AtomicBool::new(false),
            cancellation: CancellationToken::new(),
            cancelled: AtomicU64::new(0),
            stalled_since: Mutex::default(),
            stall_limit: config.stall_limit,
            metrics: Arc::default(),
        };
        (Self(Arc::new(inner)), receiver)
    }

    /// Begins a graceful stop. A second call is a [`hurry`](Self::hurry), like a second Ctrl-C.
    pub fn stop(&self) {
        match self.0.was_told_to_stop.swap(true, Relaxed) {
            false => self.leave(Leave::Stop),
            true => self.hurry(),
        }
    }

    /// Begins to stop, retire or quit. Repeating it changes nothing.
    pub fn leave(&self, leave: Leave) {
        self.tell(Event::Leave(leave));
    }

    /// Stops without waiting for work in flight. It is cancelled, and shutdown still runs.
    pub fn hurry(&self) {
        self.tell(Event::Hurry);
    }

    /// Where the server is in its life.
    pub fn phase(&self) -> Phase {
        *self.0.phase.borrow()
    }

    /// Follows the phase.
    pub fn phases(&self) -> watch::Receiver<Phase> {
        self.0.phase.subscribe()
    }

    /// Resolves when startup is over, to the addresses that are bound: none if it failed.
    pub async fn listening(&self) -> Vec<Address> {
        _ = self.phases().wait_for(|phase| *phase != Phase::Starting).await;
        self.local_addresses()
    }

    /// Resolves when long-lived work, such as an event stream, should wind up.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut phases = self.phases();
        async move { _ = phases.wait_for(|phase| phase.is_leaving()).await }
    }

    /// Spawns work that a stop waits for. At the stop's deadline it is dropped, and gives `None`.
    pub fn background<T: Send + 'static>(
        &self,
        name: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let (ticket, cancellation) = (self.0.gate.track(name), self.0.cancellation.clone());
        tokio::spawn(async move {
            let _ticket = ticket;
            cancellation.run_until_cancelled(work).await
        })
    }

    /// The registry of work in flight.
    pub fn gate(&self) -> &Gate {
        &self.0.gate
    }

    /// How many pieces of work were cancelled at a deadline.
    pub fn cancelled(&self) -> u64 {
        self.0.cancelled.load(Relaxed)
    }

    /// How many connections are open, WebSockets included.
    pub fn open_connections(&self) -> usize {
        self.0.connections.len()
    }

    /// The addresses that were bound. Empty until startup is complete.
    pub fn local_addresses(&self) -> Vec<Address> {
        self.0.addresses.lock().clone()
    }

    /// The open sockets. A forked child must close its copies, or it keeps the port open.
    pub fn descriptors(&self) -> Vec<RawFd> {
        [self.0.listening.lock().clone(), self.0.connections.descriptors()].concat()
    }

    /// For a host that runs the app on an event loop of its own: since when that has been blocked.
    pub fn set_stalled_since(&self, since: Option<Instant>) {
        if let Some(began) = std::mem::replace(&mut *self.0.stalled_since.lock(), since) {
            self.0.metrics.count_stall(began.elapsed());
        }
    }

    /// How long the app's event loop has been blocked.
    pub fn loop_lag(&self) -> Duration {
        self.0.stalled_since.lock().map(|since| since.elapsed()).unwrap_or_default()
    }

    /// Fails, with the reason, once a stall has passed the limit.
    pub fn liveness(&self) -> Result<(), &'static str> {
        if self.loop_lag() > self.0.stall_limit { Err("stalled") } else { Ok(()) }
    }

    /// Fails, with the reason, unless the server is running and live.
    pub fn readiness(&self) -> Result<(), &'static str> {
        match self.phase() {
            Phase::Running => self.liveness(),
            // Its successor serves the same address, so a probe that lands here must not fail.
            Phase::Retiring | Phase::Quitting => self.liveness(),
            phase @ (Phase::Starting | Phase::Delaying | Phase::Stopping | Phase::Stopped) => {
                Err(phase.as_str())
            }
        }
    }

    pub(crate) fn tell(&self, event: Event) {
        // Nobody listens once the server has ended, and then there is nothing left to ask for.
        _ = self.0.events.send(event);
    }

    pub(crate) fn enter(&self, phase: Phase) {
        self.0.phase.send_replace(phase);
    }

    pub(crate) fn connections(&self) -> &Arc<Registry> {
        &self.0.connections
    }

    pub(crate) fn metrics(&self) -> &Arc<Metrics> {
        &self.0.metrics
    }

    pub(crate) fn set_listeners(&self, listeners: &[Listener]) {
        let bound = listeners.iter().filter(|listener| !listener.is_handover);
        self.0.addresses.lock().extend(bound.map(Listener::local_address));
        *self.0.listening.lock() = listeners.iter().map(Listener::as_raw_fd).collect();
    }

    pub(crate) fn cancel_background(&self, cancelled: usize) {
        self.0.cancelled.fetch_add(cancelled as u64, Relaxed);
        self.0.cancellation.cancel();
    }
}
