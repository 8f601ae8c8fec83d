//! What runs at startup and shutdown, and how an app in another runtime is reached.

use std::collections::HashMap;
use std::pin::Pin;

use servery_lifespan_core::{Event, Role, Verdict};

use crate::Handle;

/// A boxed future that can move between threads.
pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A step of startup and shutdown that runs elsewhere, such as on Python's event loop.
/// For Rust code, [`Hook`](crate::Hook) is simpler. No method may block.
pub trait Participant: Send + 'static {
    /// The subject of log messages about it, such as "Hook database".
    fn name(&self) -> String;

    /// Which time limit it gets at shutdown.
    fn role(&self) -> Role;

    /// Begins its startup. A second verdict, before shutdown, says that it died.
    fn start(&mut self, answer: Answer);

    /// Begins its shutdown.
    fn shut_down(&mut self, answer: Answer);

    /// Cancels what it is doing. A startup should still give a verdict.
    fn abandon(&mut self);

    /// Where it is stuck, if it can tell.
    fn locate(&self) -> BoxFuture<Option<String>> {
        Box::pin(async { None })
    }
}

/// Where a [`Participant`] sends its verdict.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(crate) participant: usize,
    pub(crate) handle: Handle,
}

impl Answer {
    /// Passes the verdict on. It works from any thread.
    pub fn give(&self, verdict: Verdict) {
        self.handle.tell(Event::Answered(self.participant, verdict));
    }
}

/// Work that dropping a connection does not end, because another runtime runs it.
pub trait ForeignTasks: Send + Sync + 'static {
    /// Where each task is waiting, by its ticket's id.
    fn locate(&self) -> BoxFuture<HashMap<usize, String>>;

    /// Cancels them all.
    fn cancel(&self);
}
