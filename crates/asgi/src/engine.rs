//! tokio's hand-ticked runtime. This is the only module that needs its unstable API.

#[cfg(not(tokio_unstable))]
compile_error!(
    "servery needs `--cfg tokio_unstable`. .cargo/config.toml sets it, but RUSTFLAGS (even when \
     empty) or a [target] rustflags replaces that: unset it, or add `--cfg tokio_unstable` to it"
);

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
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
    runtime: Mutex<Option<EventLoop>>,
    pub handle: Handle,
    /// Readable when a tick has I/O to do. Timers never signal it.
    pub events: OwnedFd,
    pub mailbox: Arc<Mailbox>,
}

#[derive(Default)]
pub struct Tick {
    pub did_work: bool,
    pub has_more: bool,
}

impl Engine {
    pub fn new() -> io::Result<Self> {
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_io_events_per_tick(EVENTS_PER_TICK)
            .build_event_loop()?;
        let events =
            runtime.event_fd().ok_or_else(|| io::Error::other("servery needs epoll or kqueue"))?;
        // SAFETY: the runtime owns the descriptor, and outlives this borrow.
        let events = unsafe { BorrowedFd::borrow_raw(events) }.try_clone_to_owned()?;
        let handle = runtime.handle().clone();
        Ok(Self { runtime: Mutex::new(Some(runtime)), handle, events, mailbox: Arc::default() })
    }

    /// Writes what is pending and reads what has come, without blocking. `may_run` is asked with
    /// the runtime locked.
    pub fn tick(&self, may_run: impl FnOnce() -> bool) -> Tick {
        let mut runtime = self.runtime.lock();
        let Some(runtime) = runtime.as_mut().filter(|_| may_run()) else { return Tick::default() };
        let wake = || self.mailbox.outbox.lock().drain(..).for_each(Waker::wake);
        let (tasks, ()) = runtime.tick_with(TASKS_PER_TICK, wake);
        Tick { did_work: tasks > 0, has_more: runtime.next_sleep() == Some(Duration::ZERO) }
    }

    /// The time until a tick is due, whatever the sockets do.
    pub fn next_sleep(&self) -> Option<Duration> {
        self.runtime.lock().as_ref()?.next_sleep()
    }

    /// Drops every task, and so closes every socket.
    pub fn close(&self) {
        let runtime = self.runtime.lock().take();
        runtime.into_iter().for_each(EventLoop::shutdown_background);
        self.mailbox.outbox.lock().clear();
    }
}
