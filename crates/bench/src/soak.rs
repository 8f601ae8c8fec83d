//! The soak: mixed traffic at a cleartext server and a TLS one, steady and then with rolls.

mod levels;
mod traffic;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::contenders::{Contender, Feature, SERVERY};
use crate::load::PATIENCE;
use crate::process::Server;
use crate::rig::Rig;
use crate::workloads::{self, Workload};
use crate::{options, product};
use levels::Levels;
pub use traffic::Traffic;

/// In each half of the run.
const READINGS: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run
    #[arg(long, default_value = "600", value_parser = options::seconds)]
    seconds: Duration,
    /// The interpreter [default: the active virtualenv's, or python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
}

/// One server under its traffic.
struct Subject {
    name: &'static str,
    workload: Workload,
    server: Server,
    traffic: Traffic,
}

pub fn run(options: &Options) -> Result<()> {
    let rig = Rig::new(options.python.as_deref())?;
    let servery = Contender::servery(SERVERY, &product::working(&rig)?);
    let faults = rig.run(async || {
        let mut subjects = [
            Subject::start(&rig, &servery, "cleartext", &[]).await?,
            Subject::start(&rig, &servery, "TLS", &[Feature::Tls]).await?,
        ];
        let mut faults = Vec::new();
        // A roll would hide a worker's leak, so the first half has none.
        for rolling in [false, true] {
            faults.extend(half(&rig, &mut subjects, rolling, options.seconds / 2).await?);
        }
        for subject in subjects {
            faults.extend(subject.finish(&rig).await?);
        }
        Ok(faults)
    })?;
    ensure!(faults.is_empty(), "the soak found faults:\n  {}", faults.join("\n  "));
    println!("The soak passes.");
    Ok(())
}

async fn half(
    rig: &Rig,
    subjects: &mut [Subject; 2],
    rolling: bool,
    length: Duration,
) -> Result<Vec<String>> {
    let title = if rolling { "rolling" } else { "steady" };
    let mut histories = [Vec::new(), Vec::new()];
    for reading in 1..=READINGS {
        sleep(length / READINGS).await;
        for (Subject { name, workload, server, .. }, history) in subjects.iter().zip(&mut histories)
        {
            let levels = Levels::read(rig, server, workload).await;
            let levels = levels.with_context(|| format!("{name}: {}", server.last_words()))?;
            eprintln!("{title} {reading:>2}/{READINGS} {name:<9} {levels}");
            history.push(levels);
            if rolling {
                server.roll(1, PATIENCE).await.context(*name)?;
            }
        }
    }
    let faults = subjects.iter().zip(&histories).flat_map(|(subject, history)| {
        levels::growth(history).into_iter().map(|it| format!("{}, {title}: {it}", subject.name))
    });
    Ok(faults.collect())
}

impl Subject {
    async fn start(
        rig: &Rig,
        servery: &Contender,
        name: &'static str,
        needs: &'static [Feature],
    ) -> Result<Self> {
        let workload = Workload { app: "soak", needs, ..workloads::hello(name, name) };
        let launch =
            servery.launch(&workload, &[Feature::Supervised]).map_err(anyhow::Error::msg)?;
        let server = Server::start(rig, &launch).await?;
        let traffic = Traffic::start(rig, &server, workload).await.context(name)?;
        Ok(Self { name, workload, server, traffic })
    }

    async fn finish(mut self, rig: &Rig) -> Result<Vec<String>> {
        println!("\n{}", self.name);
        let mut faults = self.traffic.finish().await;
        let status = self.server.stop(PATIENCE).await?;
        faults.extend((!status.success()).then(|| format!("ended with {status}")));
        let output = self.server.output();
        let is_crash = |line: &&str| line.contains("panicked") || line.contains("Fatal Python");
        faults.extend(output.lines().find(is_crash).map(String::from));
        let log = rig.cache.join(format!("soak-{}.log", self.name));
        std::fs::write(&log, output)?;
        println!("  the server's log is in {}", log.display());
        Ok(faults.iter().map(|fault| format!("{}: {fault}", self.name)).collect())
    }
}
