//! Performs the lifecycle machine's actions, and feeds it what happens.

use std::future::{pending, poll_fn};
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use servery_lifespan_core::{Action, Deadlines, Event, Fault, Leave, Lifecycle, Phase, Stage};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout};

use crate::connection::Order;
use crate::listen::{Cleanup, Handover, Listener};
use crate::narrator::Narrator;
use crate::{Answer, BoxFuture, ForeignTasks, Handle, Outcome, Participant};

/// How long cancelled work may act on its disconnect before it is interrupted.
const DISCONNECT_GRACE: Duration = Duration::from_millis(100);

/// Where connections come from.
pub(crate) struct Sockets {
    pub(crate) listeners: Vec<OwnedFd>,
    pub(crate) cleanup: Option<Cleanup>,
    pub(crate) handover: Option<Handover>,
}

/// Starts the accept loop.
pub(crate) type Accept =
    Box<dyn FnOnce(Vec<Listener>, oneshot::Receiver<Leave>) -> JoinHandle<()> + Send>;

pub(crate) struct Driver {
    pub(crate) handle: Handle,
    pub(crate) events: mpsc::UnboundedReceiver<Event>,
    pub(crate) participants: Vec<Box<dyn Participant>>,
    pub(crate) foreign_tasks: Option<Arc<dyn ForeignTasks>>,
    pub(crate) binding: Option<BoxFuture<io::Result<Sockets>>>,
    pub(crate) accept: Option<Accept>,
    pub(crate) narrator: Narrator,
}

/// What the driver holds between actions.
#[derive(Default)]
struct Held {
    /// The step that is under way. It ends with the event that says so.
    step: Option<BoxFuture<Event>>,
    closing: Option<oneshot::Sender<Leave>>,
    accepting: Option<JoinHandle<()>>,
    _socket_file: Option<Cleanup>,
}

impl Driver {
    pub(crate) async fn run(mut self, deadlines: Deadlines) -> Outcome {
        let origin = Instant::now();
        let roles = self.participants.iter().map(|participant| participant.role()).collect();
        let mut machine = Lifecycle::new(deadlines, roles, Duration::ZERO);
        let mut held = Held::default();
        loop {
            while let Some(action) = machine.poll_action() {
                self.narrator.action(&action, &self.participants);
                if let Action::Exit(status, by) = action {
                    return self.narrator.conclude(status, (origin + by).into_std());
                }
                self.perform(action, &mut held, deadlines).await;
            }
            let deadline = machine.poll_timeout().map(|time| origin + time);
            let event = self.next_event(machine.stage(), deadline, &mut held).await;
            machine.handle_event(event, origin.elapsed());
        }
    }

    async fn next_event(
        &mut self,
        stage: Stage,
        deadline: Option<Instant>,
        held: &mut Held,
    ) -> Event {
        let mut timer = pin!(async {
            match deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => pending().await,
            }
        });
        poll_fn(|cx| {
            if let Poll::Ready(Some(event)) = self.events.poll_recv(cx) {
                return Poll::Ready(event);
            }
            if let (Stage::Binding, Some(binding)) = (stage, &mut self.binding)
                && let Poll::Ready(sockets) = binding.as_mut().poll(cx)
            {
                return Poll::Ready(match sockets.and_then(|sockets| self.listen(sockets, held)) {
                    Ok(()) => Event::Bound,
                    Err(error) => Event::BindFailed(self.narrator.bind_error(&error)),
                });
            }
            if let (Stage::Draining(_) | Stage::Cancelling, Some(step)) = (stage, &mut held.step)
                && let Poll::Ready(event) = step.as_mut().poll(cx)
            {
                held.step = None;
                return Poll::Ready(event);
            }
            timer.as_mut().poll(cx).map(|()| Event::Timeout)
        })
        .await
    }

    fn listen(&mut self, sockets: Sockets, held: &mut Held) -> io::Result<()> {
        held._socket_file = sockets.cleanup;
        let listeners = sockets.listeners.into_iter().map(Listener::from_fd);
        let mut listeners = listeners.collect::<io::Result<Vec<_>>>()?;
        if let Some(Handover { sender, receiver }) = sockets.handover {
            listeners.push(Listener::from_handover(receiver)?);
            _ = self.handle.connections().handover.set(sender);
        }
        self.handle.set_listeners(&listeners);
        let (closing, closed) = oneshot::channel();
        held.closing = Some(closing);
        held.accepting = self.accept.take().map(|accept| accept(listeners, closed));
        Ok(())
    }

    async fn perform(&mut self, action: Action, held: &mut Held, deadlines: Deadlines) {
        let handle = self.handle.clone();
        let answer = |participant| Answer { participant, handle: handle.clone() };
        match action {
            Action::Start(index) => self.participants[index].start(answer(index)),
            Action::ShutDown(index) => self.participants[index].shut_down(answer(index)),
            Action::Abandon(index) => self.participants[index].abandon(),
            Action::Enter(phase) => {
                if phase == Phase::Delaying {
                    handle.connections().give(Order::Finish);
                }
                handle.enter(phase);
            }
            Action::Drain(leave) => {
                if leave == Leave::Stop {
                    handle.gate().close();
                }
                handle.connections().give(Order::Drain(leave, coarsetime::Instant::now()));
                if let (Some(closing), Some(accepting)) =
                    (held.closing.take(), held.accepting.take())
                {
                    handle.set_listeners(&[]);
                    _ = closing.send(leave);
                    held.step = Some(Box::pin(async move {
                        _ = accepting.await;
                        drained(&handle).await
                    }));
                }
            }
            Action::Cancel => {
                handle.gate().close();
                let left = handle.gate().snapshot();
                let tasks = self.foreign_tasks.clone().filter(|_| !left.is_empty());
                let places = match &tasks {
                    Some(tasks) => tasks.locate().await,
                    None => Default::default(),
                };
                self.narrator.cancelling(&left, &places);
                handle.connections().give(Order::Close);
                handle.cancel_background(left.len());
                held.step = Some(Box::pin(async move {
                    let grace = DISCONNECT_GRACE.min(deadlines.cancel / 4);
                    if let Some(tasks) = tasks
                        && timeout(grace, handle.gate().drained()).await.is_err()
                    {
                        tasks.cancel();
                    }
                    handle.gate().drained().await;
                    Event::Drained
                }));
            }
            Action::Warn(fault) => self.report(fault, false).await,
            Action::Fail(fault) => self.report(fault, true).await,
            // Binding is polled for as long as the machine waits for it, and `run` handles the exit.
            Action::Bind | Action::Exit(..) => {}
        }
    }

    async fn report(&mut self, fault: Fault, is_failure: bool) {
        let participant = fault.participant.map(|index| &self.participants[index]);
        let name = participant.map(|participant| participant.name());
        let locating =
            participant.filter(|_| fault.problem.is_timeout()).map(|stuck| stuck.locate());
        let place = match locating {
            Some(locating) => locating.await,
            None => None,
        };
        self.narrator.fault(name, &fault.problem, place, is_failure);
    }
}

/// Waits for a moment when there is neither registered work nor a connection with something to lose.
async fn drained(handle: &Handle) -> Event {
    loop {
        handle.gate().drained().await;
        handle.connections().settled().await;
        if handle.gate().in_flight() == 0 {
            return Event::Drained;
        }
    }
}
