//! What a server can be told, with the defaults.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use http::{HeaderMap, HeaderValue, header};
use ipnet::IpNet;
use servery_lifespan_core::Deadlines;

use crate::access_log::{Writer, trace};
use crate::extras::StaticDir;
use crate::tls::Tls;

/// How a server treats connections and requests.
#[derive(Clone, Debug)]
pub struct Config {
    /// Bounds on what a client may send, and how slowly.
    pub limits: Limits,
    /// Bounds on each step of the start and the stop.
    pub deadlines: Deadlines,
    /// How long an app's own event loop may be blocked before the server counts as not live.
    pub stall_limit: Duration,
    /// The certificate to serve. `None` is cleartext.
    pub tls: Option<Tls>,
    /// Whether to speak HTTP/2, chosen by ALPN or by prior knowledge.
    pub http2: bool,
    /// The peers whose `X-Forwarded-For` and `X-Forwarded-Proto` are believed.
    pub trusted_proxies: TrustedProxies,
    /// Added to every response. The default is `server: servery`.
    pub headers: HeaderMap,
    /// Whether every response gets a `date` header.
    pub date_header: bool,
    /// A path that the server answers itself, outside the gate and the access log.
    pub health_path: Option<String>,
    /// The `Retry-After` of a 503.
    pub retry_after: Duration,
    /// Whether each response is logged, while the `tracing` subscriber takes the level `INFO`.
    pub access_log: bool,
    /// Where it is logged. The default makes a `tracing` event with the target `servery::access`.
    pub access_log_writer: Writer,
    /// Paths to leave out of the access log. One that ends in `*` is a prefix.
    pub access_log_skip: Vec<String>,
    /// What access entries put before each path, such as the prefix that a proxy took off.
    pub access_log_prefix: String,
    /// Whether access entries also have `host`, `referer`, `user_agent` and `length`.
    pub access_log_details: bool,
    /// Whether each request has an `x-request-id`, in its headers, its response and its entry.
    pub request_id: bool,
    /// Whether responses are counted and timed, for a [`Report`](crate::metrics::Report).
    pub metrics: bool,
    /// Folders whose files the server sends itself.
    pub static_dirs: Vec<StaticDir>,
    /// Whether text is sent with gzip to clients that accept it.
    pub compress: bool,
}

/// Bounds on what a client may send, and how slowly.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Bytes in a request's line and headers; more gets 431.
    pub request_head: usize,
    /// Bytes in a request's body; more gets 413. `None` is no limit.
    pub request_body: Option<u64>,
    /// Requests, WebSockets and background tasks in flight; more gets 503. `None` is no limit.
    pub concurrency: Option<usize>,
    /// The whole time for a TLS handshake, and again for a request's head.
    pub request_head_timeout: Duration,
    /// How long an idle connection stays open. Keep it above a proxy's pooling time.
    pub keep_alive_timeout: Duration,
    /// How long an awaited request body, or a write, may go without progress.
    pub progress_timeout: Duration,
    /// The first request on an older connection is its last. `None` is no limit.
    pub connection_age: Option<Duration>,
}

/// The peers whose forwarding headers are believed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TrustedProxies {
    /// Every peer, on a Unix socket too.
    All,
    /// Peers in these networks. An empty list turns the headers off.
    Networks(Vec<IpNet>),
}

impl Default for Config {
    fn default() -> Self {
        Self {
            limits: Limits::default(),
            deadlines: Deadlines::default(),
            stall_limit: Duration::from_secs(30),
            tls: None,
            http2: true,
            trusted_proxies: TrustedProxies::default(),
            headers: HeaderMap::from_iter([(header::SERVER, HeaderValue::from_static("servery"))]),
            date_header: true,
            health_path: None,
            retry_after: Duration::from_secs(5),
            access_log: true,
            access_log_writer: trace,
            access_log_skip: Vec::new(),
            access_log_prefix: String::new(),
            access_log_details: false,
            request_id: false,
            metrics: false,
            static_dirs: Vec::new(),
            compress: false,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_head: 64 * 1024,
            request_body: None,
            concurrency: None,
            request_head_timeout: Duration::from_secs(30),
            keep_alive_timeout: Duration::from_secs(75),
            progress_timeout: Duration::from_secs(60),
            connection_age: None,
        }
    }
}

impl Default for TrustedProxies {
    fn default() -> Self {
        Self::Networks(vec![
            IpNet::V4(Ipv4Addr::LOCALHOST.into()),
            IpNet::V6(Ipv6Addr::LOCALHOST.into()),
        ])
    }
}
