//! An open WebSocket: pings, the stop notice and the closing handshake.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};

use super::alarm::Alarm;
use super::deflate::Deflate;
use super::reader::{Event, Reader};
use super::writer::Writer;
use super::{Close, Config, Message};

/// How long the peer has to answer our close. Hanging up while it still sends would reset the
/// connection, which can destroy our last messages.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// The same once the server is stopping, when a silent peer must not hold it up.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);

/// A message-level socket. Pings and the stop notice are handled while a method is being awaited.
pub struct WebSocket<IO = TokioIo<Upgraded>> {
    io: IO,
    reader: Reader,
    writer: Writer,
    config: Config,
    /// `None` once it has resolved.
    stop: Option<Alarm>,
    /// Its meaning depends on `state`.
    timer: Option<Alarm>,
    /// A write has failed. What the peer sent before that is still read.
    broken: bool,
    state: State,
}

enum State {
    Open { pinged: Option<Instant> },
    Closing(Close, Step),
}

/// What is left to do after our close frame.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Read up to the peer's close frame.
    AwaitEcho,
    /// Shut our side down. After a fault the input makes no sense, so `Discard` follows.
    HangUp {
        then_discard: bool,
    },
    Discard,
    Done,
}

impl<IO: AsyncRead + AsyncWrite + Unpin> WebSocket<IO> {
    pub(super) fn new(io: IO, config: &Config, deflate: Option<Deflate>, stop: Alarm) -> Self {
        Self {
            io,
            reader: Reader::new(config.max_size, deflate.is_some()),
            writer: Writer::new(deflate),
            config: *config,
            stop: Some(stop),
            timer: timer(config.ping_interval),
            broken: false,
            state: State::Open { pinged: None },
        }
    }

    /// The next message, or why there are no more. It is cancel-safe.
    pub async fn receive(&mut self) -> Result<Message, Close> {
        self.drive(Self::poll_receive).await
    }

    /// Sends a message, and waits until the connection has taken it.
    pub async fn send(&mut self, message: Message) -> Result<(), Close> {
        self.queue(message);
        self.drive(|socket, cx| match socket.poll_paused(cx) {
            Poll::Pending => socket.poll_flush(cx).map(Ok),
            ended => ended.map(Err),
        })
        .await
    }

    /// Closes the socket, unless that has begun, and waits for the closing handshake.
    pub async fn close(&mut self, close: Close) {
        self.start_close(close);
        poll_fn(|cx| self.poll_closed(cx)).await;
    }

    async fn drive<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self, &mut Context<'_>) -> Poll<Result<T, Close>>,
    ) -> Result<T, Close> {
        let result = poll_fn(|cx| poll(self, cx)).await;
        if result.is_err() {
            poll_fn(|cx| self.poll_closed(cx)).await;
        }
        result
    }

    /// Adds a message to the output, which the next poll writes. A closed socket drops it.
    pub fn queue(&mut self, message: Message) {
        if let State::Open { .. } = self.state {
            self.writer.message(message);
        }
    }

    /// Writes what is queued, and returns whether all of it went. If not, poll the socket again.
    pub fn try_flush(&mut self) -> bool {
        self.poll_flush(&mut Context::from_waker(Waker::noop())).is_ready() && !self.broken
    }

    /// Bytes that are queued and not yet written.
    pub fn unwritten(&self) -> usize {
        self.writer.unwritten()
    }

    /// Queues a close frame after the messages so far, unless the socket is closing already.
    pub fn start_close(&mut self, close: Close) {
        self.end(close, Step::AwaitEcho);
    }

    /// Writes what is queued and reads up to the next message. After an error, which comes as soon
    /// as either side closes, [`close`](Self::close) completes the handshake.
    pub fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Message, Close>> {
        // These come first, or a peer that never pauses would keep them out.
        self.close_if_stopping(cx);
        let _ = self.poll_flush(cx);
        while let State::Open { .. } = self.state {
            let Poll::Ready(event) = self.reader.poll_event(&mut self.io, cx) else { break };
            match event {
                Ok(Event::Message(message)) => return Poll::Ready(Ok(message)),
                Ok(Event::Ping(payload)) => self.writer.pong(payload),
                Ok(Event::Pong) => self.schedule_ping(),
                Ok(Event::Close(close)) => self.end(close, Step::HangUp { then_discard: false }),
                Err(close) if close == Close::LOST => self.end(close, Step::Done),
                Err(close) => self.end(close, Step::HangUp { then_discard: true }),
            }
        }
        self.poll_upkeep(cx, true).map(Err)
    }

    /// Like [`poll_receive`](Self::poll_receive), but reads nothing, which holds the peer back.
    pub fn poll_paused(&mut self, cx: &mut Context<'_>) -> Poll<Close> {
        self.close_if_stopping(cx);
        self.poll_upkeep(cx, false)
    }

    fn close_if_stopping(&mut self, cx: &mut Context<'_>) {
        if self.poll_stop(cx).is_ready() {
            self.start_close(Close::RESTART);
        }
    }

    fn poll_upkeep(&mut self, cx: &mut Context<'_>, reading: bool) -> Poll<Close> {
        while let State::Open { pinged } = self.state
            && self.poll_timer(cx).is_ready()
        {
            match pinged {
                None => self.ping(),
                Some(_) if self.peer_is_alive(reading) => self.schedule_ping(),
                Some(_) => self.end(Close::NO_PONG, Step::Done),
            }
        }
        if self.poll_flush(cx).is_ready() && self.broken {
            self.end(Close::LOST, Step::Done);
        }
        match &self.state {
            State::Open { .. } => Poll::Pending,
            State::Closing(close, _) => Poll::Ready(close.clone()),
        }
    }

    fn ping(&mut self) {
        (self.reader.heard, self.writer.drained) = (false, false);
        self.writer.ping();
        self.timer = timer(self.config.ping_timeout.or(self.config.ping_interval));
        self.state = State::Open { pinged: self.config.ping_timeout.map(|_| Instant::now()) };
    }

    fn schedule_ping(&mut self) {
        if let State::Open { pinged } = &mut self.state
            && let Some((pinged, interval)) = pinged.take().zip(self.config.ping_interval)
        {
            self.timer = timer(Some(interval.saturating_sub(pinged.elapsed())));
        }
    }

    /// A ping or its pong may wait behind a long message, so progress either way counts too.
    /// While we do not read, the most that a peer can show is that it takes our output.
    fn peer_is_alive(&self, reading: bool) -> bool {
        self.reader.heard || self.writer.drained || (!reading && self.unwritten() == 0)
    }

    fn end(&mut self, close: Close, next: Step) {
        if let State::Open { .. } = self.state {
            if close != Close::LOST || next != Step::Done {
                self.writer.close(&close);
            }
            self.timer = None;
            self.state = State::Closing(close, next);
        }
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.poll_stop(cx).is_ready() {
            self.timer = None;
        }
        while let State::Closing(close, step) = &self.state
            && *step != Step::Done
        {
            let (close, step) = (close.clone(), *step);
            // The server bounds a stalled write, so only waiting for the peer is timed here.
            ready!(self.poll_flush(cx));
            if self.timer.is_none() {
                self.timer =
                    timer(Some(if self.stop.is_some() { CLOSE_TIMEOUT } else { STOP_TIMEOUT }));
            }
            let next = match (step, self.poll_timer(cx)) {
                (Step::AwaitEcho, Poll::Ready(())) => Step::HangUp { then_discard: false },
                (Step::Discard, Poll::Ready(())) => Step::Done,
                _ => ready!(self.poll_step(step, cx)),
            };
            self.state = State::Closing(close, next);
        }
        Poll::Ready(())
    }

    fn poll_step(&mut self, step: Step, cx: &mut Context<'_>) -> Poll<Step> {
        Poll::Ready(match step {
            Step::AwaitEcho => match ready!(self.reader.poll_event(&mut self.io, cx)) {
                Ok(Event::Close(_)) => Step::HangUp { then_discard: false },
                Ok(_) => Step::AwaitEcho,
                Err(_) => Step::HangUp { then_discard: true },
            },
            Step::HangUp { then_discard } => match ready!(Pin::new(&mut self.io).poll_shutdown(cx))
            {
                Ok(()) if then_discard => Step::Discard,
                _ => Step::Done,
            },
            Step::Discard => {
                return self.reader.poll_discard(&mut self.io, cx).map(|()| Step::Done);
            }
            Step::Done => Step::Done,
        })
    }

    /// Ready when nothing is left to write, or nothing more can be.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if ready!(self.writer.poll_flush(&mut self.io, cx)).is_err() {
            (self.writer, self.broken) = (Writer::new(None), true);
        }
        Poll::Ready(())
    }

    /// Ready once, when the stop notice comes.
    fn poll_stop(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let stopped = self.stop.take_if(|stop| stop.poll(cx).is_ready());
        stopped.map_or(Poll::Pending, |_| Poll::Ready(()))
    }

    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.timer.as_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
    }
}

fn timer(duration: Option<Duration>) -> Option<Alarm> {
    duration.map(|duration| Alarm::new(sleep(duration)))
}
