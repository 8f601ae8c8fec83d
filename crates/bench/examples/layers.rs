//! The race's Rust-only subjects. They are an example so that the benchmark builds without the
//! server, and they with the release profile.

use std::convert::Infallible;
use std::future::ready;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use axum::serve::ListenerExt;
use axum::{Router, routing::get};
use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Empty;
use servery_admission::{AdmissionLayer, Gate};
use servery_server::{Config, Server, listen::Listen};
use tokio::net::TcpListener;
use tower::limit::ConcurrencyLimitLayer;
use tower::{Layer, Service, ServiceExt, service_fn};

const LIMIT: usize = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [subject, number] = &arguments[..] else { bail!("`cargo xtask bench --peers` runs this") };
    let router = Router::new().route("/", get(|| async { "Hello, world!" }));
    let bare = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new()))));
    match subject.as_str() {
        "hosted" => {
            // No `server` header, so that both sides send the same bytes.
            let headers = http::HeaderMap::new();
            let server = Server::new(Config { access_log: false, headers, ..Config::default() });
            let outcome =
                server.listen(Listen::tcp("127.0.0.1", number.parse()?)).serve(router).await;
            ensure!(outcome.faults.is_empty(), "{:?}", outcome.faults);
        }
        "axum" => {
            let listener = TcpListener::bind(("127.0.0.1", number.parse()?)).await?;
            axum::serve(listener.tap_io(|tcp| drop(tcp.set_nodelay(true))), router).await?;
        }
        "admission" => {
            let layer = AdmissionLayer::new(Gate::with_limit(LIMIT));
            print_cost(layer.layer(bare), bare, number).await?;
        }
        "limit" => print_cost(ConcurrencyLimitLayer::new(LIMIT).layer(bare), bare, number).await?,
        _ => bail!("no subject is called {subject:?}"),
    }
    Ok(())
}

trait Subject<B>: Service<Request<()>, Response = Response<B>, Error = Infallible> {}
impl<S: Service<Request<()>, Response = Response<B>, Error = Infallible>, B> Subject<B> for S {}

/// Prints the nanoseconds that the layer adds to a call.
async fn print_cost<A, B>(
    layered: impl Subject<A>,
    bare: impl Subject<B>,
    seconds: &str,
) -> Result<()> {
    let each = Duration::try_from_secs_f64(seconds.parse()?)? / 2;
    println!("{}", time_calls(layered, each).await? - time_calls(bare, each).await?);
    Ok(())
}

async fn time_calls<B>(mut service: impl Subject<B>, length: Duration) -> Result<f64> {
    const BATCH: u32 = 10_000;
    // Shared bytes, as in a request from hyper: cloning those is not free.
    let uri = http::Uri::from_maybe_shared(Bytes::from(b"/items/48213?page=2".to_vec()))?;
    let (began, mut calls) = (Instant::now(), 0.0);
    while began.elapsed() < length {
        for _ in 0..BATCH {
            let mut request = Request::new(());
            *request.uri_mut() = uri.clone();
            let response = service.ready().await?.call(black_box(request)).await?;
            ensure!(black_box(response).status() == StatusCode::OK, "a call was refused");
        }
        calls += f64::from(BATCH);
    }
    Ok(began.elapsed().as_secs_f64() * 1e9 / calls)
}
