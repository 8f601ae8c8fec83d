//! HTTP/2 on h2's frame codec. Its full client costs more for each request than a fast server
//! does, so this one keeps less state: it opens a batch of streams and waits for them all.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use h2::frame::{Data, Frame, Headers, Ping, Pseudo, Settings, StreamId, WindowUpdate};
use h2::{Codec, Reason};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use tokio::io::AsyncWriteExt;

use super::{Io, Script, Then};
use crate::exchange::{BodyCheck, Exchange, HOST};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const INITIAL_WINDOW: usize = 65_535;
const WIDE_WINDOW: u32 = 1 << 30;

pub struct Connection {
    codec: Codec<Box<dyn Io>, Bytes>,
    target: Pseudo,
    next_stream: u32,
    send_window: usize,
    /// Bytes received that the server has not been given credit for.
    uncredited: u32,
    /// From a graceful GOAWAY: later streams were never started (RFC 9113, section 6.8).
    last_stream: Option<u32>,
}

enum Stream<'a> {
    Head,
    Body(BodyCheck<'a>),
    Done,
}

impl Connection {
    pub async fn open(script: &Script) -> Result<Self> {
        let mut io = script.dial().await?;
        io.write_all(PREFACE).await?;
        let scheme = if script.tls.is_some() { "https" } else { "http" };
        let uri = format!("{scheme}://{HOST}{}", script.exchange.path).parse()?;
        let mut connection = Self {
            codec: Codec::new(io),
            target: Pseudo::request(script.exchange.method(), uri, None),
            next_stream: 1,
            send_window: INITIAL_WINDOW,
            uncredited: 0,
            last_stream: None,
        };
        let mut settings = Settings::default();
        settings.set_initial_window_size(Some(WIDE_WINDOW));
        connection.queue(settings).await;
        connection.queue(WindowUpdate::new(StreamId::zero(), WIDE_WINDOW)).await;
        Ok(connection)
    }

    /// A request body has to fit one frame, and a batch of them half of the initial window.
    pub(super) async fn run(&mut self, exchange: &Exchange, batch: usize) -> Result<Then> {
        while self.send_window < batch * exchange.body.len() && self.last_stream.is_none() {
            self.next_frame().await?;
        }
        if self.last_stream.is_some() {
            return Ok(Then::RepeatElsewhere);
        }
        let first = self.next_stream;
        for _ in 0..batch {
            self.request(exchange).await;
        }

        let place = |id: StreamId| (u32::from(id).wrapping_sub(first) / 2) as usize;
        let mut streams: Vec<_> = (0..batch).map(|_| Stream::Head).collect();
        while streams.iter().any(|stream| !matches!(stream, Stream::Done)) {
            let (id, frame) = match self.next_frame().await? {
                Some(Frame::Headers(head)) => (head.stream_id(), Frame::Headers(head)),
                Some(Frame::Data(data)) => (data.stream_id(), Frame::Data(data)),
                _ => {
                    let started = |last| (first..=last).step_by(2).size_hint().0;
                    streams.truncate(self.last_stream.map_or(batch, started));
                    continue;
                }
            };
            let stream = streams.get_mut(place(id)).context("a frame on an unknown stream")?;
            *stream = std::mem::replace(stream, Stream::Done).advance(frame, exchange)?;
        }
        Ok(if streams.len() == batch { Then::Reuse } else { Then::RepeatElsewhere })
    }

    async fn request(&mut self, exchange: &Exchange) {
        let id = StreamId::from(self.next_stream);
        self.next_stream += 2;
        let Pseudo { method, scheme, authority, path, .. } = &self.target;
        let (method, scheme) = (method.clone(), scheme.clone());
        let (authority, path) = (authority.clone(), path.clone());
        let target = Pseudo { method, scheme, authority, path, ..Pseudo::default() };
        let mut fields = HeaderMap::new();
        for (name, value) in exchange.headers {
            fields.append(*name, HeaderValue::from_static(value));
        }
        let mut head = Headers::new(id, target, fields);
        if exchange.body.is_empty() {
            head.set_end_stream();
            return self.queue(head).await;
        }
        let mut body = Data::new(id, exchange.body.clone());
        body.set_end_stream(true);
        self.send_window -= exchange.body.len();
        self.queue(head).await;
        self.queue(body).await;
    }

    /// A failed write is left for the next read to explain: a GOAWAY may be waiting there.
    async fn queue(&mut self, frame: impl Into<Frame>) {
        let _ = self.codec.feed(frame.into()).await;
    }

    /// Reads one frame. Those that concern the connection are dealt with here, and give `None`.
    async fn next_frame(&mut self) -> Result<Option<Frame>> {
        if self.uncredited > WIDE_WINDOW / 2 {
            let credit = std::mem::take(&mut self.uncredited);
            self.queue(WindowUpdate::new(StreamId::zero(), credit)).await;
        }
        let _ = SinkExt::flush(&mut self.codec).await;
        let frame = self.codec.next().await.context("the connection closed with streams open")?;
        match frame.map_err(|error| anyhow!("HTTP/2: {error}"))? {
            frame @ Frame::Headers(_) => return Ok(Some(frame)),
            Frame::Data(data) => {
                self.uncredited += data.payload().len() as u32;
                return Ok(Some(data.into()));
            }
            Frame::Settings(settings) if !settings.is_ack() => self.queue(Settings::ack()).await,
            Frame::Ping(ping) if !ping.is_ack() => self.queue(Ping::pong(*ping.payload())).await,
            Frame::WindowUpdate(update) if update.stream_id().is_zero() => {
                self.send_window += update.size_increment() as usize;
            }
            Frame::GoAway(notice) => {
                ensure!(notice.reason() == Reason::NO_ERROR, "GOAWAY: {}", notice.reason());
                self.last_stream = Some(notice.last_stream_id().into());
            }
            Frame::Reset(reset) => bail!("a stream was reset: {}", reset.reason()),
            _ => {}
        }
        Ok(None)
    }
}

impl<'a> Stream<'a> {
    fn advance(self, frame: Frame, exchange: &'a Exchange) -> Result<Self> {
        let (body, ended) = match (self, frame) {
            (Self::Head, Frame::Headers(head)) => {
                let ended = head.is_end_stream();
                let (pseudo, fields) = head.into_parts();
                let field = |name| fields.get(name).map(HeaderValue::as_bytes);
                exchange.check_head(pseudo.status.map_or(0, u16::from), field(CONTENT_TYPE))?;
                field(CONTENT_LENGTH).map(|length| exchange.check_length(length)).transpose()?;
                (exchange.check_body(), ended)
            }
            (Self::Body(mut body), Frame::Data(data)) => {
                body.feed(data.payload())?;
                (body, data.is_end_stream())
            }
            (_, frame) => bail!("a frame out of order: {frame:?}"),
        };
        if ended { body.finish().map(|()| Self::Done) } else { Ok(Self::Body(body)) }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::client::Protocol;

    /// A batch of three against h2's own server, which answers with `reply` or else resets.
    async fn check(reply: Option<&'static str>) -> Result<Then> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let exchange = Exchange::post("/", "question".into(), "answer");
        let script = Script::new(listener.local_addr()?, None, Protocol::Http2(3), exchange);
        tokio::spawn(async move {
            let mut server = h2::server::handshake(listener.accept().await?.0).await?;
            while let Some((_request, mut respond)) = server.accept().await.transpose()? {
                let head = http::Response::builder().header(CONTENT_TYPE, "text/plain").body(())?;
                match reply {
                    Some(reply) => {
                        respond.send_response(head, false)?.send_data(reply.into(), true)?
                    }
                    None => respond.send_reset(Reason::INTERNAL_ERROR),
                }
            }
            anyhow::Ok(())
        });
        Connection::open(&script).await?.run(&script.exchange, 3).await
    }

    #[tokio::test]
    async fn only_the_right_answer_passes() {
        assert_eq!(check(Some("answer")).await.unwrap(), Then::Reuse);
        for (reply, complaint) in
            [(Some("answeR"), "differs"), (Some("ans"), "early"), (None, "reset")]
        {
            let error = check(reply).await.unwrap_err().to_string();
            assert!(error.contains(complaint), "{error:?} lacks {complaint:?}");
        }
    }
}
