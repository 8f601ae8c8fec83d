//! The app as a tower service. All of this runs in ticks.

use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::Stream;
use http::header::TE;
use http::{Request, Response, Version};
use http_body::{Body, Frame, SizeHint};
use servery_server::RequestBody;
use tokio::fs::File;
use tokio::io::{AsyncReadExt, Take};
use tokio_util::io::ReaderStream;

use crate::exchange::{Exchange, HIGH_WATER, Stage, State};
use crate::lock::Lock;
use crate::mailbox::{Mailbox, Work};

const FILE_CHUNK: usize = 256 * 1024;
/// Each unread chunk of a request, however small, may keep a whole read buffer alive.
const MOST_CHUNKS: usize = 16;

/// Queues each request for the loop thread, which runs the app in a task of its own.
#[derive(Clone)]
pub struct Asgi(pub &'static Mailbox);

impl tower::Service<Request<RequestBody>> for Asgi {
    type Response = Response<ResponseBody>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<RequestBody>) -> ResponseFuture {
        let (head, mut body) = request.into_parts();
        let (peer, id) = body.take_for_task().expect("the server has foreign tasks");
        let drops_trailers = head.version == Version::HTTP_2 && !head.headers.contains_key(TE);
        let state = Lock::new(State::new(body.is_end_stream(), drops_trailers));
        let exchange = Arc::new(Exchange { state, mailbox: self.0, peer, id });
        if head.version == Version::HTTP_2 && !body.is_end_stream() {
            // The stream is first polled after the app has started, which would find no body.
            let cx = &mut Context::from_waker(Waker::noop());
            _ = pump(&exchange, &mut exchange.state.lock(), &mut body, cx);
        }
        self.0.inbox.lock().push(Work::Start(head, exchange.clone()));
        ResponseFuture { exchange: Some(exchange), body }
    }
}

/// Moves the request's body to the app, as far as the app has room. Ready when there is no more.
#[inline]
fn pump(
    exchange: &Exchange,
    state: &mut State,
    body: &mut RequestBody,
    cx: &mut Context<'_>,
) -> Poll<()> {
    while !(state.inbound.is_ended || state.is_over()) {
        let inbound = &mut state.inbound;
        let polled = match (inbound.length < HIGH_WATER, inbound.is_wanted) {
            (false, _) => Poll::Pending,
            (true, false) => body.poll_ahead(cx),
            (true, true) => Pin::new(&mut *body).poll_frame(cx),
        };
        match polled {
            Poll::Pending => {
                inbound.pump = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Poll::Ready(Some(Err(_))) => exchange.disconnect(state),
            Poll::Ready(frame) => {
                let chunk = frame.and_then(|frame| frame.ok()?.into_data().ok());
                inbound.length += chunk.as_ref().map_or(0, Bytes::len);
                inbound.chunks.extend(chunk.filter(|chunk| !chunk.is_empty()));
                if inbound.chunks.len() > MOST_CHUNKS {
                    inbound.chunks = vec![inbound.chunks.concat().into()];
                }
                inbound.is_ended = body.is_end_stream();
                if inbound.is_ended || inbound.length > 0 {
                    inbound.is_wanted = false;
                    exchange.mailbox.wake(&mut inbound.readers);
                }
            }
        }
    }
    Poll::Ready(())
}

pub struct ResponseFuture {
    /// `None` once the response has taken over.
    exchange: Option<Arc<Exchange>>,
    body: RequestBody,
}

impl Future for ResponseFuture {
    type Output = Result<Response<ResponseBody>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let exchange = this.exchange.as_ref().expect("a future is not polled after it is ready");
        let mut state = exchange.state.lock();
        let is_uploading = pump(exchange, &mut state, &mut this.body, cx).is_pending();
        let outbound = &mut state.outbound;
        let Some(head) = outbound.head.take() else {
            outbound.connection.get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
            return Poll::Pending;
        };
        let first = outbound.pop().unwrap_or_default();
        let is_whole = is_all_taken(&state);
        exchange.keep_registered(&mut state);
        exchange.mailbox.wake(&mut state.outbound.writers);
        drop(state);

        let exchange = this.exchange.take().filter(|_| !is_whole);
        if let (true, Some(exchange)) = (is_uploading, exchange.clone()) {
            // hyper does not poll a response that it cannot write, and the upload must go on.
            let mut body = std::mem::take(&mut this.body);
            tokio::spawn(poll_fn(move |cx| {
                pump(&exchange, &mut exchange.state.lock(), &mut body, cx)
            }));
        }
        Poll::Ready(Ok(head.map(|()| ResponseBody { first, rest: exchange, file: None })))
    }
}

impl Drop for ResponseFuture {
    #[inline]
    fn drop(&mut self) {
        let Some(exchange) = &self.exchange else { return };
        let mut state = exchange.state.lock();
        // A client that sends its request and leaves at once still has it delivered.
        state.inbound.is_wanted = false;
        _ = pump(exchange, &mut state, &mut self.body, &mut Context::from_waker(Waker::noop()));
        exchange.keep_registered(&mut state);
        exchange.disconnect(&mut state);
    }
}

#[inline]
fn is_all_taken(state: &State) -> bool {
    let outbound = &state.outbound;
    outbound.stage == Stage::Complete
        && outbound.queued() == 0
        && outbound.file.is_none()
        && outbound.trailers.is_none()
}

pub struct ResponseBody {
    /// What the app had sent by the time the head went out. Most often that is all.
    first: Bytes,
    rest: Option<Arc<Exchange>>,
    file: Option<Box<ReaderStream<Take<File>>>>,
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        if !this.first.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut this.first)))));
        }
        if let Some(file) = &mut this.file {
            match ready!(Pin::new(file).poll_next(cx)) {
                Some(chunk) => return Poll::Ready(Some(chunk.map(Frame::data))),
                None => this.file = None,
            }
        }
        let Some(exchange) = &this.rest else { return Poll::Ready(None) };
        let mut state = exchange.state.lock();
        let frame = if let Some(chunk) = state.outbound.pop() {
            if !state.outbound.is_full() {
                exchange.mailbox.wake(&mut state.outbound.writers);
            }
            Some(Frame::data(chunk))
        } else if let Some((file, length)) = state.outbound.file.take() {
            drop(state);
            this.file = Some(Box::new(ReaderStream::with_capacity(
                File::from_std(file).take(length),
                FILE_CHUNK,
            )));
            return Pin::new(this).poll_frame(cx);
        } else if state.is_gone || state.outbound.stage == Stage::Aborted {
            return Poll::Ready(Some(Err(io::Error::other("the response was cut short"))));
        } else if state.outbound.stage == Stage::Complete {
            state.outbound.trailers.take().map(|trailers| Frame::trailers(*trailers))
        } else {
            state.outbound.connection = Some(cx.waker().clone());
            return Poll::Pending;
        };
        let is_last = is_all_taken(&state);
        drop(state);
        if is_last {
            this.rest = None;
        }
        Poll::Ready(frame.map(Ok))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.first.is_empty() && self.rest.is_none()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match self.rest {
            None => SizeHint::with_exact(self.first.len() as u64),
            Some(_) => SizeHint::new(),
        }
    }
}

impl Drop for ResponseBody {
    #[inline]
    fn drop(&mut self) {
        let Some(exchange) = self.rest.take() else { return };
        let mut state = exchange.state.lock();
        let outbound = &state.outbound;
        let is_satisfied =
            outbound.is_bodiless || (outbound.promised == Some(0) && outbound.queued() == 0);
        if state.is_over() {
            return exchange.mailbox.wake(&mut state.outbound.writers);
        }
        if !is_satisfied {
            return exchange.disconnect(&mut state);
        }
        drop(state);
        // hyper needs no more of it, but the app has messages left and its client is still there.
        tokio::spawn(async move {
            let mut closed = pin!(exchange.peer.connection.closed());
            poll_fn(|cx| {
                let mut state = exchange.state.lock();
                if !state.is_over() {
                    state.outbound.connection = Some(cx.waker().clone());
                    ready!(closed.as_mut().poll(cx));
                    exchange.disconnect(&mut state);
                }
                Poll::Ready(())
            })
            .await;
        });
    }
}
