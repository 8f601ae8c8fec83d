//! The load generator: many clients, each with one exchange in flight, and one tally.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::client::{Client, Script};

/// How long anything that should take a moment may take.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Fewer than any server's listen backlog.
const CONNECTING_AT_ONCE: usize = 64;

/// Opens the connections. Each has made one exchange, so the server has surely accepted it.
pub async fn connect(script: &Arc<Script>, connections: usize) -> Result<Vec<Client>> {
    let opening = stream::iter(vec![script.clone(); connections])
        .map(async |script| {
            let mut client = Client::new(script);
            client.exchange().await.map(|()| client)
        })
        .buffer_unordered(CONNECTING_AT_ONCE)
        .try_collect::<Vec<_>>();
    let opened = tokio::spawn(timeout(PATIENCE, opening)).await?;
    opened.context("a first request got no answer")?
}

#[derive(Clone)]
pub struct Tally {
    /// Of each exchange that passed, in nanoseconds.
    pub latency: Histogram<u64>,
    pub failures: u64,
    pub first_failure: Option<String>,
    pub elapsed: Duration,
}

impl Tally {
    fn fail(&mut self, error: &anyhow::Error) {
        self.failures += 1;
        self.first_failure.get_or_insert_with(|| format!("{error:#}"));
    }

    /// One failure voids a run.
    pub fn flawless(self) -> Result<Self> {
        match &self.first_failure {
            Some(first) => bail!("{} requests failed, the first with: {first}", self.failures),
            None if self.latency.is_empty() => bail!("no request was answered"),
            None => Ok(self),
        }
    }
}

struct Shared {
    ending: AtomicBool,
    tally: Mutex<Tally>,
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("nothing panics while it holds the tally")
    }
}

pub struct Load {
    shared: Arc<Shared>,
    lanes: JoinSet<Client>,
    started: Instant,
}

impl Load {
    /// With `offered` requests a second in all, or else as many as the server answers.
    pub fn start(clients: Vec<Client>, offered: Option<u32>) -> Self {
        let latency = Histogram::new(3).expect("three significant figures are allowed");
        let tally = Tally { latency, failures: 0, first_failure: None, elapsed: Duration::ZERO };
        let shared = Arc::new(Shared { ending: false.into(), tally: tally.into() });
        let started = Instant::now();
        let gap = offered.map(|rate| Duration::from_secs(1) / rate);
        let count = clients.len() as u32;
        let lanes = clients.into_iter().zip(0..).map(|(client, place)| {
            let pace = gap.map(|gap| Pace { due: started + gap * place, period: gap * count });
            drive(client, pace, shared.clone())
        });
        Self { lanes: lanes.collect(), shared, started }
    }

    /// Waits for the exchanges in flight. The clients come back so that closing them is not timed.
    pub async fn finish(mut self) -> (Tally, Vec<Client>) {
        self.shared.ending.store(true, Relaxed);
        let mut clients = Vec::new();
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while let Ok(Some(lane)) = tokio::time::timeout_at(deadline, self.lanes.join_next()).await {
            clients.push(lane.expect("a client does not panic"));
        }
        let mut tally = self.shared.tally().clone();
        for _ in 0..self.lanes.len() {
            tally.fail(&anyhow!("no answer in {PATIENCE:?}"));
        }
        tally.elapsed = self.started.elapsed();
        (tally, clients)
    }
}

struct Pace {
    due: Instant,
    period: Duration,
}

impl Pace {
    /// Latency runs from the time returned, so a stall counts against every request that it delays.
    async fn next_turn(&mut self) -> Instant {
        const TIMER_SLACK: Duration = Duration::from_millis(3);
        let due = self.due;
        self.due += self.period;
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            // Timers are far coarser than the latencies measured, so the last stretch is a spin.
            match left.checked_sub(TIMER_SLACK) {
                Some(early) => sleep(early).await,
                None => tokio::task::yield_now().await,
            }
        }
        due
    }
}

async fn drive(mut client: Client, mut pace: Option<Pace>, shared: Arc<Shared>) -> Client {
    while !shared.ending.load(Relaxed) {
        let began = match &mut pace {
            Some(pace) => pace.next_turn().await,
            None => Instant::now(),
        };
        match client.exchange().await {
            Ok(()) => {
                let (nanoseconds, count) =
                    (began.elapsed().as_nanos() as u64, client.batch() as u64);
                let recorded = shared.tally().latency.record_n(nanoseconds, count);
                recorded.expect("the histogram grows as needed");
            }
            Err(error) => {
                shared.tally().fail(&error);
                // A closed port refuses at once, and the count would only show how fast we loop.
                sleep(Duration::from_millis(10)).await;
            }
        }
    }
    client
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::client::Protocol;
    use crate::exchange::Exchange;

    /// Loads a floor server that gives `served` until the tally has something in it.
    async fn check(asked: Exchange, served: Exchange) -> Result<Tally> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let script = Script::new(listener.local_addr()?, None, Protocol::Http1, asked);
        tokio::spawn(crate::floor::serve(listener, served));
        let load = Load::start((0..4).map(|_| Client::new(script.clone())).collect(), None);
        let counted = |tally: MutexGuard<Tally>| tally.latency.len() + tally.failures;
        while counted(load.shared.tally()) < 8 {
            tokio::task::yield_now().await;
        }
        load.finish().await.0.flawless()
    }

    #[tokio::test]
    async fn right_answers_are_counted() {
        let closing = crate::workloads::closing(Exchange::greeting("/"));
        for exchange in [Exchange::greeting("/"), Exchange::echo("/", 300_000), closing] {
            assert!(check(exchange.clone(), exchange).await.unwrap().latency.len() >= 8);
        }
    }

    #[tokio::test]
    async fn a_wrong_answer_voids_the_run() {
        let run = check(Exchange::greeting("/"), Exchange::get("/", "Hello, World!")).await;
        assert!(run.err().unwrap().to_string().contains("the body differs"));
    }
}
