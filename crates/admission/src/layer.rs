//! The gate as a tower layer.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower::{Layer, Service};

use crate::{Gate, Refusal, Ticket};

/// Builds an [`Admission`].
#[derive(Clone, Debug)]
pub struct AdmissionLayer<T = AsExtension> {
    gate: Gate,
    retry_after_seconds: u64,
    sharing: T,
}

/// How an admitted request learns of its ticket. Any `Fn(&mut Request<B>, &Ticket)` will do.
pub trait ShareTicket<B> {
    /// Called before the service gets the request.
    fn share(&self, request: &mut Request<B>, ticket: &Ticket);
}

impl<B, F: Fn(&mut Request<B>, &Ticket)> ShareTicket<B> for F {
    #[inline]
    fn share(&self, request: &mut Request<B>, ticket: &Ticket) {
        self(request, ticket);
    }
}

/// The default [`ShareTicket`]. It does nothing until [`AdmissionLayer::share_tickets`].
#[derive(Clone, Debug)]
pub struct AsExtension(bool);

impl<B> ShareTicket<B> for AsExtension {
    #[inline]
    fn share(&self, request: &mut Request<B>, ticket: &Ticket) {
        if self.0 {
            request.extensions_mut().insert(ticket.clone());
        }
    }
}

impl AdmissionLayer {
    /// Admits requests through `gate`. Refusals say `Retry-After: 5`.
    pub fn new(gate: Gate) -> Self {
        Self { gate, retry_after_seconds: 5, sharing: AsExtension(false) }
    }

    /// Sets the `Retry-After` of a refusal, rounded up to whole seconds.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after_seconds: wait.as_secs_f64().ceil() as u64, ..self }
    }

    /// Puts a clone of its [`Ticket`] in each request's extensions, for work that outlives the response.
    pub fn share_tickets(self) -> Self {
        Self { sharing: AsExtension(true), ..self }
    }

    /// Leaves it to `sharing` where a clone of the ticket goes. Call it last.
    pub fn share_tickets_with<T>(self, sharing: T) -> AdmissionLayer<T> {
        AdmissionLayer { gate: self.gate, retry_after_seconds: self.retry_after_seconds, sharing }
    }
}

impl<S, T: Clone> Layer<S> for AdmissionLayer<T> {
    type Service = Admission<S, T>;

    fn layer(&self, inner: S) -> Self::Service {
        Admission { inner, settings: self.clone() }
    }
}

/// Registers each request until its response body ends, or answers 503 without calling the service.
#[derive(Clone, Debug)]
pub struct Admission<S, T = AsExtension> {
    inner: S,
    settings: AdmissionLayer<T>,
}

impl<S, T, B, ResBody> Service<Request<B>> for Admission<S, T>
where
    T: ShareTicket<B>,
    S: Service<Request<B>, Response = Response<ResBody>>,
{
    type Response = Response<ResponseBody<ResBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let state = match self.settings.gate.try_admit(&request) {
            Ok(ticket) => {
                self.settings.sharing.share(&mut request, &ticket);
                Decision::Admitted { future: self.inner.call(request), ticket: Some(ticket) }
            }
            Err(refusal) => Decision::Refused {
                refusal,
                retry_after_seconds: self.settings.retry_after_seconds,
            },
        };
        ResponseFuture { state }
    }
}

pin_project! {
    /// The future of an [`Admission`].
    pub struct ResponseFuture<F> {
        #[pin]
        state: Decision<F>,
    }
}

pin_project! {
    #[project = DecisionProjection]
    enum Decision<F> {
        // In this order, so that the work is still registered while its future is dropped.
        Admitted { #[pin] future: F, ticket: Option<Ticket> },
        Refused { refusal: Refusal, retry_after_seconds: u64 },
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match self.project().state.project() {
            DecisionProjection::Admitted { future, ticket } => {
                let result = ready!(future.poll(cx));
                let ticket = ticket.take();
                result.map(|response| {
                    response.map(|body| ResponseBody { inner: Some(body), ticket, refusal: None })
                })
            }
            DecisionProjection::Refused { refusal, retry_after_seconds } => {
                Ok(refuse(*refusal, *retry_after_seconds))
            }
        })
    }
}

fn text(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Closed => "Service Unavailable: the server is stopping\n",
        Refusal::Full => "Service Unavailable: the server is at its concurrency limit\n",
    }
}

#[cold]
fn refuse<B>(refusal: Refusal, retry_after_seconds: u64) -> Response<ResponseBody<B>> {
    let mut response =
        Response::new(ResponseBody { inner: None, ticket: None, refusal: Some(refusal) });
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(RETRY_AFTER, retry_after_seconds.into());
    response
}

pin_project! {
    /// The service's body, holding the request's ticket, or the text of a refusal.
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        ticket: Option<Ticket>,
        refusal: Option<Refusal>,
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        match this.inner.as_pin_mut() {
            Some(inner) => inner.poll_frame(cx),
            None => Poll::Ready(
                this.refusal.take().map(|refusal| Ok(Frame::data(text(refusal).into()))),
            ),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.refusal.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or_else(
            || SizeHint::with_exact(self.refusal.map_or("", text).len() as u64),
            B::size_hint,
        )
    }
}
