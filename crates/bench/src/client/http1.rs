//! HTTP/1.1 straight on the parser: a general client would cost as much as the server it measures.

use std::io;
use std::mem::MaybeUninit;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::{Buf, BytesMut};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Io, Then};
use crate::exchange::{BodyCheck, Exchange};

const LONGEST_HEAD: usize = 16 * 1024;

pub struct Connection {
    io: Box<dyn Io>,
    unread: BytesMut,
    read_size: usize,
}

struct Head {
    size: usize,
    chunked: bool,
    closes: bool,
}

impl Connection {
    pub fn new(io: Box<dyn Io>, exchange: &Exchange) -> Self {
        let read_size = (exchange.reply.len() + 1024).min(64 * 1024);
        Self { io, unread: BytesMut::new(), read_size }
    }

    pub(super) async fn run(
        &mut self,
        request: &[u8],
        exchange: &Exchange,
        pauses: Option<&mut fastrand::Rng>,
    ) -> Result<Then> {
        match pauses {
            None => self.send(request).await?,
            Some(random) => {
                let (start, rest) = request.split_at(random.usize(1..request.len()));
                for part in [start, rest] {
                    self.send(part).await?;
                    tokio::time::sleep(Duration::from_millis(random.u64(0..500))).await;
                }
            }
        }

        let head = loop {
            self.read_more().await?;
            if let Some(head) = parse_head(&self.unread, exchange)? {
                break head;
            }
        };
        self.unread.advance(head.size);

        let mut body = exchange.check_body();
        if head.chunked {
            self.read_chunks(&mut body).await?;
        } else {
            self.read_body(exchange.reply.len(), &mut body).await?;
        }
        body.finish()?;

        let closes = head.closes || exchange.closes();
        if closes {
            // Let the server close first, as it would for a real client. How it does so is its affair.
            let _ = self.io.read_buf(&mut self.unread).await;
        }
        ensure!(self.unread.is_empty(), "{} bytes followed the response", self.unread.len());
        Ok(if closes { Then::Reconnect } else { Then::Reuse })
    }

    async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.io.write_all(bytes).await?;
        self.io.flush().await
    }

    async fn read_more(&mut self) -> Result<()> {
        ensure!(self.unread.len() < LONGEST_HEAD, "a head or a chunk size has no end");
        self.unread.reserve(self.read_size);
        let read = self.io.read_buf(&mut self.unread).await?;
        ensure!(read > 0, "the connection closed before the response was complete");
        Ok(())
    }

    async fn read_body(&mut self, mut left: usize, body: &mut BodyCheck<'_>) -> Result<()> {
        loop {
            let at_hand = left.min(self.unread.len());
            body.feed(&self.unread[..at_hand])?;
            self.unread.advance(at_hand);
            left -= at_hand;
            if left == 0 {
                return Ok(());
            }
            self.read_more().await?;
        }
    }

    async fn read_chunks(&mut self, body: &mut BodyCheck<'_>) -> Result<()> {
        loop {
            let parsed = httparse::parse_chunk_size(&self.unread).ok().context("bad chunk size")?;
            let Status::Complete((line, size)) = parsed else {
                self.read_more().await?;
                continue;
            };
            self.unread.advance(line);
            self.read_body(size.try_into()?, body).await?;
            while self.unread.len() < 2 {
                self.read_more().await?;
            }
            ensure!(self.unread.starts_with(b"\r\n"), "a chunk is longer than its size");
            self.unread.advance(2);
            if size == 0 {
                return Ok(());
            }
        }
    }
}

fn parse_head(bytes: &[u8], exchange: &Exchange) -> Result<Option<Head>> {
    let mut slots = [const { MaybeUninit::uninit() }; 32];
    let mut response = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let Status::Complete(size) =
        parser.parse_response_with_uninit_headers(&mut response, bytes, &mut slots)?
    else {
        return Ok(None);
    };
    let header = |name: &str| {
        let found = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        found.map(|header| header.value)
    };
    exchange.check_head(response.code.unwrap_or_default(), header("content-type"))?;
    let chunked = match (header("content-length"), header("transfer-encoding")) {
        (Some(length), None) => exchange.check_length(length).map(|()| false)?,
        (None, Some(b"chunked")) => true,
        _ => bail!("the response needs either a content-length or chunks"),
    };
    let closes = header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
    Ok(Some(Head { size, chunked, closes }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n";

    /// The verdict on `response` when it arrives at most `step` bytes at a time.
    async fn check(response: String, step: usize) -> Result<Then> {
        let (near, mut far) = tokio::io::duplex(step);
        tokio::spawn(async move { far.write_all(response.as_bytes()).await });
        let exchange = Exchange::get("/", "hello");
        Connection::new(Box::new(near), &exchange).run(b"", &exchange, None).await
    }

    #[tokio::test]
    async fn right_answers_pass_however_they_are_split() {
        for (rest, then) in [
            ("content-length: 5\r\n\r\nhello", Then::Reuse),
            ("transfer-encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n", Then::Reuse),
            ("connection: close\r\ncontent-length: 5\r\n\r\nhello", Then::Reconnect),
        ] {
            for step in [1, 7, 4096] {
                assert_eq!(check(format!("{HEAD}{rest}"), step).await.unwrap(), then, "{rest}");
            }
        }
    }

    #[tokio::test]
    async fn each_wrong_answer_is_named() {
        let chunked = format!("{HEAD}transfer-encoding: chunked\r\n\r\n");
        let right = format!("{HEAD}content-length: 5\r\n\r\nhello");
        for (response, complaint) in [
            (right.replace("200", "503"), "status 503"),
            (right.replace("text/plain", "text/html"), "content-type"),
            (right.replace("5\r", "4\r"), "content-length \"4\""),
            (right.replace("hello", "hellO"), "body differs"),
            (right.replace("hello", "hell"), "closed before"),
            (right.replace("hello", "hello!"), "1 bytes followed"),
            (format!("{HEAD}\r\nhello"), "either a content-length or chunks"),
            (format!("{chunked}2\r\nhe\r\n0\r\n\r\n"), "3 bytes early"),
            (format!("{chunked}6\r\nhello!\r\n0\r\n\r\n"), "body differs"),
            (format!("{chunked}2\r\nhello\r\n0\r\n\r\n"), "longer than its size"),
            (format!("{chunked}5\r\nhello\r\n"), "closed before"),
        ] {
            let error = check(response, 4096).await.unwrap_err().to_string();
            assert!(error.contains(complaint), "{error:?} lacks {complaint:?}");
        }
    }
}
