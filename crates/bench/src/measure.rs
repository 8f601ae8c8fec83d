//! One trial of one server: how each kind of figure is taken.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::{sleep, timeout};

use crate::artifact::{LoadFigures, Sample};
use crate::client::{Client, Script};
use crate::contenders::{Feature, Launch};
use crate::exchange::Exchange;
use crate::load::{Load, connect};
use crate::process::{POLL, Server};
use crate::rig::Rig;
use crate::tool::output;
use crate::usage::{CpuSeconds, MIB};
use crate::workloads::{Measure, Workload};

/// For a stop, a reload or a roll. A server that needs longer is shown as failing the row.
const EVENT_LIMIT: Duration = Duration::from_secs(12);
/// For what a server does after its first response and gives no sign of, such as watching files.
const SETTLING: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub rig: &'a Rig,
    pub workload: &'a Workload,
    pub length: Duration,
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

impl Trial<'_> {
    /// Takes the figure from a server of its own.
    pub async fn run(&self, launch: &Launch) -> Result<Sample> {
        let value = match self.workload.measure {
            Measure::Rate | Measure::Latency(_) => {
                let server = self.start(launch).await?;
                self.warm_up(&server).await?;
                return self.under_load(&server).await;
            }
            Measure::FirstResponse => {
                let server = self.start(launch).await?;
                milliseconds(server.spawned)
            }
            Measure::IdleMemory => {
                let server = self.start(launch).await?;
                sleep(SETTLING).await;
                server.family()?.memory()? / MIB
            }
            Measure::LoadedMemory => self.loaded_memory(&self.start(launch).await?).await?,
            Measure::SocketMemory => self.socket_memory(&self.start(launch).await?).await?,
            Measure::Stop => self.stop(&mut self.start(launch).await?).await?,
            Measure::Reload => self.reload(launch).await?,
            Measure::Roll => self.roll(&self.start(launch).await?).await?,
            Measure::LayerCost => {
                let seconds = self.length.as_secs_f64().to_string();
                output(self.rig.on_server_cpu().args(&launch.words).arg(seconds))?.parse()?
            }
        };
        Ok(Sample { value, load: None })
    }

    /// Returns once the server has given a right answer.
    async fn start(&self, launch: &Launch) -> Result<Server> {
        let server = Server::start(self.rig, launch).await?;
        connect(&server.script(self.rig, self.workload), 1).await?;
        Ok(server)
    }

    pub async fn warm_up(&self, server: &Server) -> Result<()> {
        let workload =
            Workload { connections: self.workload.connections.min(64), ..*self.workload };
        let length = (self.length / 10).max(Duration::from_millis(100));
        Trial { workload: &workload, length, ..*self }.under_load(server).await.map(drop)
    }

    pub async fn under_load(&self, server: &Server) -> Result<Sample> {
        let clients = self.connect(server).await?;
        let offered = match self.workload.measure {
            Measure::Latency(rate) => Some(rate),
            _ => None,
        };
        let before = server.family()?;
        before.reset_peak_memory()?;
        let client_before = CpuSeconds::own()?;

        let load = Load::start(clients, offered);
        sleep(self.length).await;
        let (tally, _still_open) = load.finish().await;

        let client_cpu = CpuSeconds::own()?.since(client_before);
        let after = server.family()?;
        let tally = tally.flawless()?;
        let cpu = after.cpu().since(before.cpu());
        let requests = tally.latency.len();
        let each = |seconds: f64| seconds * 1e6 / requests as f64;
        let latency = |quantile| tally.latency.value_at_quantile(quantile) as f64 / 1e3;
        let figures = LoadFigures {
            requests,
            p50_us: latency(0.5),
            p99_us: latency(0.99),
            user_cpu_us: each(cpu.user),
            kernel_cpu_us: each(cpu.kernel),
            client_cpu_us: each(client_cpu.user + client_cpu.kernel),
            peak_memory_mib: after.peak_memory()? / MIB,
        };
        let rate = requests as f64 / tally.elapsed.as_secs_f64();
        Ok(Sample { value: offered.map_or(rate, |_| figures.p99_us), load: Some(figures) })
    }

    async fn connect(&self, server: &Server) -> Result<Vec<Client>> {
        connect(&server.script(self.rig, self.workload), self.workload.connections).await
    }

    async fn loaded_memory(&self, server: &Server) -> Result<f64> {
        let load = Load::start(self.connect(server).await?, None);
        sleep(self.length.max(Duration::from_secs(1))).await;
        let family = server.family()?;
        let workers = if self.workload.needs.contains(&Feature::TwoWorkers) { 2 } else { 1 };
        ensure!(family.pids().len() >= workers, "has fewer processes than workers");
        let memory = family.memory()?;
        load.finish().await.0.flawless()?;
        Ok(memory / MIB)
    }

    async fn socket_memory(&self, server: &Server) -> Result<f64> {
        let before = server.family()?.memory()?;
        let sockets = self.connect(server).await?;
        Ok((server.family()?.memory()? - before) / 1024.0 / sockets.len() as f64)
    }

    async fn stop(&self, server: &mut Server) -> Result<f64> {
        let _idle = self.connect(server).await?;
        sleep(SETTLING / 4).await;
        let asked = Instant::now();
        server.stop(EVENT_LIMIT).await?;
        Ok(milliseconds(asked))
    }

    fn save_app(&self, greeting: &str) -> Result<()> {
        let source = include_str!("../apps/hello.py").replace("Hello, world!", greeting);
        // Bytecode is reused if the size and the second are the same, so the size has to differ.
        let padding = "#".repeat(greeting.matches('!').count());
        Ok(fs::write(self.rig.apps().join("edited.py"), source + &padding)?)
    }

    async fn reload(&self, launch: &Launch) -> Result<f64> {
        const EDITED: &str = "Hello again!!";
        self.save_app("Hello, world!")?;
        let server = self.start(launch).await?;
        let script =
            Script::new(server.address, None, self.workload.protocol, Exchange::get("/", EDITED));
        sleep(SETTLING).await;
        let saved = Instant::now();
        self.save_app(EDITED)?;
        let new_response = async {
            // Polling any faster would take CPU from the reload itself.
            while Client::new(script.clone()).exchange().await.is_err() {
                sleep(POLL * 5).await;
            }
        };
        timeout(EVENT_LIMIT, new_response).await.context("the edit was never served")?;
        Ok(milliseconds(saved))
    }

    async fn roll(&self, server: &Server) -> Result<f64> {
        sleep(SETTLING).await;
        let load = Load::start(self.connect(server).await?, None);
        server.roll(2, EVENT_LIMIT).await?;
        sleep(SETTLING).await;
        Ok(load.finish().await.0.failures as f64)
    }
}
