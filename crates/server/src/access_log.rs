//! Observes each response: its access line, its metrics and its request id.
//!
//! An access line is a `tracing` event with the target [`TARGET`]. It is made when the response's
//! head is ready, so its duration does not include a streamed body.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::io::Write;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http::header::{HOST, REFERER, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Request, Response, Uri, Version};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{Layer, Service};
use tower_http::request_id::{MakeRequestId, MakeRequestUuid};
use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::connection::UploadNews;
use crate::extras::declared_length;
use crate::metrics::Metrics;
use crate::{Config, Handle, Peer, RequestBody};

/// The `tracing` target of access lines.
pub const TARGET: &str = "servery::access";
/// The header that carries a request's id.
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

/// nginx's status for a request that ended before its response began.
const UNANSWERED: u16 = 499;
const LONGEST_REQUEST_ID: usize = 200;

/// A response extension for the subscriber, which can read it while it handles that response's
/// access event. The ASGI bridge passes the request's context variables this way.
#[derive(Clone)]
pub struct LogContext(pub Arc<dyn Any + Send + Sync>);

thread_local! {
    static CONTEXT: RefCell<Option<LogContext>> = const { RefCell::new(None) };
}

impl LogContext {
    /// The extension of the response whose access event is being handled.
    pub fn current() -> Option<Self> {
        CONTEXT.with_borrow(Clone::clone)
    }
}

/// Applies [`AccessLog`].
#[derive(Clone, Debug)]
pub struct AccessLogLayer(Option<Arc<Rules>>);

#[derive(Debug)]
struct Rules {
    log: bool,
    skip: Vec<String>,
    prefix: String,
    details: bool,
    request_id: bool,
    metrics: Option<Arc<Metrics>>,
}

impl Rules {
    #[inline]
    fn logs(&self) -> bool {
        self.log && LevelFilter::current() >= Level::INFO
    }
}

impl AccessLogLayer {
    /// Does what `config` asks of the access log, the metrics and request ids.
    pub fn new(config: &Config, server: &Handle) -> Self {
        let wanted = config.access_log || config.request_id || config.metrics;
        Self(wanted.then(|| {
            Arc::new(Rules {
                log: config.access_log,
                skip: config.access_log_skip.clone(),
                prefix: config.access_log_prefix.clone(),
                details: config.access_log_details,
                request_id: config.request_id,
                metrics: config.metrics.then(|| server.metrics().clone()),
            })
        }))
    }
}

impl<S> Layer<S> for AccessLogLayer {
    type Service = AccessLog<S>;

    fn layer(&self, inner: S) -> Self::Service {
        AccessLog { inner, rules: self.0.clone() }
    }
}

/// Logs, counts and identifies the requests of the service inside it.
#[derive(Clone, Debug)]
pub struct AccessLog<S> {
    inner: S,
    rules: Option<Arc<Rules>>,
}

impl<S, Out> Service<Request<RequestBody>> for AccessLog<S>
where
    S: Service<Request<RequestBody>, Response = Response<Out>>,
    Out: Body,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<RequestBody>) -> Self::Future {
        let has_work =
            |rules: &&Arc<Rules>| rules.logs() || rules.request_id || rules.metrics.is_some();
        let visit =
            self.rules.as_ref().filter(has_work).map(|rules| Visit::begin(rules, &mut request));
        ResponseFuture { inner: self.inner.call(request), visit }
    }
}

pin_project! {
    /// The future of [`AccessLog`].
    pub struct ResponseFuture<F> {
        #[pin]
        inner: F,
        visit: Option<Visit>,
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let mut result = ready!(this.inner.poll(cx));
        if let (Some(visit), Ok(response)) = (&mut *this.visit, &mut result) {
            visit.answered(response);
        }
        *this.visit = None;
        Poll::Ready(result)
    }
}

/// One request, recorded on drop so that an unanswered one counts too.
struct Visit {
    rules: Arc<Rules>,
    started: Instant,
    status: u16,
    upload: Option<Arc<UploadNews>>,
    id: Option<HeaderValue>,
    /// Boxed, so that the future stays small while the log is off.
    line: Option<Box<Line>>,
}

struct Line {
    client: Option<SocketAddr>,
    method: Method,
    uri: Uri,
    version: Version,
    details: [Option<HeaderValue>; 3],
    length: Option<u64>,
    context: Option<LogContext>,
}

impl Visit {
    fn begin(rules: &Arc<Rules>, request: &mut Request<RequestBody>) -> Self {
        let id = if rules.request_id { identify(request) } else { None };
        let logged = rules.logs()
            && !rules.skip.iter().any(|pattern| matches(pattern, request.uri().path()));
        let line = logged.then(|| {
            let header = |name| request.headers().get(name).cloned();
            Box::new(Line {
                client: request.extensions().get::<Peer>().and_then(|peer| peer.client),
                method: request.method().clone(),
                uri: request.uri().clone(),
                version: request.version(),
                details: match rules.details {
                    true => [HOST, REFERER, USER_AGENT].map(header),
                    false => [None, None, None],
                },
                length: None,
                context: None,
            })
        });
        Self {
            rules: rules.clone(),
            started: Instant::now(),
            status: UNANSWERED,
            upload: request.body().news(),
            id,
            line,
        }
    }

    fn answered<B: Body>(&mut self, response: &mut Response<B>) {
        self.status = response.status().as_u16();
        if let Some(id) = &mut self.id {
            // An id that the app chose wins, so that the log agrees with what the client saw.
            *id = response.headers_mut().entry(REQUEST_ID).or_insert_with(|| id.clone()).clone();
        }
        let Some(line) = &mut self.line else { return };
        line.context = response.extensions_mut().remove();
        if self.rules.details {
            line.length =
                declared_length(response.headers()).or(response.body().size_hint().exact());
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let elapsed = self.started.elapsed();
        // The server answers a failed upload itself, in place of whatever the service says.
        if let Some(refusal) = self.upload.as_ref().and_then(|upload| upload.refusal.get()) {
            self.status = refusal.status().as_u16();
        }
        if let Some(metrics) = &self.rules.metrics {
            metrics.count_response(self.status, elapsed);
        }
        let Some(line) = &mut self.line else { return };
        match line.context.take() {
            None => line.emit(&self.rules.prefix, self.status, elapsed, &self.id),
            context => {
                CONTEXT.set(context);
                line.emit(&self.rules.prefix, self.status, elapsed, &self.id);
                CONTEXT.set(None);
            }
        }
    }
}

impl Line {
    fn emit(&self, prefix: &str, status: u16, elapsed: Duration, id: &Option<HeaderValue>) {
        let prefixed = (!prefix.is_empty()).then(|| [prefix, self.uri.path()].concat());
        let mut address = [0; 64];
        let [host, referer, user_agent] = &self.details;
        let host = text(host).or(self.uri.authority().map(|host| host.as_str().into()));
        tracing::info!(
            target: TARGET,
            client = self.client.map(|client| address_text(client, &mut address)),
            method = self.method.as_str(),
            path = prefixed.as_deref().unwrap_or(self.uri.path()),
            query = self.uri.query(),
            http_version = match self.version {
                Version::HTTP_10 => "1.0",
                Version::HTTP_2 => "2",
                _ => "1.1",
            },
            status,
            duration_us = elapsed.as_micros() as u64,
            length = self.length,
            request_id = text(id).as_deref(),
            host = host.as_deref(),
            referer = text(referer).as_deref(),
            user_agent = text(user_agent).as_deref(),
        );
    }
}

fn text(value: &Option<HeaderValue>) -> Option<Cow<'_, str>> {
    value.as_ref().map(|value| String::from_utf8_lossy(value.as_bytes()))
}

/// `host:port`, with an IPv6 host left bare as uvicorn leaves it.
fn address_text(address: SocketAddr, buffer: &mut [u8; 64]) -> &str {
    let mut rest = &mut buffer[..];
    let mut digits = itoa::Buffer::new();
    // The buffer holds the longest address, so no write fails. `Display` costs IPv4 about 100 ns.
    match address {
        SocketAddr::V4(address) => {
            for (octet, separator) in address.ip().octets().into_iter().zip(*b"...:") {
                _ = rest.write(digits.format(octet).as_bytes());
                _ = rest.write(&[separator]);
            }
        }
        SocketAddr::V6(address) => _ = write!(rest, "{}:", address.ip()),
    }
    _ = rest.write(digits.format(address.port()).as_bytes());
    let unused = rest.len();
    str::from_utf8(&buffer[..buffer.len() - unused]).unwrap_or_default()
}

fn matches(pattern: &str, path: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}

/// Leaves the request with exactly one id: the one it came with if that is plain, or a new one.
fn identify<B>(request: &mut Request<B>) -> Option<HeaderValue> {
    let plain = |id: &&HeaderValue| {
        (1..=LONGEST_REQUEST_ID).contains(&id.len())
            && id.as_bytes().iter().all(|b| b.is_ascii_alphanumeric() || b"-_.:=+/@;".contains(b))
    };
    let id = match request.headers().get(REQUEST_ID).filter(plain) {
        Some(id) => id.clone(),
        None => MakeRequestUuid.make_request_id(request)?.into_header_value(),
    };
    request.headers_mut().insert(REQUEST_ID, id.clone());
    Some(id)
}
