//! A bounded buffer in front of stdout or stderr, and the thread that empties it.

use std::fs::OpenOptions;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, FlockOperation, fcntl_lock, fstat};
use rustix::io::Errno;

use super::{Level, Message, PATIENCE};

/// Bytes that may wait for a slow reader, beside a batch of the same size that is being written.
const CAPACITY: usize = 4 << 20;
/// Room that only messages may use, so that access lines cannot crowd out an error.
const MESSAGE_RESERVE: usize = 1 << 20;
/// The writer's rest after a batch. Lines that arrive meanwhile need not wake it.
const LINGER: Duration = Duration::from_millis(20);
/// The least time between two reports of dropped lines, exit aside.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

static DROPPED: AtomicU64 = AtomicU64::new(0);

pub fn dropped() -> u64 {
    DROPPED.load(Relaxed)
}

/// Dropped lines that have yet to be reported.
#[derive(Default)]
pub struct Losses {
    count: u64,
    reported: Option<Instant>,
}

impl Losses {
    pub const NONE: Self = Self { count: 0, reported: None };

    pub fn add(&mut self, lines: usize) {
        self.count += lines as u64;
        DROPPED.fetch_add(lines as u64, Relaxed);
    }

    /// When the next report may be made, if one is owed.
    fn due(&self) -> Option<Instant> {
        (self.count > 0).then(|| self.reported.map_or_else(Instant::now, |at| at + REPORT_INTERVAL))
    }

    pub fn is_due(&self) -> bool {
        self.due().is_some_and(|due| due <= Instant::now())
    }

    /// The report that is owed, which the caller writes once it has let go of its lock.
    pub fn take_report(&mut self, reader: &str) -> Option<Message> {
        let count = std::mem::take(&mut self.count);
        (count > 0).then(|| {
            self.reported = Some(Instant::now());
            let text = format!("Dropped {count} log lines: {reader} is closed or too slow");
            Message::new(Level::WARNING, text)
        })
    }
}

pub struct Stream {
    name: &'static str,
    target: Target,
    /// The process that has the writer thread.
    pid: u32,
    state: Mutex<State>,
    wake_writer: Condvar,
    written: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    writer: Writer,
    batches_written: u64,
    losses: Losses,
    /// A flush has given up on the batch that is being written.
    abandoned: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Writer {
    #[default]
    Unstarted,
    Idle,
    Resting,
    Writing,
}

impl Stream {
    /// Stdout and stderr. When they are the same file they are one stream, which keeps the order.
    pub fn standard() -> (Arc<Self>, Arc<Self>) {
        // The number of a closed stream would go to a client's socket, and the log with it.
        let null = || OpenOptions::new().read(true).write(true).open("/dev/null").ok();
        while let Some(placeholder) = null().filter(|null| null.as_raw_fd() <= libc::STDERR_FILENO)
        {
            std::mem::forget(placeholder);
        }
        let identity = |fd| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let (stdout, stderr) = (rustix::stdio::stdout(), rustix::stdio::stderr());
        let messages = Self::new("stderr", stderr);
        match identity(stdout) == identity(stderr) {
            true => (messages.clone(), messages),
            false => (Self::new("stdout", stdout), messages),
        }
    }

    fn new(name: &'static str, fd: BorrowedFd<'static>) -> Arc<Self> {
        let (state, wake_writer, written) = Default::default();
        let pid = std::process::id();
        Arc::new(Self {
            name,
            target: Target { fd, writes: AtomicU64::new(0) },
            pid,
            state,
            wake_writer,
            written,
        })
    }

    /// Whether this is a forked child's copy, which has no writer and whose lock may be held.
    pub fn is_inherited(&self) -> bool {
        self.pid != std::process::id()
    }

    /// Queues a line to be written at once.
    pub fn write_soon(self: &Arc<Self>, render: impl FnOnce(&mut Vec<u8>)) {
        if self.is_inherited() {
            let mut line = Vec::new();
            render(&mut line);
            self.target.write(&line, |_| ());
            return;
        }
        self.push(CAPACITY + MESSAGE_RESERVE, render, || 1);
        self.wake_writer.notify_one();
    }

    /// Queues lines for the next batch. Under load this makes no system call.
    pub fn write_later(self: &Arc<Self>, lines: &[u8]) {
        self.push(CAPACITY, |waiting| waiting.extend_from_slice(lines), || count_lines(lines));
    }

    fn push(
        self: &Arc<Self>,
        capacity: usize,
        render: impl FnOnce(&mut Vec<u8>),
        count: impl FnOnce() -> usize,
    ) {
        let mut state = self.state.lock();
        if state.waiting.len() >= capacity {
            return state.losses.add(count());
        }
        render(&mut state.waiting);
        match state.writer {
            Writer::Resting | Writer::Writing => {}
            Writer::Idle => {
                state.writer = Writer::Resting;
                self.wake_writer.notify_one();
            }
            Writer::Unstarted => {
                let stream = self.clone();
                let thread = std::thread::Builder::new().name(format!("servery-{}", self.name));
                if thread.spawn(move || stream.run()).is_ok() {
                    state.writer = Writer::Resting;
                }
            }
        }
    }

    fn run(&self) {
        let mut batch = Vec::new();
        let mut state = self.state.lock();
        loop {
            if state.losses.is_due() {
                self.report(&mut state);
            }
            if state.waiting.is_empty() {
                (batch, state.waiting) = Default::default();
                state.writer = Writer::Idle;
                match state.losses.due() {
                    Some(due) => _ = self.wake_writer.wait_until(&mut state, due),
                    None => self.wake_writer.wait(&mut state),
                }
                continue;
            }
            batch.clear();
            std::mem::swap(&mut batch, &mut state.waiting);
            state.writer = Writer::Writing;
            MutexGuard::unlocked(&mut state, || {
                self.target.write(&batch, |lost| self.state.lock().losses.add(count_lines(lost)));
            });
            state.writer = Writer::Resting;
            state.batches_written += 1;
            state.abandoned = false;
            if self.written.notify_all() == 0 {
                self.wake_writer.wait_for(&mut state, LINGER);
            }
        }
    }

    fn report(&self, state: &mut MutexGuard<'_, State>) {
        if let Some(report) = state.losses.take_report(self.name) {
            MutexGuard::unlocked(state, || super::write_message(&report));
        }
    }

    /// Waits for the lines queued so far. It gives up on a reader that has stopped.
    pub fn flush(&self, deadline: Instant) {
        let mut state = self.state.lock();
        self.report(&mut state);
        let batches = [state.writer == Writer::Writing, !state.waiting.is_empty()];
        let goal = state.batches_written + batches.into_iter().map(u64::from).sum::<u64>();
        while state.batches_written < goal && !state.abandoned {
            self.wake_writer.notify_one();
            let writes = self.target.writes.load(Relaxed);
            let until = deadline.min(Instant::now() + PATIENCE);
            if self.written.wait_until(&mut state, until).timed_out()
                && (until == deadline || writes == self.target.writes.load(Relaxed))
            {
                state.abandoned = true;
                let text = format!("Some log lines are unwritten: {} is not being read", self.name);
                let report = Message::new(Level::WARNING, text);
                MutexGuard::unlocked(&mut state, || super::write_message(&report));
            }
        }
        self.report(&mut state);
    }
}

fn count_lines(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

/// A descriptor that other workers, and the app's own prints, may be writing to as well.
struct Target {
    fd: BorrowedFd<'static>,
    writes: AtomicU64,
}

impl Target {
    /// Writes whole lines, and hands any that it could not write to `lose`.
    fn write(&self, mut lines: &[u8], lose: impl FnOnce(&[u8])) {
        // A file or a terminal takes any write whole. A pipe promises that only up to PIPE_BUF, so
        // it gets pieces of that size, under a lock that keeps workers out of a longer line.
        let kind = fstat(self.fd).map(|stat| FileType::from_raw_mode(stat.st_mode));
        let is_pipe = matches!(kind, Ok(FileType::Fifo | FileType::Socket));
        if is_pipe {
            // The kernel sees a deadlock when two workers each write one stream and await the other.
            while let Err(Errno::INTR | Errno::DEADLK) =
                fcntl_lock(self.fd, FlockOperation::LockExclusive)
            {
                std::thread::sleep(LINGER);
            }
        }
        while !lines.is_empty() {
            match rustix::io::write(self.fd, if is_pipe { atomic_piece(lines) } else { lines }) {
                Ok(written @ 1..) => {
                    self.writes.fetch_add(1, Relaxed);
                    lines = &lines[written..];
                }
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None),
                Ok(0) | Err(_) => {
                    lose(lines);
                    break;
                }
            }
        }
        if is_pipe {
            _ = fcntl_lock(self.fd, FlockOperation::Unlock);
        }
    }
}

/// As many whole lines as a pipe takes at once, or that much of a longer line.
fn atomic_piece(lines: &[u8]) -> &[u8] {
    let piece = &lines[..lines.len().min(libc::PIPE_BUF)];
    piece.iter().rposition(|&byte| byte == b'\n').map_or(piece, |end| &piece[..=end])
}
