//! An HTTP/2 connection: hyper, the tasks of its streams, and GOAWAY.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Waker};

use hyper::rt::Executor;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::TokioIo;

use super::front::Front;
use super::transport::Transport;
use super::watch::{Activity, Watch};
use super::{Shared, linger};
use crate::{App, BoxFuture};

const STREAM_WINDOW: u32 = 1 << 20;
/// Many times a stream's, so that uploads that nobody reads do not stall the others.
const CONNECTION_WINDOW: u32 = 64 * STREAM_WINDOW;

impl Shared {
    pub(super) async fn serve_http2<S: App>(
        &self,
        mut transport: Transport,
        front: Front<S>,
        watch: &mut Watch,
    ) {
        let connection = watch.connection.clone();
        let mut http = Builder::new(Streams)
            .max_header_list_size(self.config.limits.request_head.try_into().unwrap_or(u32::MAX))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .auto_date_header(self.config.date_header)
            .serve_connection(TokioIo::new(&mut transport), front);
        let mut held = Vec::new();
        let mut has_said_goaway = false;
        let ending = loop {
            let ending = watch.over(|cx| {
                let is_ending = connection.is_closing.get() || connection.has_order.get();
                if is_ending && !std::mem::replace(&mut has_said_goaway, true) {
                    Pin::new(&mut http).graceful_shutdown();
                }
                let mut poll = |cx: &mut Context<'_>| Pin::new(&mut http).poll(cx);
                if self.has_foreign_tasks {
                    hold_new_streams(&mut held, cx, poll)
                } else {
                    poll(cx)
                }
            });
            match ending.await {
                // GOAWAY tells the peer which of its requests, if any cross with it, were not started.
                Err(Some(Activity::Idle | Activity::Silent)) if !has_said_goaway => {
                    connection.is_closing.set(true);
                    watch.begin_goaway();
                }
                ending => break ending,
            }
        };
        drop((http, held));
        // The peer goes on opening its window while it reads the last responses.
        if matches!(ending, Ok(Ok(()))) {
            linger(transport.socket(), watch).await;
        }
    }
}

thread_local! {
    /// `Some` while a connection that holds its new streams is being polled.
    static NEW_STREAMS: RefCell<Option<Vec<BoxFuture<()>>>> = const { RefCell::new(None) };
}

/// Spawns a task for each stream that is not to be held.
#[derive(Clone, Copy)]
struct Streams;

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Streams {
    fn execute(&self, stream: F) {
        NEW_STREAMS.with_borrow_mut(|held| match held {
            Some(held) => held.push(Box::pin(stream)),
            None => _ = tokio::spawn(stream),
        });
    }
}

/// Runs what is `held`, and holds the streams that `poll` begins until the runtime has had a break.
/// Most foreign tasks answer in that break, and their streams then need no task.
fn hold_new_streams<T>(
    held: &mut Vec<BoxFuture<()>>,
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> T,
) -> T {
    for mut stream in held.drain(..) {
        if stream.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::spawn(stream);
        }
    }
    NEW_STREAMS.set(Some(std::mem::take(held)));
    let polled = poll(cx);
    *held = NEW_STREAMS.take().unwrap_or_default();
    if !held.is_empty() {
        _ = pin!(tokio::task::yield_now()).poll(cx);
    }
    polled
}
