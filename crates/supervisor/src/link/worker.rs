//! The worker's end of the link. A thread of its own reads it, so a busy worker still answers.

use std::io::{self, BufReader, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, recvmsg};
use serde_json::Value;
use tokio::sync::Notify;

use super::{Assignment, Counters, MAX_DESCRIPTORS, Note, Order, SharedPage};
use crate::fleet::Dismissal;
use crate::lines::{self, encode};
use crate::{Problem, limits};

/// The server inside a worker. Both calls come from the link's thread, and must not block.
pub trait Hosted: Send + Sync + 'static {
    /// Begin to leave. It may be said more than once.
    fn dismiss(&self, how: Dismissal);
    /// Its figures, as the supervisor's [`Report`](crate::driver::Report) type.
    fn report(&self) -> Value;
}

/// A worker's connection to its supervisor.
pub struct Link {
    socket: Mutex<UnixStream>,
    counters: &'static Counters,
    hosted: OnceLock<Box<dyn Hosted>>,
    go: OnceLock<()>,
    descriptors: Mutex<Vec<OwnedFd>>,
    serve: Notify,
}

impl Link {
    /// Waits for the assignment. `None` means that this worker is not needed after all.
    ///
    /// From here on, a dismissal that comes before the worker is told to go ends the process.
    pub fn connect(socket: OwnedFd) -> io::Result<Option<(Arc<Self>, Assignment)>> {
        fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        let socket = UnixStream::from(socket);
        let mut inbox = BufReader::new(Inbox { socket: socket.try_clone()?, descriptors: vec![] });
        let Some(Order::Begin(assignment)) = lines::read(&mut inbox)? else { return Ok(None) };
        let page = inbox.get_mut().descriptors.pop().ok_or_else(out_of_descriptors)?;
        let link = Arc::new(Self {
            socket: Mutex::new(socket),
            counters: Box::leak(Box::new(SharedPage::open(page)?)).counters(),
            hosted: OnceLock::new(),
            go: OnceLock::new(),
            descriptors: Mutex::default(),
            serve: Notify::new(),
        });
        let reader = Arc::clone(&link);
        std::thread::Builder::new()
            .name("servery-link".into())
            .spawn(move || reader.obey(inbox))?;
        Ok(Some((link, assignment)))
    }

    /// Says that the code is loaded, and blocks until the startup may run.
    pub fn imported(&self, hosted: impl Hosted) {
        self.hosted.get_or_init(|| Box::new(hosted));
        self.send(&Note::Imported);
        self.go.wait();
    }

    /// Says that the startup is complete, and waits for the listeners.
    pub async fn ready(&self) -> io::Result<Vec<OwnedFd>> {
        self.send(&Note::Ready);
        self.serve.notified().await;
        let listeners =
            std::mem::take(&mut *self.descriptors.lock().unwrap_or_else(PoisonError::into_inner));
        if listeners.is_empty() { Err(out_of_descriptors()) } else { Ok(listeners) }
    }

    /// What this worker and its siblings know of each other.
    pub fn counters(&self) -> &'static Counters {
        self.counters
    }

    /// Leaves a startup error to the supervisor, which prints it once for all workers.
    pub fn complain(&self, problem: Problem) {
        self.send(&Note::Problem(problem));
    }

    /// Says that the import failed in a way that no other process can be the cause of.
    pub fn blame_code(&self) {
        self.send(&Note::BadCode);
    }

    /// Under reload, adds these to the command of the process that waits to be the next worker.
    pub fn advise_spare(&self, arguments: Vec<String>) {
        self.send(&Note::SpareArguments(arguments));
    }

    /// Asks to be replaced.
    pub fn spent(&self, reason: String) {
        self.send(&Note::Spent(reason));
    }

    /// Sends the last figures, so that totals survive this worker.
    pub fn farewell(&self) {
        self.report(u64::MAX);
    }

    fn report(&self, survey: u64) {
        let report = self.hosted.get().map(|hosted| hosted.report()).unwrap_or_default();
        self.send(&Note::Report { survey, memory: limits::resident_memory(), report });
    }

    fn send(&self, note: &Note) {
        let mut socket = self.socket.lock().unwrap_or_else(PoisonError::into_inner);
        // If the supervisor is gone, the reading thread sees that too, and acts on it.
        _ = socket.write_all(&encode(note));
    }

    fn obey(&self, mut inbox: BufReader<Inbox>) {
        let cause = loop {
            let order = match lines::read(&mut inbox) {
                Ok(Some(order)) => order,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    break format!("The link to the supervisor is broken ({error})");
                }
                Ok(None) | Err(_) => break "The supervisor is gone".into(),
            };
            match order {
                Order::Begin(_) => {}
                Order::Go => _ = self.go.set(()),
                Order::Serve => {
                    *self.descriptors.lock().unwrap_or_else(PoisonError::into_inner) =
                        std::mem::take(&mut inbox.get_mut().descriptors);
                    self.serve.notify_one();
                }
                Order::Dismiss(how) => self.dismiss(how),
                Order::Report(survey) => self.report(survey),
            }
        };
        tracing::warn!("{cause}, so worker {} stops", std::process::id());
        self.dismiss(Dismissal::Stop);
    }

    fn dismiss(&self, how: Dismissal) {
        match (self.go.get(), self.hosted.get()) {
            (Some(()), Some(hosted)) => hosted.dismiss(how),
            // SAFETY: `_exit` has no preconditions. Nothing has started, so nothing is owed a
            // shutdown, and an import cannot be interrupted any other way.
            _ => unsafe { libc::_exit(0) },
        }
    }
}

/// The kernel drops a descriptor that the receiver has no room for.
fn out_of_descriptors() -> io::Error {
    io::Error::other("too many open files to take a socket from the supervisor; raise `ulimit -n`")
}

/// Reads bytes, and keeps the descriptors that come with them.
struct Inbox {
    socket: UnixStream,
    descriptors: Vec<OwnedFd>,
}

impl Read for Inbox {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(buffer)];
        let received = recvmsg(&self.socket, buffers, &mut extras, RecvFlags::empty())?;
        // Some are missing then, and the rest are of no use.
        let is_cut = received.flags.contains(ReturnFlags::CTRUNC);
        for extra in extras.drain().filter(|_| !is_cut) {
            if let RecvAncillaryMessage::ScmRights(descriptors) = extra {
                for descriptor in descriptors {
                    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
                    self.descriptors.push(descriptor);
                }
            }
        }
        Ok(received.bytes)
    }
}
