//! Hands events to another logging system, Python's, which fetches them on a thread of its own.
//!
//! That thread may be unable to run, because native code holds the GIL. A message that it leaves
//! waiting is written by the native sink instead.

use std::collections::VecDeque;
use std::sync::Once;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use servery_server::access_log::LogContext;

use super::stream::Losses;
use super::{Access, Level, Message};

/// Bytes that may wait, with each event's overhead taken as `EVENT_SIZE`.
const CAPACITY: usize = 4 << 20;
const EVENT_SIZE: usize = 512;
/// Access lines at which [`wait_for_room`] starts to wait, and at which it stops.
const CROWDED: usize = 512;
const ROOMY: usize = 64;
/// How long the reader may go without fetching anything before it counts as stuck.
const PATIENCE: Duration = Duration::from_millis(500);
/// The route of events that the native sink writes. No level is this high.
const NATIVE: u8 = u8::MAX;
const READER: &str = "a Python log handler";

static MESSAGE_LEVEL: AtomicU8 = AtomicU8::new(NATIVE);
static ACCESS_LEVEL: AtomicU8 = AtomicU8::new(NATIVE);
static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    events: VecDeque::new(),
    size: 0,
    handling: false,
    progress: None,
    losses: Losses::NONE,
});
static ARRIVED: Condvar = Condvar::new();
static FETCHED: Condvar = Condvar::new();
static MESSAGE_ARRIVED: Condvar = Condvar::new();

/// Something for the other logging system.
pub enum Event {
    Message(Message),
    Access(Box<Access<'static>>, Option<LogContext>),
}

struct Queue {
    events: VecDeque<Event>,
    size: usize,
    /// The reader has fetched an event and not come back for the next.
    handling: bool,
    /// Since when the reader has owed us a fetch. `None` while it has nothing to do.
    progress: Option<Instant>,
    losses: Losses,
}

impl Event {
    fn size(&self) -> usize {
        EVENT_SIZE
            + match self {
                Self::Message(message) => message.text.len() + message.detail.len(),
                Self::Access(access, ..) => access.size(),
            }
    }

    fn is_message(&self) -> bool {
        matches!(self, Self::Message(_))
    }

    fn write_natively(&self) {
        match self {
            Self::Message(message) => super::write_message(message),
            Self::Access(access, ..) => super::write_access(access),
        }
    }
}

/// Relays messages and access lines from the given levels up. `None` leaves them to the sink.
pub fn route(messages: Option<Level>, access: Option<Level>) {
    let store = |route: &AtomicU8, level: Option<Level>| {
        let level = level.map_or(NATIVE, |level| level.0.min(NATIVE - 1));
        route.swap(level, Relaxed) != level
    };
    if store(&MESSAGE_LEVEL, messages) | store(&ACCESS_LEVEL, access) {
        tracing::callsite::rebuild_interest_cache();
    }
    if messages.is_some() {
        static RESCUER: Once = Once::new();
        RESCUER.call_once(|| {
            _ = std::thread::Builder::new().name("servery-relay".into()).spawn(rescue_messages);
        });
    }
}

/// The level from which access lines, or else messages, are relayed, if they are.
pub fn level(is_access: bool) -> Option<Level> {
    let level = if is_access { &ACCESS_LEVEL } else { &MESSAGE_LEVEL }.load(Relaxed);
    (level != NATIVE).then_some(Level(level))
}

pub(super) fn push(event: Event) {
    let mut queue = QUEUE.lock();
    if queue.size >= CAPACITY {
        if !event.is_message() {
            return queue.losses.add(1);
        }
        drop(queue);
        return event.write_natively();
    }
    if event.is_message() {
        MESSAGE_ARRIVED.notify_one();
    }
    queue.size += event.size();
    queue.progress.get_or_insert_with(Instant::now);
    queue.events.push_back(event);
    ARRIVED.notify_all();
}

/// Blocks until there is something to fetch.
pub fn wait() {
    ARRIVED.wait_while(&mut QUEUE.lock(), |queue| queue.events.is_empty());
}

/// The next event. Calling this also tells that the one before has been handled.
pub fn fetch() -> Option<Event> {
    let mut queue = QUEUE.lock();
    if queue.losses.is_due() {
        report(&mut queue);
    }
    let event = queue.events.pop_front();
    queue.size -= event.as_ref().map_or(0, Event::size);
    queue.handling = event.is_some();
    queue.progress = event.as_ref().map(|_| Instant::now());
    if matches!(queue.events.len(), 0 | ROOMY) {
        FETCHED.notify_all();
    }
    event
}

/// Whether the reader is falling behind, so that [`wait_for_room`] would wait.
pub fn is_crowded() -> bool {
    let queue = QUEUE.lock();
    queue.events.len() >= CROWDED && queue.progress.is_some_and(|at| at.elapsed() < PATIENCE)
}

/// Lets a reader that is slower than the server catch up. It does not wait for a stuck one.
pub fn wait_for_room() {
    let busy = |queue: &Queue| queue.events.len() > ROOMY;
    wait_for_reader(&mut QUEUE.lock(), Instant::now() + PATIENCE / 10, busy);
}

/// Waits for the reader to handle everything, and writes natively what it does not.
pub(super) fn flush(deadline: Instant) {
    let mut queue = QUEUE.lock();
    wait_for_reader(&mut queue, deadline, |queue| queue.handling || !queue.events.is_empty());
    rescue(&mut queue, |_| true);
    report(&mut queue);
}

/// Waits while `busy`, unless the reader is stuck or the deadline passes.
fn wait_for_reader(queue: &mut MutexGuard<'_, Queue>, deadline: Instant, busy: fn(&Queue) -> bool) {
    while let Some(progress) = queue.progress.filter(|_| busy(queue)) {
        let until = deadline.min(progress + PATIENCE);
        if until <= Instant::now() {
            return;
        }
        FETCHED.wait_until(queue, until);
    }
}

fn rescue_messages() {
    let mut queue = QUEUE.lock();
    loop {
        MESSAGE_ARRIVED.wait_while(&mut queue, |queue| !queue.events.iter().any(Event::is_message));
        match queue.progress.and_then(|at| PATIENCE.checked_sub(at.elapsed())) {
            Some(left) => _ = MESSAGE_ARRIVED.wait_for(&mut queue, left),
            None => rescue(&mut queue, Event::is_message),
        }
    }
}

fn rescue(queue: &mut Queue, wanted: fn(&Event) -> bool) {
    queue.events.retain(|event| {
        if wanted(event) {
            event.write_natively();
            queue.size -= event.size();
        }
        !wanted(event)
    });
    if queue.events.is_empty() && !queue.handling {
        queue.progress = None;
    }
}

fn report(queue: &mut Queue) {
    if let Some(report) = queue.losses.take_report(READER) {
        super::write_message(&report);
    }
}
