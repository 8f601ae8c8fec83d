//! An axum `Router` gets the same start and stop as an ASGI app.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::extract::ws::{Message, WebSocketUpgrade};
use axum::{Extension, Router, routing::get};
use servery_admission::{AdmissionLayer, StateLayer};
use servery_server::listen::{Address, Listen};
use servery_server::websocket;
use servery_server::{Config, FatalBootError, Gate, Handle, Hook, Outcome, Server, State, Status};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tower::BoxError;

/// How long any wait may last. The server's own deadlines are longer, unless a test says otherwise.
const PATIENCE: Duration = Duration::from_secs(45);

/// The app's line to its test.
struct Probe {
    events: mpsc::Sender<String>,
    releases: Semaphore,
}

impl Probe {
    fn new() -> (Arc<Self>, mpsc::Receiver<String>) {
        let (events, story) = mpsc::channel();
        (Arc::new(Self { events, releases: Semaphore::new(0) }), story)
    }

    fn note(&self, event: impl Into<String>) {
        _ = self.events.send(event.into());
    }

    /// Notes `name`, waits to be released, and notes `name done`.
    async fn hold(&self, name: &str) {
        self.note(name);
        self.releases.acquire().await.unwrap().forget();
        self.note(format!("{name} done"));
    }
}

/// A hook whose name says how its startup goes.
struct Part(&'static str, Arc<Probe>);

impl Hook for Part {
    async fn on_startup(&self) -> Result<(), BoxError> {
        self.1.note(format!("{} up", self.0));
        match self.0 {
            "erring" => Err("an ordinary error".into()),
            "panicking" => panic!("a hook's own bug"),
            "fatal" => Err(FatalBootError("the cache is poisoned".into()).into()),
            "stuck" => std::future::pending().await,
            _ => Ok(()),
        }
    }

    async fn on_shutdown(&self) -> Result<(), BoxError> {
        self.1.note(format!("{} down", self.0));
        Ok(())
    }
}

type Probed = Extension<State<Probe>>;

async fn held(Extension(probe): Probed) -> &'static str {
    probe.hold("request").await;
    "released"
}

async fn job(Extension(probe): Probed, Extension(server): Extension<Handle>) {
    server.background("job", async move { probe.hold("job").await });
}

async fn socket(
    Extension(probe): Probed,
    Extension(server): Extension<Handle>,
    upgrade: WebSocketUpgrade,
) -> axum::response::Response {
    upgrade.on_upgrade(|mut socket| async move {
        server.stopping().await;
        probe.hold("socket").await;
        _ = socket.send(Message::text("goodbye")).await;
    })
}

async fn echo(
    Extension(server): Extension<Handle>,
    request: axum::extract::Request,
) -> axum::response::Response {
    let config = websocket::Config::default();
    let handshake = match websocket::Handshake::from_request(&mut request.into_parts().0, &config) {
        Ok(handshake) => handshake,
        Err(rejection) => return rejection.response(),
    };
    let response = handshake.response(None);
    tokio::spawn(async move {
        let mut socket = handshake.upgrade(server.stopping()).await.unwrap();
        while let Ok(message) = socket.receive().await {
            _ = socket.send(message).await;
        }
    });
    response
}

/// Never answers, and notes when it is dropped. The query says what becomes of the body.
async fn endless(Extension(probe): Probed, request: axum::extract::Request) {
    struct Farewell(State<Probe>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            self.0.note("dropped");
        }
    }
    let _farewell = Farewell(probe.clone());
    let (head, body) = request.into_parts();
    let reading = async { axum::body::to_bytes(body, usize::MAX).await.unwrap() };
    match head.uri.query() {
        Some("read-on-a-thread") => {
            let runtime = tokio::runtime::Handle::current();
            // Not awaited, so that nothing but the body's end wakes the connection.
            std::thread::spawn(move || {
                probe.note("reading");
                runtime.block_on(reading);
                probe.note("waiting");
            });
            return std::future::pending().await;
        }
        Some("read") => drop(reading.await),
        Some("read-in-a-task") => drop(tokio::spawn(reading).await),
        Some("held") => {
            probe.note("waiting");
            return std::future::pending().await;
        }
        _ => drop(reading),
    }
    probe.note("waiting");
    std::future::pending().await
}

fn routes() -> Router {
    Router::new()
        .route("/", get(async || "hello"))
        .route("/held", get(held))
        .route("/endless", get(endless))
        .route("/job", get(job))
        .route("/socket", get(socket))
        .route("/echo", get(echo))
        .route("/panic", get(async || -> () { panic!("a handler's own bug") }))
}

struct Hosted {
    runtime: Runtime,
    handle: Handle,
    probe: Arc<Probe>,
    story: mpsc::Receiver<String>,
    serving: JoinHandle<Outcome>,
}

impl Hosted {
    fn start(hooks: &[&'static str], port: u16, adjust: impl FnOnce(&mut Config)) -> Self {
        let (runtime, (probe, story)) = (Runtime::new().unwrap(), Probe::new());
        let mut config = Config::default();
        (config.deadlines.lifespan, config.deadlines.shutdown) = (PATIENCE * 2, PATIENCE * 2);
        adjust(&mut config);
        let server = Server::new(config).listen(Listen::tcp("127.0.0.1", port));
        let hook = |server: Server, name| server.hook(name, Part(name, probe.clone()));
        let server = hooks.iter().copied().fold(server, hook).state(probe.clone());
        let handle = server.handle();
        let serving = runtime.spawn(server.serve(routes().layer(Extension(handle.clone()))));
        Self { runtime, handle, probe, story, serving }
    }

    /// A server with the one hook `pool`, which has started.
    fn running(adjust: impl FnOnce(&mut Config)) -> Self {
        let hosted = Self::start(&["pool"], 0, adjust);
        hosted.expect("pool up");
        hosted.address();
        hosted
    }

    fn address(&self) -> SocketAddr {
        match self.runtime.block_on(self.handle.listening())[..] {
            [Address::Tcp(address)] => address,
            ref other => panic!("listening on {other:?}"),
        }
    }

    #[track_caller]
    fn expect(&self, event: &str) {
        assert_eq!(self.story.recv_timeout(PATIENCE).unwrap(), event);
    }

    fn stop(&self) {
        self.handle.stop();
        self.runtime.block_on(self.handle.stopping());
    }

    /// The outcome, and the events not yet expected.
    fn end(self) -> (Outcome, Vec<String>) {
        let ended =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.serving).await });
        (ended.unwrap().unwrap(), self.story.try_iter().collect())
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn ask(mut stream: TcpStream, path: &str) -> TcpStream {
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn answer(stream: TcpStream) -> String {
    io::read_to_string(stream).unwrap()
}

#[test]
fn hooks_run_in_order_and_in_reverse_past_ordinary_errors() {
    let hosted = Hosted::start(&["pool", "erring", "panicking", "cache"], 0, |_| {});
    assert!(answer(ask(connect(hosted.address()), "/")).ends_with("hello"));
    hosted.stop();
    let (outcome, mut story) = hosted.end();
    assert_eq!(outcome.status, Status::Clean);
    assert_eq!(story[..5], ["pool up", "erring up", "panicking up", "cache up", "cache down"]);
    assert_eq!(story.pop().unwrap(), "pool down");
}

#[test]
fn a_fatal_or_stuck_hook_prevents_the_start_and_undoes_the_others() {
    for (hook, said) in [("fatal", "the cache is poisoned"), ("stuck", "Hook stuck")] {
        let brief = |config: &mut Config| config.deadlines.lifespan = Duration::from_secs(2);
        let hosted = Hosted::start(&["pool", hook, "cache"], 0, brief);
        assert!(hosted.runtime.block_on(hosted.handle.listening()).is_empty());
        let (outcome, story) = hosted.end();
        assert_eq!(outcome.status, Status::NeverReady);
        assert_eq!(story, ["pool up", &format!("{hook} up"), "pool down"]);
        assert!(outcome.faults[0].contains(said), "{:?}", outcome.faults);
    }
}

#[test]
fn a_failed_bind_shuts_the_hooks_down() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (outcome, story) =
        Hosted::start(&["pool"], taken.local_addr().unwrap().port(), |_| {}).end();
    assert_eq!(outcome.status, Status::NeverReady);
    assert_eq!(story, ["pool up", "pool down"]);
}

#[test]
fn a_stop_finishes_requests_and_refuses_late_ones() {
    let hosted = Hosted::running(|_| {});
    let (late, _silent) = (connect(hosted.address()), connect(hosted.address()));
    let in_flight = ask(connect(hosted.address()), "/held");
    hosted.expect("request");
    hosted.stop();

    let refusal = answer(ask(late, "/held"));
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("retry-after: 5"), "{refusal}");
    hosted.probe.releases.add_permits(1);
    assert!(answer(in_flight).ends_with("released"));
    assert_eq!(hosted.end().1, ["request done", "pool down"]);
}

#[test]
fn a_stop_waits_for_background_work() {
    let hosted = Hosted::running(|_| {});
    let late = connect(hosted.address());
    answer(ask(connect(hosted.address()), "/job"));
    hosted.expect("job");
    hosted.stop();
    assert!(answer(ask(late, "/")).starts_with("HTTP/1.1 503"), "it is still draining");
    hosted.probe.releases.add_permits(1);
    assert_eq!(hosted.end().1, ["job done", "pool down"]);
}

#[test]
fn a_stop_waits_for_a_websocket() {
    let hosted = Hosted::running(|_| {});
    let stream = connect(hosted.address());
    let (mut socket, _) = tungstenite::client("ws://localhost/socket", stream).unwrap();
    hosted.stop();
    hosted.expect("socket");
    hosted.probe.releases.add_permits(1);
    assert_eq!(socket.read().unwrap().to_text().unwrap(), "goodbye");
    drop(socket);
    assert_eq!(hosted.end().1, ["socket done", "pool down"]);
}

#[test]
fn a_handler_can_use_the_servers_own_websockets() {
    let hosted = Hosted::running(|_| {});
    assert!(answer(ask(connect(hosted.address()), "/echo")).starts_with("HTTP/1.1 400"));
    let stream = connect(hosted.address());
    let (mut socket, _) = tungstenite::client("ws://localhost/echo", stream).unwrap();
    for message in [tungstenite::Message::text("héllo"), vec![7; 8 << 20].into()] {
        socket.send(message.clone()).unwrap();
        assert!(socket.read().unwrap() == message);
    }
    hosted.stop();
    let tungstenite::Message::Close(Some(close)) = socket.read().unwrap() else {
        panic!("no close frame");
    };
    assert_eq!(u16::from(close.code), 1012);
    assert_eq!(hosted.end().0.status, Status::Clean);
}

#[test]
fn what_outlasts_the_deadline_is_cancelled_before_shutdown() {
    let hosted = Hosted::running(|config| config.deadlines.shutdown = Duration::from_millis(50));
    answer(ask(connect(hosted.address()), "/job"));
    hosted.expect("job");
    let in_flight = ask(connect(hosted.address()), "/held");
    hosted.expect("request");
    hosted.stop();

    let handle = hosted.handle.clone();
    let (outcome, story) = hosted.end();
    assert_eq!((outcome.status, story), (Status::Clean, vec!["pool down".to_owned()]));
    assert_eq!((handle.cancelled(), handle.gate().in_flight()), (2, 0));
    assert!(!io::read_to_string(in_flight).unwrap_or_default().contains("200 OK"));
}

#[test]
fn a_panicking_handler_harms_neither_serving_nor_the_stop() {
    let hosted = Hosted::running(|_| {});
    _ = io::read_to_string(ask(connect(hosted.address()), "/panic"));
    assert!(answer(ask(connect(hosted.address()), "/")).ends_with("hello"));
    hosted.stop();
    assert_eq!(hosted.end().0.status, Status::Clean);
}

#[test]
fn the_layers_work_alone_on_a_stock_axum_server() {
    let (runtime, gate, (probe, story)) = (Runtime::new().unwrap(), Gate::new(), Probe::new());
    let app = routes()
        .layer(StateLayer::shared(probe.clone()))
        .layer(AdmissionLayer::new(gate.clone()))
        .route("/health", get(async || "alive"));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, app).into_future());

    let in_flight = ask(connect(address), "/held");
    assert_eq!(story.recv_timeout(PATIENCE).unwrap(), "request");
    gate.close();
    assert!(answer(ask(connect(address), "/")).starts_with("HTTP/1.1 503"));
    assert!(answer(ask(connect(address), "/health")).ends_with("alive"));
    assert_eq!(gate.in_flight(), 1);

    probe.releases.add_permits(1);
    assert!(answer(in_flight).ends_with("released"));
    runtime.block_on(async { tokio::time::timeout(PATIENCE, gate.drained()).await }).unwrap();
}

#[test]
fn a_handler_is_dropped_when_its_client_leaves() {
    let hosted = Hosted::running(|_| ());
    for (fate, length) in
        [("none", 0), ("read", 5), ("held", 5), ("read-in-a-task", 5), ("ignored", 500_000)]
    {
        let mut stream = connect(hosted.address());
        let head = format!("GET /endless?{fate} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}");
        write!(stream, "{head}\r\n\r\n{}", "x".repeat(length)).unwrap();
        hosted.expect("waiting");
        drop(stream);
        hosted.expect("dropped");
    }
}

#[test]
fn a_handler_is_dropped_after_its_upload_ends_on_another_thread() {
    let hosted = Hosted::running(|_| ());
    // It is a race.
    for _ in 0..200 {
        let mut stream = connect(hosted.address());
        let head = "GET /endless?read-on-a-thread HTTP/1.1\r\nhost: a\r\ncontent-length: 1\r\n\r\n";
        stream.write_all(head.as_bytes()).unwrap();
        hosted.expect("reading");
        stream.write_all(b"x").unwrap();
        hosted.expect("waiting");
        drop(stream);
        hosted.expect("dropped");
    }
}
