//! The thread that ticks while the loop thread is away, keeps the timers, and notices stalls.
//!
//! It never attaches to Python, so it works when native code holds the GIL.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use servery_server::{Handle, Phase};

use crate::engine::{Engine, Tick};
use crate::mailbox::Mailbox;
use crate::stacks::{self, LoopThread};

/// How long the loop thread may go without a tick before this thread steps in.
const ABSENCE: Duration = Duration::from_millis(2);
/// The same while the loop has kept ticking for a while. Each look costs a switch of threads.
const ABSENCE_WHEN_BUSY: Duration = Duration::from_millis(8);
const BUSY_ROUNDS: u32 = 50;
/// A busy loop may miss this many in a row, as one does whose app keeps threads busy.
const MISSED_ROUNDS: u32 = 3;
/// After this many absences with nothing to do, it waits for events instead.
const CALM_ROUNDS: u32 = 3;
/// How often a loop that does not tick is asked for a sign of life.
const PULSE: Duration = Duration::from_millis(200);

thread_local! {
    static IS_STANDBY: Cell<bool> = const { Cell::new(false) };
}

/// Wakes a thread that waits on a descriptor.
struct Bell {
    button: UnixStream,
    chime: UnixStream,
}

impl Bell {
    fn new() -> io::Result<Self> {
        let (button, chime) = UnixStream::pair()?;
        button.set_nonblocking(true)?;
        chime.set_nonblocking(true)?;
        Ok(Self { button, chime })
    }

    fn ring(&self) {
        // A full socket is ringing already.
        _ = (&self.button).write(&[0]);
    }

    fn silence(&self) {
        _ = (&self.chime).read(&mut [0; 64]);
    }
}

/// The engine, as its two threads share it.
pub struct Standby {
    pub engine: Engine,
    server: Handle,
    /// Ticks by the loop thread.
    ticks: AtomicU64,
    doorbell: Bell,
    is_ringing: AtomicBool,
    alarm: Bell,
    is_parked: AtomicBool,
    is_paused: AtomicBool,
    is_dismissed: AtomicBool,
}

impl Standby {
    pub fn new(engine: Engine, server: Handle) -> io::Result<Self> {
        let (ticks, is_ringing, is_parked, is_paused, is_dismissed) = Default::default();
        let (doorbell, alarm) = (Bell::new()?, Bell::new()?);
        Ok(Self {
            engine,
            server,
            ticks,
            doorbell,
            is_ringing,
            alarm,
            is_parked,
            is_paused,
            is_dismissed,
        })
    }

    /// A tick by the loop thread.
    #[inline]
    pub fn tick(&self) -> Tick {
        self.ticks.fetch_add(1, Relaxed);
        let tick = self.engine.tick(|| true);
        if tick.did_work {
            self.stir();
        }
        tick
    }

    /// Says that there may be output or timers that a parked thread does not know of.
    #[inline]
    pub fn stir(&self) {
        if self.is_parked.load(SeqCst) && self.is_parked.swap(false, SeqCst) {
            self.alarm.ring();
        }
    }

    /// Readable when the loop thread should call [`Self::answer_doorbell`] and take a turn.
    pub fn doorbell(&self) -> RawFd {
        self.doorbell.chime.as_raw_fd()
    }

    pub fn answer_doorbell(&self) {
        self.doorbell.silence();
        self.server.set_stalled_since(None);
        self.is_ringing.store(false, SeqCst);
    }

    /// Once this returns with `true`, the thread starts no tick and is in none.
    pub fn pause(&self, is_paused: bool) {
        self.is_paused.store(is_paused, SeqCst);
        self.engine.next_sleep();
    }

    pub fn dismiss(&self) {
        self.is_dismissed.store(true, SeqCst);
        self.alarm.ring();
    }

    /// The thread's whole life.
    pub fn run(&self, loop_thread: LoopThread, stall_warning: Duration) {
        IS_STANDBY.set(true);
        let (mut calm, mut last_ring, mut has_warned) = (0, Instant::now(), false);
        let mut busy = 0;
        while !self.is_dismissed.load(SeqCst) {
            let absence = if busy < BUSY_ROUNDS { ABSENCE } else { ABSENCE_WHEN_BUSY };
            let is_loop_active = if calm < CALM_ROUNDS { self.watch(absence) } else { self.park() };
            if is_loop_active {
                (calm, busy) = (0, (busy + 1).min(BUSY_ROUNDS + MISSED_ROUNDS));
                continue;
            }
            busy = busy.saturating_sub(1);
            let mut tick = Tick { did_work: false, has_more: true };
            let (seen, began) = (self.ticks.load(Relaxed), Instant::now());
            calm += 1;
            while tick.has_more && self.ticks.load(Relaxed) == seen && began.elapsed() < ABSENCE {
                tick = self.engine.tick(|| !self.is_paused.load(SeqCst));
                calm = if tick.did_work { 0 } else { calm.min(CALM_ROUNDS) };
            }

            let has_mail = !self.engine.mailbox.inbox.lock().is_empty();
            if (has_mail || last_ring.elapsed() >= PULSE) && !self.is_ringing.swap(true, SeqCst) {
                (last_ring, has_warned) = (Instant::now(), false);
                self.server.set_stalled_since(Some(last_ring));
                self.doorbell.ring();
            }
            // Loading a model in a startup hook is no stall, and startup has its own deadline.
            let lag = self.server.loop_lag();
            if lag >= stall_warning && !has_warned {
                has_warned = true;
                if self.server.phase() != Phase::Starting {
                    stacks::report_stall(loop_thread, lag);
                }
            }
        }
    }

    /// Returns whether the loop thread ticked meanwhile.
    fn watch(&self, absence: Duration) -> bool {
        let seen = self.ticks.load(Relaxed);
        std::thread::park_timeout(absence);
        self.ticks.load(Relaxed) != seen
    }

    /// Sleeps until a timer or the next pulse. Returns whether something else woke it, which the
    /// loop thread gets the first chance to handle.
    fn park(&self) -> bool {
        self.is_parked.store(true, SeqCst);
        let has_output = !self.engine.mailbox.outbox.lock().is_empty();
        let timeout = self.engine.next_sleep().map_or(PULSE, |timer| timer.min(PULSE));
        let mut sources = [
            PollFd::new(&self.engine.events, PollFlags::IN),
            PollFd::new(&self.alarm.chime, PollFlags::IN),
        ];
        let was_woken = has_output || poll(&mut sources, timeout.try_into().ok().as_ref()) != Ok(0);
        if !self.is_parked.swap(false, SeqCst) || !sources[1].revents().is_empty() {
            self.alarm.silence();
        }
        was_woken
    }
}

/// Ready only in a tick by the loop thread. A worker that accepted while its loop is blocked would
/// take connections from siblings that can serve them.
pub fn on_loop_thread(
    mailbox: &'static Mailbox,
) -> impl FnMut(&mut Context<'_>) -> Poll<()> + Send {
    move |cx| {
        if !IS_STANDBY.get() {
            return Poll::Ready(());
        }
        let waker = cx.waker().clone();
        mailbox.post(move |_| {
            waker.wake();
            Ok(())
        });
        Poll::Pending
    }
}
