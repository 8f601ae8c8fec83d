//! Observes each response: its access line, its metrics and its request id.
//!
//! An [`Entry`] goes to the server's [`Writer`] when the response's head is ready. By default that
//! makes a `tracing` event with the target [`TARGET`].

mod clock;
mod entry;
mod request_id;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http::header::{HOST, REFERER, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use tower::{Layer, Service};
use tracing::Level;
use tracing::level_filters::LevelFilter;

pub use self::clock::SharedClock;
pub use self::entry::{Details, Entry, LogContext, TARGET, Writer, trace};
pub use self::request_id::REQUEST_ID;
use crate::connection::UploadNews;
use crate::length::declared_length;
use crate::metrics::Metrics;
use crate::{Config, Handle, Peer, RequestBody};

/// nginx's status for a request that ended before its response began.
const UNANSWERED: u16 = 499;

/// Applies [`AccessLog`].
#[derive(Clone, Debug)]
pub struct AccessLogLayer(Option<Arc<Rules>>);

#[derive(Debug)]
struct Rules {
    writer: Option<Writer>,
    skip: Vec<String>,
    prefix: Option<Arc<str>>,
    details: bool,
    request_id: bool,
    metrics: Option<Arc<Metrics>>,
}

impl AccessLogLayer {
    /// Does what `config` asks of the access log, the metrics and request ids.
    pub fn new(config: &Config, server: &Handle) -> Self {
        let wanted = config.access_log || config.request_id || config.metrics;
        Self(wanted.then(|| {
            Arc::new(Rules {
                writer: config.access_log.then_some(config.access_log_writer),
                skip: config.access_log_skip.clone(),
                prefix: Some(&*config.access_log_prefix).filter(|it| !it.is_empty()).map(Arc::from),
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
        let visit = self.rules.as_ref().and_then(|rules| Visit::begin(rules, &mut request));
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
    started: Instant,
    status: u16,
    upload: Option<Arc<UploadNews>>,
    id: Option<HeaderValue>,
    metrics: Option<Arc<Metrics>>,
    /// Boxed, so that the future stays small while the log is off.
    line: Option<(Writer, Box<Entry>)>,
}

impl Visit {
    #[inline]
    fn begin(rules: &Rules, request: &mut Request<RequestBody>) -> Option<Self> {
        let id = if rules.request_id { request_id::identify(request) } else { None };
        let writer = rules.writer.filter(|_| {
            LevelFilter::current() >= Level::INFO
                && !rules.skip.iter().any(|pattern| matches(pattern, request.uri().path()))
        });
        (writer.is_some() || id.is_some() || rules.metrics.is_some()).then(|| Self {
            started: clock::now(),
            status: UNANSWERED,
            upload: request.body().news(),
            id,
            metrics: rules.metrics.clone(),
            line: writer.map(|writer| (writer, describe(rules, request))),
        })
    }

    #[inline]
    fn answered<B: Body>(&mut self, response: &mut Response<B>) {
        self.status = response.status().as_u16();
        if let Some(id) = &mut self.id {
            // An id that the app chose wins, so that the log agrees with what the client saw.
            *id = response.headers_mut().entry(REQUEST_ID).or_insert_with(|| id.clone()).clone();
        }
        let Some((_, entry)) = &mut self.line else { return };
        entry.context = response.extensions_mut().remove();
        if let Some(details) = &mut entry.details {
            details.length =
                declared_length(response.headers()).or(response.body().size_hint().exact());
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let elapsed = clock::since(self.started);
        // The server answers a failed upload itself, in place of whatever the service says.
        if let Some(refusal) = self.upload.as_ref().and_then(|upload| upload.refusal.get()) {
            self.status = refusal.status().as_u16();
        }
        if let Some(metrics) = &self.metrics {
            metrics.count_response(self.status, elapsed);
        }
        if let Some((write, entry)) = &mut self.line {
            (entry.status, entry.duration) = (self.status, elapsed);
            entry.request_id = self.id.take();
            write(entry);
        }
    }
}

/// The request's half of its entry.
#[inline]
fn describe(rules: &Rules, request: &Request<RequestBody>) -> Box<Entry> {
    let header = |name| request.headers().get(name).cloned();
    let authority = || request.uri().authority()?.as_str().try_into().ok();
    Box::new(Entry {
        client: Peer::of(request).and_then(|peer| peer.client),
        prefix: rules.prefix.clone(),
        target: request.uri().path_and_query().cloned(),
        version: request.version(),
        method: request.method().clone(),
        status: UNANSWERED,
        duration: Duration::ZERO,
        request_id: None,
        details: rules.details.then(|| {
            Box::new(Details {
                host: header(HOST).or_else(authority),
                referer: header(REFERER),
                user_agent: header(USER_AGENT),
                length: None,
            })
        }),
        context: None,
    })
}

fn matches(pattern: &str, path: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == path, |prefix| path.starts_with(prefix))
}
