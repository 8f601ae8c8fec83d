//! A request, and the only answer to it that counts.

use anyhow::{Result, ensure};
use bytes::Bytes;

pub const HOST: &str = "localhost";

/// On a WebSocket, `body` is the message sent and `reply` the one expected.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub path: &'static str,
    pub headers: &'static [(&'static str, &'static str)],
    pub body: Bytes,
    pub status: u16,
    pub content_type: &'static str,
    pub reply: Bytes,
}

/// The same bytes as `pattern` in `apps/plain.py`.
pub fn pattern(size: usize) -> Bytes {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size.div_ceil(251));
    bytes.truncate(size);
    bytes.into()
}

impl Exchange {
    pub fn get(path: &'static str, reply: impl Into<Bytes>) -> Self {
        Self::post(path, Bytes::new(), reply)
    }

    pub fn post(path: &'static str, body: Bytes, reply: impl Into<Bytes>) -> Self {
        let reply = reply.into();
        Self { path, headers: &[], body, status: 200, content_type: "text/plain", reply }
    }

    pub fn greeting(path: &'static str) -> Self {
        Self::get(path, "Hello, world!")
    }

    pub fn echo(path: &'static str, size: usize) -> Self {
        let body = pattern(size);
        Self::post(path, body.clone(), body)
    }

    pub fn upload(size: usize) -> Self {
        Self::post("/upload", pattern(size), size.to_string())
    }

    pub fn method(&self) -> http::Method {
        if self.body.is_empty() { http::Method::GET } else { http::Method::POST }
    }

    pub fn closes(&self) -> bool {
        self.headers.contains(&("connection", "close"))
    }

    /// The whole request as HTTP/1.1 bytes.
    pub fn to_http1(&self) -> Bytes {
        let mut head = format!("{} {} HTTP/1.1\r\nhost: {HOST}\r\n", self.method(), self.path);
        for (name, value) in self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        if !self.body.is_empty() {
            head += &format!("content-length: {}\r\n", self.body.len());
        }
        [head.as_bytes(), b"\r\n", &self.body].concat().into()
    }

    pub fn check_head(&self, status: u16, content_type: Option<&[u8]>) -> Result<()> {
        ensure!(status == self.status, "status {status} instead of {}", self.status);
        ensure!(
            content_type == Some(self.content_type.as_bytes()),
            "content-type {:?} instead of {:?}",
            content_type.map(String::from_utf8_lossy),
            self.content_type
        );
        Ok(())
    }

    pub fn check_length(&self, declared: &[u8]) -> Result<()> {
        let declared = str::from_utf8(declared)?;
        let length = self.reply.len();
        ensure!(declared.parse() == Ok(length), "content-length {declared:?} instead of {length}");
        Ok(())
    }

    pub fn check_body(&self) -> BodyCheck<'_> {
        BodyCheck { unseen: &self.reply }
    }
}

/// Compares a body piece by piece, so that a large one is never held.
pub struct BodyCheck<'a> {
    unseen: &'a [u8],
}

impl BodyCheck<'_> {
    pub fn feed(&mut self, piece: &[u8]) -> Result<()> {
        ensure!(self.unseen.starts_with(piece), "the body differs from the one expected");
        self.unseen = &self.unseen[piece.len()..];
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.unseen.is_empty(), "the body ended {} bytes early", self.unseen.len());
        Ok(())
    }
}
