//! Shared state as a tower layer.

use std::ops::Deref;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Request;
use tower::{Layer, Service};

/// A cheap handle to the one `T` that all requests share. `T` need not be `Clone`.
#[derive(Debug)]
pub struct State<T>(Arc<T>);

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Builds a [`WithState`].
#[derive(Debug)]
pub struct StateLayer<T>(Option<State<T>>);

impl<T> StateLayer<T> {
    /// Shares `value` with every request.
    pub fn new(value: T) -> Self {
        Self::shared(Arc::new(value))
    }

    /// Shares a value that other code, such as a hook, holds too.
    pub fn shared(value: Arc<T>) -> Self {
        Self(Some(State(value)))
    }

    /// Attaches nothing, for a stack whose type is fixed but whose state is optional.
    pub fn none() -> Self {
        Self(None)
    }
}

impl<T> Clone for StateLayer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, T> Layer<S> for StateLayer<T> {
    type Service = WithState<S, T>;

    fn layer(&self, inner: S) -> Self::Service {
        WithState { inner, state: self.0.clone() }
    }
}

/// Puts a [`State<T>`] in each request's extensions.
#[derive(Debug)]
pub struct WithState<S, T> {
    inner: S,
    state: Option<State<T>>,
}

impl<S: Clone, T> Clone for WithState<S, T> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), state: self.state.clone() }
    }
}

impl<S, T, B> Service<Request<B>> for WithState<S, T>
where
    S: Service<Request<B>>,
    T: Send + Sync + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> S::Future {
        if let Some(state) = &self.state {
            request.extensions_mut().insert(state.clone());
        }
        self.inner.call(request)
    }
}
