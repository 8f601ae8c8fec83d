//! The registry of work in flight, and the decision to take more.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

use coarsetime::Instant;
use parking_lot::Mutex;
use slab::Slab;

use crate::{InFlight, Work};

/// Admits work and knows what is in flight. Clones share one registry.
#[derive(Clone, Debug, Default)]
pub struct Gate(Arc<Mutex<Registry>>);

#[derive(Debug, Default)]
struct Registry {
    entries: Slab<Entry>,
    limit: Option<usize>,
    closed: bool,
    totals: Totals,
    waiting_for_drain: Vec<Waker>,
}

#[derive(Debug)]
struct Entry {
    work: Work,
    since: Instant,
    tickets: usize,
}

/// Why a gate turned work away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The gate is closed.
    Closed,
    /// The limit is reached.
    Full,
}

/// What a gate has decided so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Requests let in.
    pub admitted: u64,
    /// Requests that met a closed gate.
    pub refused_closed: u64,
    /// Requests that met the limit.
    pub refused_full: u64,
}

impl Gate {
    /// An open gate with no limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// An open gate that refuses requests while `limit` pieces of work are in flight.
    pub fn with_limit(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(Registry { limit: Some(limit), ..Registry::default() })))
    }

    /// Registers the work, unless the gate is closed or full.
    #[inline(always)]
    pub fn try_admit(&self, work: impl Into<Work>) -> Result<Ticket, Refusal> {
        let mut registry = self.0.lock();
        if registry.closed {
            registry.totals.refused_closed += 1;
            return Err(Refusal::Closed);
        }
        if registry.limit.is_some_and(|limit| registry.entries.len() >= limit) {
            registry.totals.refused_full += 1;
            return Err(Refusal::Full);
        }
        registry.totals.admitted += 1;
        Ok(self.register(&mut registry, work.into()))
    }

    /// Registers background work. It is never refused, since what caused it was already admitted.
    pub fn track(&self, name: &str) -> Ticket {
        self.register(&mut self.0.lock(), Work::background(name))
    }

    #[inline(always)]
    fn register(&self, registry: &mut Registry, work: Work) -> Ticket {
        let id = registry.entries.insert(Entry { work, since: Instant::now(), tickets: 1 });
        Ticket { gate: self.clone(), id }
    }

    /// Another ticket for the work with this [`Ticket::id`]. Ask while one is still held, since
    /// the id is used again afterwards.
    pub fn ticket(&self, id: usize) -> Option<Ticket> {
        self.0.lock().entries.get_mut(id)?.tickets += 1;
        Some(Ticket { gate: self.clone(), id })
    }

    /// Refuses every request from now on.
    pub fn close(&self) {
        self.0.lock().closed = true;
    }

    /// How many pieces of work are in flight.
    pub fn in_flight(&self) -> usize {
        self.0.lock().entries.len()
    }

    /// The decisions so far.
    pub fn totals(&self) -> Totals {
        self.0.lock().totals
    }

    /// The work in flight, oldest first.
    pub fn snapshot(&self) -> Vec<InFlight> {
        let now = Instant::now();
        let describe = |(id, entry): (usize, &Entry)| InFlight {
            id,
            work: entry.work.clone(),
            age: now.duration_since(entry.since).into(),
        };
        let mut all: Vec<_> = self.0.lock().entries.iter().map(describe).collect();
        all.sort_by_key(|entry| Reverse(entry.age));
        all
    }

    /// Waits until no work is in flight.
    pub async fn drained(&self) {
        poll_fn(|cx| {
            let mut registry = self.0.lock();
            if registry.entries.is_empty() {
                return Poll::Ready(());
            }
            if !registry.waiting_for_drain.iter().any(|waker| waker.will_wake(cx.waker())) {
                registry.waiting_for_drain.push(cx.waker().clone());
            }
            Poll::Pending
        })
        .await
    }
}

/// Keeps one piece of work registered until it and all its clones are dropped.
#[derive(Debug)]
#[must_use = "the work is registered only while its ticket is held"]
pub struct Ticket {
    gate: Gate,
    id: usize,
}

impl Ticket {
    /// Tells this work from all other work that is in flight at the same time.
    pub fn id(&self) -> usize {
        self.id
    }
}

impl Clone for Ticket {
    #[inline]
    fn clone(&self) -> Self {
        self.gate.0.lock().entries[self.id].tickets += 1;
        Self { gate: self.gate.clone(), id: self.id }
    }
}

impl Drop for Ticket {
    #[inline(always)]
    fn drop(&mut self) {
        let mut registry = self.gate.0.lock();
        let entry = &mut registry.entries[self.id];
        entry.tickets -= 1;
        if entry.tickets > 0 {
            return;
        }
        registry.entries.remove(self.id);
        if registry.entries.is_empty() && !registry.waiting_for_drain.is_empty() {
            let waiting = std::mem::take(&mut registry.waiting_for_drain);
            drop(registry);
            waiting.into_iter().for_each(Waker::wake);
        }
    }
}
