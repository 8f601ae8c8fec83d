//! One connection from its first byte to its close: TLS, the choice of protocol, hyper, lingering.

mod front;
mod http1;
mod http2;
mod patience;
mod registry;
mod request_body;
mod response_body;
mod socket;
mod state;
mod transport;
mod triage;
mod wakes;
mod watch;

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::{Poll, ready};

use http::HeaderMap;
use hyper::server::conn::http1::Builder;
use tokio::io::AsyncWriteExt;

use self::front::Front;
pub(crate) use self::registry::{Order, Registry};
pub use self::request_body::RequestBody;
pub(crate) use self::request_body::UploadNews;
use self::socket::Socket;
use self::transport::Transport;
use self::watch::Watch;
use crate::listen::{Address, Stream};
use crate::reading::poll_read_with;
use crate::tls::TlsInfo;
use crate::{App, Config, ConnectionInfo, Handle, Peer};

/// hyper's default, which also caps its write buffer.
const HTTP1_BUFFER: usize = 408 * 1024;

/// What all connections of a server share.
pub(crate) struct Shared {
    config: Config,
    handle: Handle,
    registry: Arc<Registry>,
    headers: Arc<HeaderMap>,
    has_foreign_tasks: bool,
    http1: Builder,
    /// The same, but it copies each body behind its head, which is faster for small ones.
    http1_copying: Builder,
}

impl Shared {
    pub(crate) fn new(config: Config, handle: Handle, has_foreign_tasks: bool) -> Self {
        let head = config.limits.request_head;
        let mut http1 = Builder::new();
        http1
            .header_read_timeout(None)
            // The transport looks for the end of the input instead, and needs no new buffer for it.
            .half_close(true)
            .max_header_size(head)
            .max_buf_size(HTTP1_BUFFER.max(head))
            .keep_alive(!config.limits.keep_alive_timeout.is_zero())
            .auto_date_header(config.date_header);
        let mut http1_copying = http1.clone();
        http1_copying.writev(false);
        let (registry, headers) = (handle.connections().clone(), config.headers.clone().into());
        Self { registry, headers, config, handle, has_foreign_tasks, http1, http1_copying }
    }

    /// Registers the connection at once, so that a drain cannot miss it, and serves it in a task.
    pub(crate) fn spawn<S: App>(
        self: &Arc<Self>,
        stack: S,
        mut stream: Stream,
        client: Option<SocketAddr>,
        local: Address,
    ) {
        let registration = self.registry.register(stream.as_raw_fd(), self.headers.clone());
        let mut watch = Watch::new(self.clone(), registration.connection.clone());
        if let Some(past) = stream.past.take() {
            watch.resume(*past);
        }
        let triage = stream.triage.take();
        let socket = Socket::new(stream, registration, self.config.limits.progress_timeout);
        let shared = self.clone();
        tokio::spawn(async move {
            if let Some(_place) = triage
                && !Box::pin(shared.triage(&socket)).await
            {
                return;
            }
            let Some((transport, tls)) = shared.open(socket, &mut watch).await else { return };
            let secure = tls.is_some();
            let connection = Arc::new(ConnectionInfo::new(local, tls));
            let _announces_the_end = connection.ended.clone().drop_guard();
            let peer = Peer { client, secure, connection };
            let front =
                Front::new(stack, shared.clone(), watch.connection.clone(), peer, watch.opened);
            // Boxed, so that no HTTP/1 connection pays for its size.
            match watch.is_http2 {
                true => Box::pin(shared.serve_http2(transport, front, &mut watch)).await,
                false => shared.serve_http1(transport, front, &mut watch).await,
            }
        });
    }

    async fn open(
        &self,
        socket: Socket,
        watch: &mut Watch,
    ) -> Option<(Transport, Option<TlsInfo>)> {
        let Some(tls) = &self.config.tls else {
            let mut transport = Transport::plain(socket);
            let has_preface =
                watch.over_bare(true, |cx| transport.poll_preface(cx)).await.ok()?.ok()?;
            watch.is_http2 = has_preface && self.config.http2;
            return Some((transport, None));
        };
        let mut handshake = Box::pin(tls.accept(socket));
        let result = watch.over_bare(true, |cx| handshake.as_mut().poll(cx)).await.ok()?;
        let (stream, info) =
            result.inspect_err(|error| tracing::debug!("TLS handshake failed: {error}")).ok()?;
        watch.connection.has_partial_head.set(false);
        watch.is_http2 = info.http2;
        Some((Transport::tls(stream), Some(info)))
    }
}

/// Reads until the peer closes too. Closing with input unread would make TCP send a reset, which
/// can destroy the response before the client has read it.
async fn linger(socket: &mut Socket, watch: &mut Watch) {
    _ = socket.shutdown().await;
    watch.begin_linger();
    let until_closed = watch.over(|cx| {
        while ready!(poll_read_with(socket, cx, |_| {})).is_ok() {}
        Poll::Ready(())
    });
    _ = until_closed.await;
}
