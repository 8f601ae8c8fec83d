//! A read-only listener for probes, people and Prometheus.
//!
//! It has a thread of its own, so it answers before startup, during shutdown, and while the
//! server's thread is blocked.
//!
//! ```
//! use servery_server::admin::Admin;
//! use servery_server::{Config, Server};
//!
//! let server = Server::new(Config { metrics: true, ..Config::default() });
//! let handle = server.handle();
//! let admin = Admin::start("127.0.0.1:0".parse()?, move || std::future::ready(Some((&handle).into())))?;
//! assert_ne!(admin.address().port(), 0);
//! # Ok::<(), tower::BoxError>(())
//! ```

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::metrics::Overview;

/// Beyond this many, the oldest connection is closed, so idle ones cannot lock out a probe.
const MOST_CONNECTIONS: usize = 64;
/// The whole life of a connection, which carries one request.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// The wait after an accept fails for want of descriptors.
const PAUSE: Duration = Duration::from_millis(50);

/// Serves `/livez`, `/readyz`, `/status` and `/metrics` from what `source` gives. It gives `None`
/// once there is no server left to ask.
pub fn router<F>(source: impl Fn() -> F + Send + Sync + 'static) -> Router
where
    F: Future<Output = Option<Overview>> + Send,
{
    let source = Arc::new(source);
    let page = |render: fn(Overview) -> Response| {
        let source = source.clone();
        get(move || async move { source().await.map_or_else(|| verdict(Err("stopped")), render) })
    };
    Router::new()
        .route("/livez", page(|overview| verdict(overview.liveness())))
        .route("/readyz", page(|overview| verdict(overview.readiness())))
        .route("/status", page(|overview| axum::Json(overview).into_response()))
        .route(
            "/metrics",
            page(|overview| {
                let kind = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
                (kind, overview.to_prometheus()).into_response()
            }),
        )
        .fallback((StatusCode::NOT_FOUND, "Try /livez, /readyz, /status or /metrics\n"))
}

fn verdict(result: Result<(), &str>) -> Response {
    match result {
        Ok(()) => "ok\n".into_response(),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")).into_response(),
    }
}

/// A running admin listener. Dropping it closes the port, or a forked child's copy of it.
#[derive(Debug)]
#[must_use = "the listener closes when this is dropped"]
pub struct Admin {
    address: SocketAddr,
    descriptor: RawFd,
    pid: u32,
    running: Option<(DropGuard, JoinHandle<()>)>,
}

impl Admin {
    /// Binds `address`, and serves [`router`] there on a new thread.
    pub fn start<F>(
        address: SocketAddr,
        source: impl Fn() -> F + Send + Sync + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = Option<Overview>> + Send,
    {
        Self::spawn(address, router(source))
    }

    fn spawn(address: SocketAddr, router: Router) -> io::Result<Self> {
        let socket = std::net::TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        let (address, descriptor) = (socket.local_addr()?, socket.as_raw_fd());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(socket)?
        };
        let stop = CancellationToken::new();
        let serving = stop.clone().run_until_cancelled_owned(serve(listener, router));
        let thread = std::thread::Builder::new().name("servery-admin".into());
        let thread = thread.spawn(move || _ = runtime.block_on(serving))?;
        tracing::info!("Admin endpoints on http://{address}");
        Ok(Self {
            address,
            descriptor,
            pid: std::process::id(),
            running: Some((stop.drop_guard(), thread)),
        })
    }

    /// The address that was bound.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Admin {
    fn drop(&mut self) {
        match self.running.take() {
            Some((stop, thread)) if self.pid == std::process::id() => {
                drop(stop);
                _ = thread.join();
            }
            // A forked child has no such thread, and must not wake its parent's.
            inherited => {
                std::mem::forget(inherited);
                // SAFETY: the socket's owner was that thread, so nothing else here can use it.
                unsafe { libc::close(self.descriptor) };
            }
        }
    }
}

async fn serve(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<AbortHandle>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(PAUSE).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            connections.pop_front().inspect(AbortHandle::abort);
        }
        let service = TowerToHyperService::new(router.clone());
        let connection =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(timeout(CONNECTION_TIME, connection)).abort_handle());
    }
}
