//! A client that repeats one exchange, checks each answer, and never retries a request.

mod http1;
mod http2;
mod websocket;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::certificate::Certificate;
use crate::exchange::{Exchange, HOST};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    /// In batches of this many streams on each connection.
    Http2(usize),
    /// Each message comes back on this many sockets: one for an echo, more for a broadcast.
    WebSocket(usize),
}

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// What all the clients of one load share.
pub struct Script {
    address: SocketAddr,
    tls: Option<TlsConnector>,
    protocol: Protocol,
    exchange: Exchange,
    http1_request: Bytes,
}

impl Script {
    pub fn new(
        address: SocketAddr,
        trusted: Option<&Certificate>,
        protocol: Protocol,
        exchange: Exchange,
    ) -> Arc<Self> {
        let alpn = if matches!(protocol, Protocol::Http2(_)) { "h2" } else { "http/1.1" };
        let tls = trusted.map(|certificate| certificate.connector(alpn));
        Arc::new(Self { address, tls, protocol, http1_request: exchange.to_http1(), exchange })
    }

    async fn dial(&self) -> Result<Box<dyn Io>> {
        let tcp = TcpStream::connect(self.address).await.context("could not connect")?;
        tcp.set_nodelay(true)?;
        // No TIME_WAIT, or a few trials with 10,000 connections would use up the ports.
        tcp.set_zero_linger()?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(HOST.try_into()?, tcp).await?),
            None => Box::new(tcp),
        })
    }
}

/// Whether a connection can carry another exchange.
#[derive(Debug, PartialEq)]
enum Then {
    Reuse,
    Reconnect,
    /// The server said, in the protocol's own way, that it would not take this exchange.
    RepeatElsewhere,
}

enum Connection {
    Http1(http1::Connection),
    Http2(Box<http2::Connection>),
    WebSocket(websocket::Room),
}

pub struct Client {
    script: Arc<Script>,
    connection: Option<Connection>,
    pauses: Option<fastrand::Rng>,
}

impl Client {
    pub fn new(script: Arc<Script>) -> Self {
        Self { script, connection: None, pauses: None }
    }

    /// A client that, on HTTP/1.1, pauses within each request and again before it reads.
    pub fn slow(script: Arc<Script>, seed: u64) -> Self {
        Self { pauses: Some(fastrand::Rng::with_seed(seed)), ..Self::new(script) }
    }

    /// How many requests one exchange makes.
    pub fn batch(&self) -> usize {
        if let Protocol::Http2(streams) = self.script.protocol { streams } else { 1 }
    }

    pub async fn exchange(&mut self) -> Result<()> {
        let (script, batch) = (&*self.script, self.batch());
        loop {
            let connection = match &mut self.connection {
                Some(connection) => connection,
                // Boxed, so that a handshake's state does not weigh on every exchange.
                empty => empty.insert(Box::pin(connect(script)).await?),
            };
            let then = match connection {
                Connection::Http1(http1) => {
                    http1.run(&script.http1_request, &script.exchange, self.pauses.as_mut()).await
                }
                Connection::Http2(http2) => http2.run(&script.exchange, batch).await,
                Connection::WebSocket(room) => room.run(&script.exchange).await,
            };
            if !matches!(then, Ok(Then::Reuse)) {
                self.connection = None;
            }
            if then? != Then::RepeatElsewhere {
                return Ok(());
            }
        }
    }
}

async fn connect(script: &Script) -> Result<Connection> {
    Ok(match script.protocol {
        Protocol::Http1 => {
            Connection::Http1(http1::Connection::new(script.dial().await?, &script.exchange))
        }
        Protocol::Http2(_) => Connection::Http2(http2::Connection::open(script).await?.into()),
        Protocol::WebSocket(size) => {
            Connection::WebSocket(websocket::Room::open(script, size).await?)
        }
    })
}
