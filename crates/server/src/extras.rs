//! The optional layers: static files and compression.
//!
//! Both work on boxed bodies, so they are compiled once, and a request that needs neither passes
//! through unboxed.

mod compress;
mod folder;
mod shelf;
mod static_files;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either};
use pin_project_lite::pin_project;
use tower::{BoxError, Layer, Service};

pub use self::static_files::{StaticDir, StaticDirError};
use crate::Config;

type BoxBody = UnsyncBoxBody<Bytes, BoxError>;

/// Applies [`Extras`].
#[derive(Clone, Debug)]
pub struct ExtrasLayer {
    dirs: Option<Arc<[StaticDir]>>,
    compress: bool,
}

impl ExtrasLayer {
    /// Serves `config.static_dirs`, and compresses if `config.compress` says so.
    pub fn new(config: &Config) -> Self {
        let mut dirs = config.static_dirs.clone();
        dirs.sort_by_key(|dir| std::cmp::Reverse(dir.prefix().len()));
        Self { dirs: (!dirs.is_empty()).then(|| dirs.into()), compress: config.compress }
    }
}

impl<S> Layer<S> for ExtrasLayer {
    type Service = Extras<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Extras { inner, layer: self.clone() }
    }
}

/// Answers for static files in place of the service inside it, and compresses for both.
#[derive(Clone, Debug)]
pub struct Extras<S> {
    inner: S,
    layer: ExtrasLayer,
}

impl<S, In, Out> Service<Request<In>> for Extras<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Either<Out, BoxBody>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let accepted = self.layer.compress.then(|| Box::new(compress::accepted(&request)));
        let file = self.layer.dirs.as_ref().and_then(|dirs| static_files::respond(dirs, &request));
        if let Some(response) = file {
            let response = match accepted {
                Some(accepted) if compress::suits(&accepted, &response) => {
                    compress::apply(*accepted, response)
                }
                _ => response,
            };
            return ResponseFuture::File { response: Some(Box::new(response)) };
        }
        ResponseFuture::Inner { inner: self.inner.call(request), accepted }
    }
}

pin_project! {
    /// The future of [`Extras`].
    #[project = Projection]
    pub enum ResponseFuture<F> {
        Inner { #[pin] inner: F, accepted: Option<Box<compress::Accepted>> },
        File { response: Option<Box<Response<BoxBody>>> },
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Either<B, BoxBody>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let response = match self.project() {
            Projection::File { response } => *response.take().expect("polled after completion"),
            Projection::Inner { inner, accepted } => {
                let response = ready!(inner.poll(cx))?;
                match accepted.take() {
                    Some(accepted) if compress::suits(&accepted, &response) => {
                        compress::apply(*accepted, response.map(boxed))
                    }
                    _ => return Poll::Ready(Ok(response.map(Either::Left))),
                }
            }
        };
        Poll::Ready(Ok(response.map(Either::Right)))
    }
}

fn boxed(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> BoxBody {
    body.map_err(Into::into).boxed_unsync()
}
