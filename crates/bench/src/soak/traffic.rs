//! The soak's clients: prompt ones and slow ones, whose every answer counts, and vanishing ones.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::{Client, Protocol::*, Script};
use crate::exchange::{Exchange, pattern};
use crate::load::{Load, connect};
use crate::process::Server;
use crate::rig::Rig;
use crate::workloads::{Workload, closing};

pub struct Traffic {
    loads: Vec<(&'static str, Load)>,
    _vanishing: JoinSet<()>,
}

fn large() -> Exchange {
    Exchange::get("/large", pattern(256 * 1024))
}

fn stream() -> Exchange {
    Exchange::get("/stream", pattern(32 * 1024))
}

fn error() -> Exchange {
    let reply = closing(Exchange::get("/error", "Internal Server Error"));
    Exchange { status: 500, content_type: "text/plain; charset=utf-8", ..reply }
}

impl Traffic {
    pub async fn start(rig: &Rig, server: &Server, base: Workload) -> Result<Self> {
        let script = |protocol, exchange: fn() -> Exchange| {
            server.script(rig, &Workload { protocol, exchange, ..base })
        };
        let busy = [
            ("HTTP/1.1 replies", script(Http1, || Exchange::greeting("/suspend"))),
            ("HTTP/1.1 echoes", script(Http1, || Exchange::echo("/echo", 100_000))),
            ("HTTP/1.1 streams", script(Http1, stream)),
            ("new connections", script(Http1, || closing(Exchange::greeting("/thread")))),
            ("HTTP/2 echoes", script(Http2(8), || Exchange::echo("/echo", 1024))),
            ("HTTP/2 large replies", script(Http2(2), large)),
            ("WebSocket echoes", script(WebSocket(1), || Exchange::echo("/socket", 5000))),
        ];
        let rare = [
            ("app errors", script(Http1, error)),
            ("stalls", script(Http1, || closing(Exchange::greeting("/stall")))),
        ];
        let slow = [
            ("slow senders", script(Http1, || Exchange::echo("/echo", 100))),
            ("slow readers", script(Http1, large)),
        ];

        let mut loads = Vec::new();
        let mut vanishing = JoinSet::new();
        for (seed, (name, script)) in (0..).zip(busy) {
            loads.push((name, Load::start(connect(&script, 2).await.context(name)?, None)));
            vanishing.spawn(vanish(script, seed));
        }
        for (name, script) in rare {
            loads.push((name, Load::start(connect(&script, 1).await.context(name)?, Some(1))));
        }
        for (name, script) in slow {
            let clients = (0..4).map(|seed| Client::slow(script.clone(), seed)).collect();
            loads.push((name, Load::start(clients, None)));
        }
        Ok(Self { loads, _vanishing: vanishing })
    }

    /// Prints what was served, and returns the faults.
    pub async fn finish(self) -> Vec<String> {
        let mut faults = Vec::new();
        for (name, load) in self.loads {
            let (tally, _) = load.finish().await;
            println!("  {name:<22}{:>10} right, {} wrong", tally.latency.len(), tally.failures);
            faults.extend(tally.flawless().err().map(|error| format!("{name}: {error}")));
        }
        faults
    }
}

/// Resets its connection at whatever point it has reached: a handshake, a body, a reply.
async fn vanish(script: Arc<Script>, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        // Waiting for one answer keeps handshakes from piling up faster than the server ends them.
        let mut settled = Client::new(script.clone());
        let _ = settled.exchange().await;
        let slow = Client::slow(script.clone(), random.u64(..));
        for mut client in [settled, slow, Client::new(script.clone())] {
            let life = Duration::from_millis(random.u64(0..30));
            let _ = timeout(life, async { while client.exchange().await.is_ok() {} }).await;
        }
        sleep(Duration::from_millis(50)).await;
    }
}
