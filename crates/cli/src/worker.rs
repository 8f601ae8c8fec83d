//! A worker's process: joins its server to the supervisor.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use serde::{Deserialize, Serialize};
use servery_server::metrics::Report;
use servery_server::{Handle, Leave, Phase, Server, Siblings};
use servery_supervisor::fleet::Dismissal;
use servery_supervisor::limits::Limits;
use servery_supervisor::link::{Hosted, Link};
use servery_supervisor::{Problem, driver};

use crate::{Settings, logs, supervise};

/// The link, and the process that it belongs to: a forked child inherits this, and is no worker.
static LINK: OnceLock<(Arc<Link>, u32)> = OnceLock::new();

/// What a supervisor gives each worker.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub settings: Settings,
    pub context: Vec<u8>,
}

/// What this worker is to run.
pub struct Assigned {
    /// As the supervisor resolved them.
    pub settings: Settings,
    /// As it was given to [`supervise`](crate::supervise::supervise).
    pub context: Vec<u8>,
    /// Files that were just edited, whose cached forms may be stale.
    pub changed: Vec<String>,
}

/// A server's report, as the supervisor carries it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Figures(pub Report);

impl driver::Report for Figures {
    fn absorb(&mut self, departed: Self) {
        self.0.totals.add(&departed.0.totals);
    }
}

/// Makes this process a worker, and waits for its assignment. `None` means that none will come.
pub fn connect(socket: OwnedFd) -> io::Result<Option<Assigned>> {
    let Some((link, assignment)) = Link::connect(socket)? else { return Ok(None) };
    let Job { settings, context } = serde_json::from_value(assignment.job)?;
    logs::init(&settings);
    let (link, _) = LINK.get_or_init(|| (link, std::process::id()));
    logs::divert(Some(Box::new(|message, detail, help| {
        let [detail, help] = [detail, help].map(|text| text.map(String::from));
        link.complain(Problem { message: message.into(), detail, help });
    })));
    Ok(Some(Assigned { settings, context, changed: assignment.changed }))
}

/// The link to the supervisor, if this process is a worker.
pub fn link() -> Option<&'static Link> {
    LINK.get().filter(|(_, pid)| *pid == std::process::id()).map(|(link, _)| &**link)
}

/// Blocks until the supervisor lets the startup run, and has the server listen where it says.
///
/// While there are other workers, a connection is accepted only when `can_serve` is ready.
pub fn join<T: Send + Sync + 'static>(
    link: &'static Link,
    server: Server<T>,
    settings: &Settings,
    mut can_serve: impl FnMut(&mut Context<'_>) -> Poll<()> + Send + 'static,
) -> Server<T> {
    let (handle, limits) = (server.handle(), limits(settings));
    let counters = link.counters();
    let siblings = Siblings { count: &counters.workers, accepted: &counters.accepted };
    link.imported(Worker(handle.clone()));
    // One that is blocked as its last sibling dies leaves the backlog to the replacement.
    let expects_others = settings.workers > Some(1);
    server
        .share_listeners(siblings)
        .accept_when(move |cx| match expects_others || siblings.others() > 0 {
            true => can_serve(cx),
            false => Poll::Ready(()),
        })
        .listen_with_handover(async move {
            logs::divert(None);
            let sockets = link.ready().await?;
            when_spent(limits, handle, |reason| link.spent(reason))?;
            Ok(supervise::unpack(sockets))
        })
}

pub(crate) fn limits(settings: &Settings) -> Limits {
    let jitter = fastrand::u64(..=settings.limit_max_requests_jitter);
    Limits {
        requests: settings.limit_max_requests.map(|limit| limit + jitter),
        memory: settings.limit_worker_memory,
        age: settings.limit_worker_age,
    }
}

/// Calls `spent` from another thread if the server reaches a limit before it begins to leave.
pub(crate) fn when_spent(
    limits: Limits,
    server: Handle,
    spent: impl FnOnce(String) + Send + 'static,
) -> io::Result<()> {
    if limits == Limits::default() {
        return Ok(());
    }
    let requests = move || {
        matches!(server.phase(), Phase::Starting | Phase::Running)
            .then(|| server.gate().totals().admitted)
    };
    let thread = std::thread::Builder::new().name("servery-limits".into());
    thread.spawn(move || _ = limits.wait(requests).map(spent)).map(drop)
}

struct Worker(Handle);

impl Hosted for Worker {
    fn dismiss(&self, how: Dismissal) {
        match how {
            Dismissal::Stop => self.0.leave(Leave::Stop),
            Dismissal::Hurry => self.0.hurry(),
            Dismissal::Retire => self.0.leave(Leave::Retire),
            Dismissal::Quit => self.0.leave(Leave::Quit),
        }
    }

    fn report(&self) -> serde_json::Value {
        serde_json::json!(Figures(crate::admin::report(&self.0)))
    }
}
