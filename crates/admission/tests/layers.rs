//! Each layer alone, on a stock axum app.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::{FutureExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use servery_admission::{AdmissionLayer, Gate, State, StateLayer, Ticket, Totals};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower::{Layer, Service, ServiceExt};

fn app(layer: AdmissionLayer) -> Router {
    let endless = || async { Body::from_stream(stream::pending::<Result<String, String>>()) };
    Router::new()
        .route("/", get(|| async { "hello" }))
        .route("/endless", get(endless))
        .route("/silent", get(std::future::pending::<()>))
        .layer(layer)
        .route("/health", get(|| async { "ok" }))
}

async fn call(app: &Router, path: &str) -> Response<Body> {
    app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await.unwrap()
}

async fn text(response: Response<Body>) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn a_request_is_registered_until_its_body_is_dropped() {
    let gate = Gate::new();
    let response = call(&app(AdmissionLayer::new(gate.clone())), "/endless?token=secret").await;
    assert_eq!(gate.snapshot()[0].work.to_string(), "GET /endless");
    let mut drained = pin!(gate.drained());
    assert!(drained.as_mut().now_or_never().is_none());
    drop(response);
    assert!(drained.now_or_never().is_some());
}

#[tokio::test]
async fn a_cancelled_request_leaves_nothing_behind() {
    let gate = Gate::new();
    let app = app(AdmissionLayer::new(gate.clone()));
    let mut waiting = Box::pin(call(&app, "/silent"));
    assert!(waiting.as_mut().now_or_never().is_none());
    assert_eq!(gate.in_flight(), 1);
    drop(waiting);
    assert_eq!(gate.in_flight(), 0);
}

#[tokio::test]
async fn the_limit_counts_background_work_and_recovers() {
    let gate = Gate::with_limit(2);
    let app = app(AdmissionLayer::new(gate.clone()).retry_after(Duration::from_millis(1500)));
    let (_stream, job) = (call(&app, "/endless").await, gate.track("mail"));
    let refused = call(&app, "/").await;
    assert_eq!((refused.status().as_u16(), &refused.headers()["retry-after"]), (503, &2.into()));
    assert!(text(refused).await.contains("concurrency limit"));
    drop(job);
    assert_eq!(text(call(&app, "/").await).await, "hello");
    assert_eq!(gate.totals(), Totals { admitted: 2, refused_closed: 0, refused_full: 1 });
}

#[tokio::test]
async fn a_shared_ticket_outlives_the_response() {
    let gate = Gate::new();
    let (keep, mut kept) = tokio::sync::mpsc::unbounded_channel();
    let handler =
        move |Extension(ticket): Extension<Ticket>| async move { keep.send(ticket).unwrap() };
    let app = Router::new()
        .route("/", get(handler))
        .layer(AdmissionLayer::new(gate.clone()).share_tickets());
    text(call(&app, "/").await).await;
    assert_eq!(gate.in_flight(), 1);
    drop(kept.recv().await);
    assert_eq!(gate.in_flight(), 0);
}

#[tokio::test]
async fn a_ticket_can_be_had_by_its_id_until_the_future_is_dropped() {
    struct Keeper(Gate, usize, Sender<Option<Ticket>>);
    impl Drop for Keeper {
        fn drop(&mut self) {
            self.2.send(self.0.ticket(self.1)).unwrap();
        }
    }
    let (gate, (keep, kept)) = (Gate::new(), channel());
    let service = tower::service_fn(|request: Request<usize>| {
        let keeper = Keeper(gate.clone(), *request.body(), keep.clone());
        async move {
            let _keeper = keeper;
            std::future::pending::<Result<Response<Body>, ()>>().await
        }
    });
    let layer = AdmissionLayer::new(gate.clone()).share_tickets_with(
        |request: &mut Request<usize>, ticket: &Ticket| {
            *request.body_mut() = ticket.id();
        },
    );
    drop(layer.layer(service).call(Request::new(usize::MAX)));
    let ticket = kept.recv().unwrap().unwrap();
    let id = ticket.id();
    assert_eq!(gate.in_flight(), 1);
    drop(ticket);
    assert!(gate.ticket(id).is_none());
}

#[tokio::test]
async fn a_closed_gate_refuses_over_the_wire_while_routes_outside_it_answer() {
    let gate = Gate::new();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(axum::serve(listener, app(AdmissionLayer::new(gate.clone()))).into_future());
    gate.close();
    let requests = "GET / HTTP/1.1\r\nhost: a\r\n\r\nGET /health HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
    client.write_all(requests.as_bytes()).await.unwrap();
    let mut replies = String::new();
    client.read_to_string(&mut replies).await.unwrap();
    assert!(
        replies.starts_with("HTTP/1.1 503") && replies.contains("retry-after: 5\r\n"),
        "{replies}"
    );
    assert!(replies.contains("stopping\nHTTP/1.1 200") && replies.ends_with("ok"), "{replies}");
    assert_eq!(gate.totals().admitted, 0);
}

#[tokio::test]
async fn state_is_shared_without_being_cloned() {
    let count = |Extension(visits): Extension<State<AtomicUsize>>| async move {
        visits.fetch_add(1, Ordering::Relaxed).to_string()
    };
    let app = Router::new().route("/", get(count)).layer(StateLayer::new(AtomicUsize::new(0)));
    assert_eq!([text(call(&app, "/").await).await, text(call(&app, "/").await).await], ["0", "1"]);
}
