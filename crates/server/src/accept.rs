//! The accept loop.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use servery_lifespan_core::Leave;
use tokio::sync::oneshot;

use crate::App;
use crate::connection::Shared;
use crate::listen::Listener;
use crate::siblings::{Siblings, Turns};
use crate::standstill::Standstill;

/// The wait after an accept fails for want of descriptors or memory. Connections queue meanwhile.
const PAUSE: Duration = Duration::from_millis(50);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);
/// Above any backlog. It ends the last round of accepting even while clients keep coming.
const LAST_ROUND: usize = 1 << 16;

/// Says when it is a good moment to take a connection.
pub(crate) type Readiness = Box<dyn FnMut(&mut Context<'_>) -> Poll<()> + Send>;

/// Accepts until `closing` resolves, and then closes the listeners.
pub(crate) async fn accept<S: App>(
    listeners: Vec<Listener>,
    stack: S,
    shared: Arc<Shared>,
    mut readiness: Readiness,
    siblings: Option<Siblings>,
    closing: oneshot::Receiver<Leave>,
) {
    let mut closing = pin!(closing);
    let mut last_complaint = None::<Instant>;
    let mut turn = 0;
    let mut turns = siblings.map(Turns::new);
    let mut standstill = siblings.map(Standstill::new);
    let leave = loop {
        let next = poll_fn(|cx| {
            if let Poll::Ready(leave) = closing.as_mut().poll(cx) {
                return Poll::Ready(Err(leave.ok()));
            }
            if readiness(cx).is_pending() {
                let Some(standstill) = standstill.as_mut().filter(|_| shared.can_triage()) else {
                    return Poll::Pending;
                };
                let accepted;
                (turn, accepted) = ready!(standstill.poll_accept(cx, &listeners));
                return Poll::Ready(Ok(accepted));
            }
            standstill.iter_mut().for_each(Standstill::end);
            let out_of_turn = match &mut turns {
                Some(turns) => ready!(turns.poll_turn(cx, &listeners)),
                None => false,
            };
            for _ in &listeners {
                turn = (turn + 1) % listeners.len();
                if let Poll::Ready(accepted) = listeners[turn].poll_accept(cx) {
                    turns.iter_mut().for_each(|turns| turns.accepted(out_of_turn));
                    return Poll::Ready(Ok(accepted));
                }
            }
            Poll::Pending
        });
        match next.await {
            Err(leave) => break leave,
            Ok(Ok((stream, client))) => {
                let local = listeners[turn].local_address_of(&stream);
                shared.spawn(stack.clone(), stream, client, local);
            }
            Ok(Err(error)) if has_client_left(&error) => {}
            Ok(Err(error)) => {
                if last_complaint.is_none_or(|time| time.elapsed() >= COMPLAINT_INTERVAL) {
                    last_complaint = Some(Instant::now());
                    let help = "new connections wait until others close; if this is the limit on open files, raise it (ulimit -n)";
                    tracing::error!(help, "Cannot accept a connection: {error}");
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    };
    // Closing a listener resets its backlog, unless a successor shares it.
    if leave == Some(Leave::Stop) {
        for listener in &listeners {
            let attempts = (0..LAST_ROUND).map(|_| listener.accept_now());
            let waiting = attempts.filter(|attempt| !attempt.as_ref().is_err_and(has_client_left));
            for (stream, client) in waiting.map_while(Result::ok) {
                let local = listener.local_address_of(&stream);
                shared.spawn(stack.clone(), stream, client, local);
            }
        }
    }
}

fn has_client_left(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset)
}
