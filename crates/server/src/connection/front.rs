//! The service that hyper calls: guards, proxy headers and the health path, then the tower stack.

use std::cell::RefCell;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use coarsetime::Instant;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, SERVER};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body;
use http_body_util::Empty;
use hyper::body::Incoming;
use pin_project_lite::pin_project;
use tower::ServiceExt;
use tower::util::Oneshot;

use super::Shared;
use super::request_body::{RequestBody, UploadNews};
use super::response_body::ResponseBody;
use super::state::{Connection, Open};
use crate::{App, Peer, Refusal, guards};

pub(super) struct Front<S> {
    stack: RefCell<S>,
    shared: Arc<Shared>,
    connection: Arc<Connection>,
    peer: Arc<Peer>,
    trusts_peer: bool,
    retires_at: Option<Instant>,
}

impl<S> Front<S> {
    pub(super) fn new(
        stack: S,
        shared: Arc<Shared>,
        connection: Arc<Connection>,
        peer: Peer,
        opened: Instant,
    ) -> Self {
        let config = &shared.config;
        // Shortened at random, so that connections made together do not all reconnect together.
        let age = config.limits.connection_age.map(|age| age.mul_f64(1.0 - fastrand::f64() / 10.0));
        Self {
            stack: RefCell::new(stack),
            trusts_peer: config.trusted_proxies.trusts(peer.client),
            retires_at: age.map(|age| opened + age.into()),
            shared,
            connection,
            peer: peer.into(),
        }
    }
}

impl<S: App> hyper::service::Service<Request<Incoming>> for Front<S> {
    type Response = Response<ResponseBody<S::Body>>;
    type Error = Infallible;
    type Future = Exchange<S>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Exchange<S> {
        let (config, connection) = (&self.shared.config, &self.connection);
        connection.has_partial_head.set(false);
        connection.advances.beat();
        if self.retires_at.is_some_and(|time| Instant::now() >= time) {
            connection.is_closing.set(true);
        }
        let checked = guards::check(&request, &config.limits, &self.peer.connection);
        let (version, is_head) = (request.version(), request.method() == Method::HEAD);
        let mut request = RequestBody::wrap(request, &config.limits, connection);
        let upload = request.body().news();
        let finish = Finish { open: connection.open(), upload, version, is_head };
        let reply = if let Err(refusal) = checked {
            self.shared
                .handle
                .metrics()
                .count_response(refusal.status().as_u16(), Default::default());
            Reply::Refused { refusal }
        } else if config.health_path.as_ref().is_some_and(|path| path == request.uri().path()) {
            let (status, text) = match self.shared.handle.readiness() {
                Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
                Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")),
            };
            Reply::Health { status, text }
        } else {
            let proxied = match self.trusts_peer {
                true => config.trusted_proxies.apply(request.headers(), &self.peer),
                false => None,
            };
            if self.shared.has_foreign_tasks {
                request.body_mut().peer = Some(proxied.map_or_else(|| self.peer.clone(), Arc::new));
            } else {
                request.extensions_mut().insert(proxied.unwrap_or_else(|| Peer::clone(&self.peer)));
            }
            let mut stack = self.stack.borrow_mut();
            // Nearly every service is always ready, and is spared a clone for each request.
            match stack.poll_ready(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => Reply::Called { future: stack.call(request) },
                Poll::Pending => Reply::Queued { future: Box::pin(stack.clone().oneshot(request)) },
            }
        };
        Exchange { reply, finish: Some(finish) }
    }
}

pin_project! {
    pub(super) struct Exchange<S> where S: App {
        #[pin]
        reply: Reply<S>,
        finish: Option<Finish>,
    }
}

pin_project! {
    #[project = ReplyProjection]
    enum Reply<S> where S: App {
        Called { #[pin] future: S::Future },
        Queued { future: Pin<Box<Oneshot<S, Request<RequestBody>>>> },
        Refused { refusal: Refusal },
        Health { status: StatusCode, text: String },
    }
}

impl<S: App> Future for Exchange<S> {
    type Output = Result<Response<ResponseBody<S::Body>>, Infallible>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let polled = match this.reply.project() {
            ReplyProjection::Called { future } => future.poll(cx),
            ReplyProjection::Queued { future } => future.as_mut().poll(cx),
            ReplyProjection::Refused { refusal } => {
                return Poll::Ready(Ok(take(this.finish).refuse(*refusal)));
            }
            ReplyProjection::Health { status, text } => {
                return Poll::Ready(Ok(take(this.finish).answer(*status, std::mem::take(text))));
            }
        };
        let upload = this.finish.as_ref().and_then(|finish| finish.upload.as_ref());
        if let Some(&refusal) = upload.and_then(|upload| upload.refusal.get()) {
            return Poll::Ready(Ok(take(this.finish).refuse(refusal)));
        }
        let Poll::Ready(Ok(response)) = polled else { return Poll::Pending };
        Poll::Ready(Ok(take(this.finish).pass(response)))
    }
}

#[inline]
fn take(finish: &mut Option<Finish>) -> Finish {
    finish.take().expect("a future is not polled after it is ready")
}

/// What every response needs before hyper gets it.
struct Finish {
    open: Open,
    upload: Option<Arc<UploadNews>>,
    version: Version,
    is_head: bool,
}

impl Finish {
    #[cold]
    fn refuse<B: Body>(self, refusal: Refusal) -> Response<ResponseBody<B>> {
        if self.version != Version::HTTP_2 {
            self.open.0.is_closing.set(true);
        }
        self.answer(refusal.status(), refusal.announce())
    }

    fn answer<B: Body>(self, status: StatusCode, text: String) -> Response<ResponseBody<B>> {
        let mut response = Response::new(Empty::<Bytes>::new());
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        headers.insert(CONTENT_LENGTH, text.len().into());
        let text = self.complete(&mut response).then_some(text);
        response.map(|_| ResponseBody::new(None, text, self.open, self.version == Version::HTTP_2))
    }

    #[inline]
    fn pass<B: Body>(self, mut response: Response<B>) -> Response<ResponseBody<B>> {
        let keeps_body = self.complete(&mut response);
        let is_http2 = self.version == Version::HTTP_2;
        response
            .map(|body| ResponseBody::new(keeps_body.then_some(body), None, self.open, is_http2))
    }

    /// Adds the server's part to the head. Returns whether hyper may be given the body.
    #[inline]
    fn complete(&self, response: &mut Response<impl Body>) -> bool {
        let (connection, status) = (&self.open.0, response.status());
        let headers = response.headers_mut();
        for (name, value) in &*connection.headers {
            // Among a response's few headers, a scan is cheaper than a lookup.
            if name != SERVER || !headers.keys().any(|own| own == SERVER) {
                _ = headers.try_append(name, value.clone());
            }
        }
        let has_no_body = self.is_head || matches!(status.as_u16(), 101 | 204 | 304);
        if self.version == Version::HTTP_2 {
            if status == StatusCode::NO_CONTENT {
                headers.remove(CONTENT_LENGTH);
            }
            // hyper would send it, which it does not over HTTP/1.
            return !has_no_body;
        }
        if status == StatusCode::SWITCHING_PROTOCOLS {
            connection.is_upgraded.set(true);
            return true;
        }
        let is_old = self.version == Version::HTTP_10;
        let is_unframed = is_old
            && !has_no_body
            && !headers.contains_key(CONTENT_LENGTH)
            && response.body().size_hint().exact().is_none();
        connection.is_unframed.set(is_unframed);
        let is_last = is_unframed
            || connection.is_closing.get()
            || connection.has_order.get()
            || self.upload.as_ref().is_some_and(|upload| upload.awaits_continue.get());
        if is_last {
            connection.is_closing.set(true);
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if is_old && response.headers().contains_key(CONNECTION) {
            // Or hyper replaces the header with `keep-alive`.
            *response.version_mut() = Version::HTTP_10;
        }
        true
    }
}
