//! Finding out what Python is doing, from a thread that must not wait for it.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use servery_server::{BoxFuture, ForeignTasks};

use crate::mailbox::Mailbox;

/// Python code hands the GIL over every 5 ms, so whatever keeps it this long is native.
const GIL_PATIENCE: Duration = Duration::from_millis(250);
const ANSWER_PATIENCE: Duration = Duration::from_secs(1);
/// Ignored by default, and of no use to a Python program.
pub const DUMP_SIGNAL: i32 = libc::SIGURG;

/// `faulthandler` writes to the first, and we read the second.
static DUMP_PIPE: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();

/// The `threading.get_ident()` of the thread that runs the loop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LoopThread(usize);

impl LoopThread {
    #[inline]
    pub fn current() -> Self {
        // SAFETY: `pthread_self` has no preconditions.
        Self(unsafe { libc::pthread_self() } as usize)
    }
}

/// The descriptor to register with `faulthandler` for [`DUMP_SIGNAL`].
pub fn dump_descriptor() -> io::Result<RawFd> {
    let (writer, reader) = UnixStream::pair()?;
    writer.set_nonblocking(true)?;
    reader.set_nonblocking(true)?;
    Ok(DUMP_PIPE.get_or_init(|| (writer, reader)).0.as_raw_fd())
}

/// Calls a function of `servery._stacks` on a new thread. `None` if that cannot get the GIL.
fn ask<T, A>(
    function: &'static str,
    arguments: impl FnOnce(Python<'_>) -> A + Send + 'static,
) -> Option<T>
where
    T: for<'py> FromPyObjectOwned<'py> + Send + 'static,
    A: for<'py> PyCallArgs<'py>,
{
    let ((attached, has_attached), (answer, answered)) = (sync_channel(1), sync_channel(1));
    let question = move |py: Python<'_>| {
        attached.send(()).ok()?;
        let result = py
            .import("servery._stacks")
            .and_then(|module| module.call_method1(function, arguments(py)));
        answer.send(result.ok()?.extract().ok()?).ok()
    };
    thread::Builder::new()
        .name("servery-inspect".into())
        .spawn(|| Python::try_attach(question))
        .ok()?;
    has_attached.recv_timeout(GIL_PATIENCE).ok()?;
    answered.recv_timeout(ANSWER_PATIENCE).ok()
}

/// Every thread's stack, without the GIL. It reads frames that may be changing, so it is only for
/// when native code holds the GIL, and with it all of them.
fn dump() -> Option<String> {
    let (_, reader) = DUMP_PIPE.get()?;
    // SAFETY: `raise` has no preconditions. The handler runs on this thread, so that no system call
    // of the app's is interrupted.
    unsafe { libc::raise(DUMP_SIGNAL) };
    let mut text = Vec::new();
    _ = (&*reader).read_to_end(&mut text);
    (!text.is_empty()).then(|| {
        format!("Native code holds the GIL.\n{}", String::from_utf8_lossy(&text).trim_end())
    })
}

fn thread_stack(LoopThread(thread): LoopThread) -> Option<String> {
    ask("of_thread", move |_| (thread,)).or_else(dump)
}

/// Whatever keeps the process from exiting.
pub fn all_threads() -> Option<String> {
    ask("of_all_threads", |_| ()).or_else(dump)
}

pub fn report_stall(thread: LoopThread, lag: Duration) {
    _ = thread::Builder::new().spawn(move || {
        let help = "move blocking work to a thread, for example with asyncio.to_thread";
        let detail = thread_stack(thread);
        tracing::warn!(
            detail,
            help,
            "The event loop has been blocked for {:.1}s",
            lag.as_secs_f64()
        );
    });
}

/// Where a hook or the lifespan is stuck: on the loop's stack if that is blocked, or else awaiting.
pub fn locate(
    participant: Arc<Py<PyAny>>,
    thread: LoopThread,
    is_blocked: bool,
) -> BoxFuture<Option<String>> {
    off_tick(move || match is_blocked {
        true => thread_stack(thread),
        false => {
            ask("of_participant", move |py| (participant.clone_ref(py), thread.0)).or_else(dump)
        }
    })
}

fn off_tick<T: Default + Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> BoxFuture<T> {
    Box::pin(async { tokio::task::spawn_blocking(work).await.unwrap_or_default() })
}

/// The app's tasks, in a dict by their tickets' ids.
pub struct Tasks {
    pub tasks: Arc<Py<PyAny>>,
    pub thread: LoopThread,
    pub mailbox: &'static Mailbox,
}

impl ForeignTasks for Tasks {
    fn locate(&self) -> BoxFuture<HashMap<usize, String>> {
        let (tasks, LoopThread(thread)) = (self.tasks.clone(), self.thread);
        off_tick(move || ask("places", move |py| (tasks.clone_ref(py), thread)).unwrap_or_default())
    }

    fn cancel(&self) {
        let tasks = self.tasks.clone();
        self.mailbox.post(move |py| {
            py.import("servery._calls")?.call_method1("cancel", (&*tasks,)).map(drop)
        });
    }
}
