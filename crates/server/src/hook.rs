//! Startup and shutdown hooks written in Rust.

use std::sync::Arc;

use servery_lifespan_core::{Problem, Role, Verdict};
use tokio::task::AbortHandle;
use tower::BoxError;

use crate::{Answer, Participant};

/// Something to do before the server binds, and to undo after it has drained.
///
/// Hooks start in the order they were added and shut down in reverse. An error is logged and the
/// others still run, except that a [`FatalBootError`] at startup prevents the start.
pub trait Hook: Send + Sync + 'static {
    /// Runs before the server binds.
    fn on_startup(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// Runs after the drain, if startup got past this hook.
    fn on_shutdown(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }
}

impl<H: Hook> Hook for Arc<H> {
    fn on_startup(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        H::on_startup(self)
    }

    fn on_shutdown(&self) -> impl Future<Output = Result<(), BoxError>> + Send {
        H::on_shutdown(self)
    }
}

/// The error by which a startup hook prevents the start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FatalBootError(pub String);

/// Makes a hook's future from synchronous code. It runs on a thread, so the deadline still holds.
pub async fn blocking(
    work: impl FnOnce() -> Result<(), BoxError> + Send + 'static,
) -> Result<(), BoxError> {
    tokio::task::spawn_blocking(work).await?
}

/// A hook with only one of its halves.
pub(crate) enum Half<F> {
    Startup(F),
    Shutdown(F),
}

impl<F, Work> Hook for Half<F>
where
    F: Fn() -> Work + Send + Sync + 'static,
    Work: Future<Output = Result<(), BoxError>> + Send,
{
    async fn on_startup(&self) -> Result<(), BoxError> {
        if let Self::Startup(work) = self { work().await } else { Ok(()) }
    }

    async fn on_shutdown(&self) -> Result<(), BoxError> {
        if let Self::Shutdown(work) = self { work().await } else { Ok(()) }
    }
}

pub(crate) struct Runner<H> {
    name: String,
    hook: Arc<H>,
    task: Option<AbortHandle>,
}

impl<H> Runner<H> {
    pub(crate) fn new(name: &str, hook: H) -> Self {
        Self { name: name.to_owned(), hook: Arc::new(hook), task: None }
    }

    fn run(
        &mut self,
        work: impl Future<Output = Result<(), BoxError>> + Send + 'static,
        problem: fn(String) -> Problem,
        answer: Answer,
    ) {
        let task = tokio::spawn(work);
        self.task = Some(task.abort_handle());
        tokio::spawn(async move {
            answer.give(match task.await {
                Ok(Ok(())) => Verdict::Done,
                Ok(Err(error)) if error.is::<FatalBootError>() => {
                    Verdict::Fatal(problem(error.to_string()))
                }
                Ok(Err(error)) => Verdict::Erred(problem(error.to_string())),
                Err(ending) if ending.is_cancelled() => Verdict::Absent(None),
                Err(panic) => Verdict::Erred(problem(panic.to_string())),
            });
        });
    }
}

impl<H: Hook> Participant for Runner<H> {
    fn name(&self) -> String {
        format!("Hook {}", self.name)
    }

    fn role(&self) -> Role {
        Role::Hook
    }

    fn start(&mut self, answer: Answer) {
        let hook = self.hook.clone();
        self.run(async move { H::on_startup(&hook).await }, Problem::StartupFailed, answer);
    }

    fn shut_down(&mut self, answer: Answer) {
        let hook = self.hook.clone();
        self.run(async move { H::on_shutdown(&hook).await }, Problem::ShutdownFailed, answer);
    }

    fn abandon(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}
