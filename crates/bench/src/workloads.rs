//! Every row of the gate and the race.

use serde::{Deserialize, Serialize};

use crate::client::Protocol;
use crate::contenders::Feature::{self, *};
use crate::contenders::SERVERY;
use crate::exchange::{Exchange, pattern};

pub const GATE: [&str; 4] = ["hello", "fastapi", "starlette", "starlette-lifespan-off"];
pub const CROWD: usize = 10_000;
pub const STATIC_FILE_SIZE: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    /// A module in `apps/`.
    pub app: &'static str,
    pub needs: &'static [Feature],
    pub protocol: Protocol,
    pub connections: usize,
    pub exchange: fn() -> Exchange,
    pub measure: Measure,
    pub field: Field,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Rate,
    /// The 99th percentile at this many requests a second.
    Latency(u32),
    FirstResponse,
    IdleMemory,
    LoadedMemory,
    SocketMemory,
    Stop,
    Reload,
    Roll,
    /// What a tower layer adds to a call, with no sockets.
    LayerCost,
}

/// Who runs a workload.
#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Peers,
    GateOnly,
    /// servery with the first features, then with the second.
    Cost(&'static [Feature], &'static [Feature]),
    /// Subjects of `examples/layers.rs`, each as the side's name and the subject's.
    Rust([(&'static str, &'static str); 2]),
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Rate => "per second",
            Self::Latency(_) => "µs",
            Self::FirstResponse | Self::Stop | Self::Reload => "ms",
            Self::IdleMemory | Self::LoadedMemory => "MiB",
            Self::SocketMemory => "KiB each",
            Self::Roll => "requests",
            Self::LayerCost => "ns",
        }
    }

    /// Whether trials can share a running server.
    pub fn is_load(self) -> bool {
        matches!(self, Self::Rate | Self::Latency(_))
    }

    /// Memory hardly varies, and a roll is a count, so they take one trial.
    pub fn is_repeated(self) -> bool {
        !matches!(self, Self::IdleMemory | Self::LoadedMemory | Self::SocketMemory | Self::Roll)
    }
}

const BROWSER_HEADERS: &[(&str, &str)] = &[
    ("user-agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36"),
    ("accept", "text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8"),
    ("accept-encoding", "gzip, deflate, br, zstd"),
    ("accept-language", "en-GB,en;q=0.9,de;q=0.7"),
    ("cache-control", "max-age=0"),
    ("cookie", "session=4f6c1b0e9a7d4c3f8e2b5a1d7c9e0f36; theme=dark; csrftoken=Zk3pQ8vLw2Xy7RtB"),
    ("referer", "https://example.com/shop/search?q=caf%C3%A9"),
    ("sec-ch-ua", "\"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\""),
    ("sec-ch-ua-mobile", "?0"),
    ("sec-ch-ua-platform", "\"Linux\""),
    ("sec-fetch-dest", "document"),
    ("sec-fetch-mode", "navigate"),
    ("sec-fetch-site", "same-origin"),
    ("x-forwarded-for", "203.0.113.7"),
    ("x-forwarded-proto", "https"),
];

pub fn closing(exchange: Exchange) -> Exchange {
    Exchange { headers: &[("connection", "close")], ..exchange }
}

pub fn hello(name: &'static str, title: &'static str) -> Workload {
    Workload {
        name,
        title,
        app: "hello",
        needs: &[],
        protocol: Protocol::Http1,
        connections: 64,
        exchange: || Exchange::greeting("/"),
        measure: Measure::Rate,
        field: Field::Peers,
    }
}

fn plain(name: &'static str, title: &'static str, exchange: fn() -> Exchange) -> Workload {
    Workload { app: "plain", exchange, ..hello(name, title) }
}

fn socket(name: &'static str, title: &'static str, exchange: fn() -> Exchange) -> Workload {
    Workload { protocol: Protocol::WebSocket(1), ..plain(name, title, exchange) }
}

fn json(name: &'static str, title: &'static str, app: &'static str) -> Workload {
    let exchange = || Exchange {
        content_type: "application/json",
        ..Exchange::get("/", r#"{"message":"Hello, world!"}"#)
    };
    Workload { app, exchange, ..hello(name, title) }
}

impl Workload {
    fn needs(self, needs: &'static [Feature]) -> Self {
        Self { needs, ..self }
    }

    fn on(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    fn sends(self, exchange: fn() -> Exchange) -> Self {
        Self { exchange, ..self }
    }

    fn over(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    fn measures(self, measure: Measure) -> Self {
        Self { measure, ..self }
    }

    fn among(self, field: Field) -> Self {
        Self { field, ..self }
    }
}

/// Neighbours with the same app and features share their running servers.
pub fn all() -> Vec<Workload> {
    let browser = || Exchange {
        headers: BROWSER_HEADERS,
        ..Exchange::greeting("/shop/caf%C3%A9/items/48213?sort=price&page=2&utm_source=newsletter")
    };
    let image = || Exchange {
        content_type: "image/png",
        ..Exchange::get("/static/image.png", pattern(STATIC_FILE_SIZE))
    };
    let lifespan_cost = Field::Cost(&[LifespanOff], &[]);
    vec![
        hello("hello", "13-byte reply"),
        hello("headers", "A browser's headers and path").sends(browser),
        hello("one-connection", "One connection").on(1),
        hello("new-connections", "A new connection for each request")
            .sends(|| closing(Exchange::greeting("/"))),
        hello("latency", "p99 at 10,000 requests a second").measures(Measure::Latency(10_000)),
        hello("http2", "HTTP/2").needs(&[Http2]).over(Protocol::Http2(16)).on(8),
        hello("many-connections", "10,000 connections").needs(&[Crowd]).on(CROWD),
        hello("tls", "TLS").needs(&[Tls]),
        hello("access-log", "Access log on").needs(&[AccessLog]),
        hello("asyncio", "asyncio's own loop").needs(&[Asyncio]),
        plain("echo", "1 KiB POST, echoed", || Exchange::echo("/echo", 1024)),
        plain("suspend", "`await sleep(0)`, then reply", || Exchange::greeting("/suspend")),
        plain("timer", "1 ms timer, then reply", || Exchange::greeting("/timer")).on(256),
        plain("thread", "Thread pool, then reply", || Exchange::greeting("/thread")),
        plain("large", "256 KiB reply", || Exchange::get("/large", pattern(256 * 1024))),
        plain("stream", "32 chunks of 1 KiB", || Exchange::get("/stream", pattern(32 * 1024))),
        plain("upload", "100 KB upload", || Exchange::upload(100_000)),
        socket("websocket", "WebSocket echo, 64 bytes", || Exchange::echo("/socket", 64)),
        socket("websocket-large", "WebSocket echo, 1 MiB", || Exchange::echo("/socket", 1 << 20))
            .on(4),
        socket("broadcast", "Broadcast to 1,000 WebSockets", || Exchange::echo("/broadcast", 64))
            .over(Protocol::WebSocket(1000))
            .on(1),
        plain("huge-download", "100 MB download", || {
            Exchange::get("/download", pattern(400 * 251_000))
        })
        .needs(&[HugeBodies])
        .on(1),
        plain("huge-upload", "100 MB upload", || Exchange::upload(100_000_000))
            .needs(&[HugeBodies])
            .on(1),
        json("starlette", "Starlette JSON", "starlette_app"),
        json("starlette-lifespan-off", "Starlette JSON, `--lifespan off`", "starlette_app")
            .needs(&[LifespanOff])
            .among(Field::GateOnly),
        json("static", "16 KiB static file", "starlette_app").needs(&[Static]).sends(image),
        json("fastapi", "FastAPI JSON", "fastapi_app"),
        json("django", "Django JSON", "django_app").on(16),
        hello("first-response", "Time to first response").measures(Measure::FirstResponse),
        hello("idle-memory", "Memory when idle").measures(Measure::IdleMemory),
        hello("loaded-memory", "Memory under load").measures(Measure::LoadedMemory),
        hello("workers-memory", "Memory with two workers")
            .needs(&[TwoWorkers])
            .measures(Measure::LoadedMemory),
        socket("socket-memory", "Memory for 10,000 idle WebSockets", || {
            Exchange::echo("/socket", 64)
        })
        .needs(&[Crowd])
        .on(CROWD)
        .measures(Measure::SocketMemory),
        hello("idle-stop", "Stop when idle").on(0).measures(Measure::Stop),
        hello("crowded-stop", "Stop with 10,000 idle connections")
            .needs(&[Crowd])
            .on(CROWD)
            .measures(Measure::Stop),
        Workload { app: "edited", ..hello("reload", "From a save to the new response") }
            .needs(&[Reload])
            .measures(Measure::Reload),
        hello("roll", "Failed in a roll of two workers")
            .needs(&[TwoWorkers])
            .measures(Measure::Roll),
        json("fastapi-state-cost", "Lifespan state, FastAPI", "fastapi_app").among(lifespan_cost),
        json("starlette-state-cost", "Lifespan state, Starlette", "starlette_app")
            .among(lifespan_cost),
        hello("access-log-cost", "Access log, 13-byte reply").among(Field::Cost(&[], &[AccessLog])),
        hello("metrics-cost", "Metrics, 13-byte reply").among(Field::Cost(&[], &[Metrics])),
        hello("router", "An axum `Router`, no Python")
            .sends(|| Exchange {
                content_type: "text/plain; charset=utf-8",
                ..Exchange::greeting("/")
            })
            .among(Field::Rust([("axum::serve", "axum"), (SERVERY, "hosted")])),
        hello("admission", "Admitting a request")
            .measures(Measure::LayerCost)
            .among(Field::Rust([(SERVERY, "admission"), ("tower's ConcurrencyLimit", "limit")])),
    ]
}

pub fn named(name: &str) -> Option<Workload> {
    all().into_iter().find(|workload| workload.name == name)
}
