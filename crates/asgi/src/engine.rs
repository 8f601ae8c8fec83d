//! tokio's hand-ticked runtime. This is the only module that needs its unstable API.

#[cfg(not(tokio_unstable))]
compile_error!(
    "servery needs `--cfg tokio_unstable`. .cargo/config.toml sets it, but RUSTFLAGS (even when \
     empty) or a [target] rustflags replaces that: unset it, or add `--cfg tokio_unstable` to it"
);

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use servery_cli::logs;
use servery_server::Gate;
use servery_server::access_log::SharedClock;
use tokio::runtime::event_loop::EventLoop;
use tokio::runtime::{Builder, Handle};

use crate::mailbox::Mailbox;

/// Tasks polled in one tick. It bounds how long ready apps wait for their batch to start.
const TASKS_PER_TICK: usize = 256;
/// Sockets taken up in one tick. With thousands ready, responses would queue behind them all, and
/// be written long after their connections had left the CPU's cache.
const EVENTS_PER_TICK: usize = 32;

/// A runtime that either the loop thread or the standby thread can tick.
pub struct Engine {
    /// `None` once closed.
    runtime: Mutex<Option<Runtime>>,
    pub handle: Handle,
    /// Readable when a tick has I/O to do. Timers never signal it.
    pub events: OwnedFd,
    pub mailbox: &'static Mailbox,
}

struct Runtime {
    event_loop: EventLoop,
    /// Swapped with the outbox, since a waker may take a lock that `send()` holds as it posts.
    waking: Vec<Waker>,
}

#[derive(Default)]
pub struct Tick {
    pub did_work: bool,
    pub has_more: bool,
}

impl Engine {
    pub fn new(gate: Gate) -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_io_events_per_tick(EVENTS_PER_TICK)
            .build_event_loop()?;
        let events =
            runtime.event_fd().ok_or_else(|| io::Error::other("servery needs epoll or kqueue"))?;
        // SAFETY: the runtime owns the descriptor, and outlives this borrow.
        let events = unsafe { BorrowedFd::borrow_raw(events) }.try_clone_to_owned()?;
        let handle = runtime.handle().clone();
        let runtime = Mutex::new(Some(Runtime { event_loop: runtime, waking: Vec::new() }));
        Ok(Self { runtime, handle, events, mailbox: Mailbox::leak(gate) })
    }

    /// Writes what is pending and reads what has come, without blocking. `may_run` is asked with
    /// the runtime locked.
    pub fn tick(&self, may_run: impl FnOnce() -> bool) -> Tick {
        let mut runtime = self.runtime.lock();
        let Some(Runtime { event_loop, waking }) = runtime.as_mut().filter(|_| may_run()) else {
            return Tick::default();
        };
        std::mem::swap(waking, &mut self.mailbox.outbox.lock());
        let has_news = !waking.is_empty();
        let wake = || waking.drain(..).for_each(Waker::wake);
        let _batch = (SharedClock::begin(), logs::Batch::begin());
        let (tasks, ()) = event_loop.tick_with(TASKS_PER_TICK, wake);
        let has_more = event_loop.next_sleep() == Some(Duration::ZERO);
        Tick { did_work: has_news || tasks > 0, has_more }
    }

    /// The time until a tick is due, whatever the sockets do.
    pub fn next_sleep(&self) -> Option<Duration> {
        self.runtime.lock().as_ref()?.event_loop.next_sleep()
    }

    /// Drops every task, and so closes every socket.
    pub fn close(&self) {
        let runtime = self.runtime.lock().take();
        runtime.into_iter().for_each(|runtime| runtime.event_loop.shutdown_background());
        let _unwoken = std::mem::take(&mut *self.mailbox.outbox.lock());
    }
}
