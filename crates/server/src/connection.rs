//! One connection from its first byte to its close: TLS, the choice of protocol, hyper, lingering.

mod front;
mod patience;
mod registry;
mod request_body;
mod response_body;
mod socket;
mod transport;
mod watch;

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use self::front::Front;
pub(crate) use self::registry::{Order, Registry};
pub use self::request_body::RequestBody;
pub(crate) use self::request_body::UploadNews;
use self::socket::Socket;
use self::transport::Transport;
use self::watch::{Activity, Watch};
use crate::listen::{Address, Stream};
use crate::tls::TlsInfo;
use crate::{App, Config, ConnectionInfo, Handle, Peer, Refusal};

/// hyper's default, which also caps its write buffer.
const HTTP1_BUFFER: usize = 408 * 1024;
const HTTP2_STREAM_WINDOW: u32 = 1 << 20;
/// Many times a stream's, so that uploads that nobody reads do not stall the others.
const HTTP2_CONNECTION_WINDOW: u32 = 64 * HTTP2_STREAM_WINDOW;

/// What all connections of a server share.
pub(crate) struct Shared {
    config: Config,
    handle: Handle,
    registry: Arc<Registry>,
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
}

impl Shared {
    pub(crate) fn new(config: Config, handle: Handle) -> Self {
        let head = config.limits.request_head;
        let mut http1 = http1::Builder::new();
        http1
            .header_read_timeout(None)
            .max_header_size(head)
            .max_buf_size(HTTP1_BUFFER.max(head))
            .keep_alive(!config.limits.keep_alive_timeout.is_zero())
            .auto_date_header(config.date_header);
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2
            .max_header_list_size(head.try_into().unwrap_or(u32::MAX))
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
            .auto_date_header(config.date_header);
        Self { registry: handle.connections().clone(), config, handle, http1, http2 }
    }

    /// Registers the connection at once, so that a drain cannot miss it, and serves it in a task.
    pub(crate) fn spawn<S: App>(
        self: &Arc<Self>,
        stack: S,
        stream: Stream,
        client: Option<SocketAddr>,
        local: Address,
    ) {
        let registration = self.registry.register(stream.as_raw_fd());
        let mut watch = Watch::new(self.clone(), registration.connection.clone());
        let socket = Socket::new(stream, registration, self.config.limits.progress_timeout);
        let shared = self.clone();
        tokio::spawn(async move {
            let Some((transport, tls)) = shared.open(socket, &mut watch).await else { return };
            let secure = tls.is_some();
            let connection = Arc::new(ConnectionInfo::new(local, tls));
            let _announces_the_end = connection.ended.clone().drop_guard();
            let peer = Peer { client, secure, connection };
            let front = Front::new(stack, shared.clone(), watch.connection.clone(), peer);
            // Boxed, so that a connection holds the state of its own protocol only.
            match watch.is_http2 {
                true => Box::pin(shared.serve_http2(transport, front, watch)).await,
                false => Box::pin(shared.serve_http1(transport, front, watch)).await,
            }
        });
    }

    async fn open(
        &self,
        mut socket: Socket,
        watch: &mut Watch,
    ) -> Option<(Transport, Option<TlsInfo>)> {
        let has_preface = {
            let mut opening = pin!(socket.opens_with_http2());
            watch.over(|cx| opening.as_mut().poll(cx)).await.ok()?.ok()?
        };
        let Some(tls) = &self.config.tls else {
            watch.is_http2 = has_preface && self.config.http2;
            return Some((Transport::Plain(socket), None));
        };
        let mut handshake = Box::pin(tls.accept(socket));
        let result = watch.over(|cx| handshake.as_mut().poll(cx)).await.ok()?;
        let (stream, info) =
            result.inspect_err(|error| tracing::debug!("TLS handshake failed: {error}")).ok()?;
        watch.connection.has_partial_head.set(false);
        watch.is_http2 = info.http2;
        Some((Transport::Tls(Box::new(stream)), Some(info)))
    }

    async fn serve_http1<S: App>(&self, transport: Transport, front: Front<S>, mut watch: Watch) {
        let connection = watch.connection.clone();
        let mut http = self.http1.serve_connection(TokioIo::new(transport), front).with_upgrades();
        let ending = watch.over(|cx| {
            let polled = Pin::new(&mut http).poll(cx);
            request_body::discard_unread(&connection, cx);
            polled
        });
        let ending = ending.await;
        let Some(parts) = http.into_parts() else {
            // The upgraded socket's owner decides when it is done.
            return self.registry.hold_until_closed(&connection);
        };
        let mut transport = parts.io.into_inner();
        drop(parts.service);
        connection.is_upgraded.set(false);
        let must_linger = match ending {
            Ok(Ok(())) => {
                connection.is_unframed.set(false);
                connection.has_unread_input.get()
                    || !parts.read_buf.is_empty()
                    || self.registry.order() != Order::Serve
            }
            Ok(Err(error)) if error.is_parse() => {
                let help = error
                    .is_parse_too_large()
                    .then_some("see --limit-request-head; a request has at most 100 headers");
                tracing::warn!(help, "Refused an invalid HTTP request: {error}");
                true
            }
            Err(Some(Activity::Head)) => {
                let text = Refusal::SlowHead.announce();
                let reply = format!(
                    "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\
                     content-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\n\r\n{text}",
                    text.len(),
                );
                watch.begin_linger();
                let mut closing = Box::pin(async {
                    transport.write_all(reply.as_bytes()).await?;
                    transport.shutdown().await
                });
                matches!(watch.over(|cx| closing.as_mut().poll(cx)).await, Ok(Ok(())))
            }
            // TLS clients take a close that is not announced for an attack, or an error.
            Err(_) if !connection.is_unframed.get() => {
                _ = Pin::new(&mut transport).poll_shutdown(&mut Context::from_waker(Waker::noop()));
                false
            }
            Ok(Err(_)) | Err(_) => false,
        };
        if must_linger {
            linger(transport.socket(), &mut watch).await;
        }
    }

    async fn serve_http2<S: App>(
        &self,
        mut transport: Transport,
        front: Front<S>,
        mut watch: Watch,
    ) {
        let connection = watch.connection.clone();
        let mut http = self.http2.serve_connection(TokioIo::new(&mut transport), front);
        let mut has_said_goaway = false;
        let ending = loop {
            let ending = watch.over(|cx| {
                let is_ending =
                    connection.is_closing.get() || self.registry.order() != Order::Serve;
                if is_ending && !std::mem::replace(&mut has_said_goaway, true) {
                    Pin::new(&mut http).graceful_shutdown();
                }
                Pin::new(&mut http).poll(cx)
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
        drop(http);
        // The peer goes on opening its window while it reads the last responses.
        if matches!(ending, Ok(Ok(()))) {
            linger(transport.socket(), &mut watch).await;
        }
    }
}

/// Reads until the peer closes too. Closing with input unread would make TCP send a reset, which
/// can destroy the response before the client has read it.
async fn linger(socket: &mut Socket, watch: &mut Watch) {
    _ = socket.shutdown().await;
    watch.begin_linger();
    let until_closed = watch.over(|cx| {
        while let Ok(1..) = ready!(socket.poll_read_with(cx, |_| {})) {}
        Poll::Ready(())
    });
    _ = until_closed.await;
}
