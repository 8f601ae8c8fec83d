//! Who sent a request, and over what connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http::Request;
use tokio_util::sync::CancellationToken;

use crate::RequestBody;
use crate::listen::Address;
use crate::tls::TlsInfo;

/// An extension of every request that is not for a [foreign task](crate::Server::foreign_tasks).
/// Headers from a trusted proxy have been applied to it.
#[derive(Clone, Debug)]
pub struct Peer {
    /// The client's address. A Unix socket has none.
    pub client: Option<SocketAddr>,
    /// Whether the client used TLS, to us or to the proxy.
    pub secure: bool,
    /// The connection that the request came on.
    pub connection: Arc<ConnectionInfo>,
}

impl Peer {
    #[inline]
    pub(crate) fn of(request: &Request<RequestBody>) -> Option<&Self> {
        request.body().peer.as_deref().or_else(|| request.extensions().get())
    }
}

/// What all requests on one connection have in common.
#[derive(Debug)]
pub struct ConnectionInfo {
    /// The address that the peer reached.
    pub local: Address,
    /// What the TLS handshake settled.
    pub tls: Option<TlsInfo>,
    pub(crate) ended: CancellationToken,
    orphans: AtomicUsize,
}

impl ConnectionInfo {
    /// Describes a connection that is open.
    pub fn new(local: Address, tls: Option<TlsInfo>) -> Self {
        Self { local, tls, ended: CancellationToken::new(), orphans: AtomicUsize::new(0) }
    }

    /// Waits until the connection can carry no more responses.
    pub async fn closed(&self) {
        self.ended.cancelled().await;
    }

    /// Marks work that runs on after its client gave it up. An HTTP/2 reset frees the stream's
    /// slot, so the server counts these too, and refuses a connection that has too many.
    pub fn orphan(self: &Arc<Self>) -> Orphan {
        self.orphans.fetch_add(1, Relaxed);
        Orphan(self.clone())
    }

    pub(crate) fn orphans(&self) -> usize {
        self.orphans.load(Relaxed)
    }
}

/// See [`ConnectionInfo::orphan`]. Drop it when the work ends.
#[derive(Debug)]
#[must_use]
pub struct Orphan(Arc<ConnectionInfo>);

impl Drop for Orphan {
    fn drop(&mut self) {
        self.0.orphans.fetch_sub(1, Relaxed);
    }
}
