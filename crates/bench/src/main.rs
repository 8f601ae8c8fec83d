//! The performance gate, the race against other servers, and the soak. They drive servery from
//! outside, as its users do. `docs/performance.md` gives the method.

#![forbid(unsafe_code)]

mod artifact;
mod certificate;
mod client;
mod contenders;
mod exchange;
mod floor;
mod gate;
mod git;
mod load;
mod measure;
mod options;
mod process;
mod product;
mod race;
mod report;
mod rig;
mod runner;
mod soak;
mod stats;
mod tool;
mod train;
mod usage;
mod venv;
mod workloads;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Compare the working tree with the frozen baseline, or race it against other servers
    #[command(args_conflicts_with_subcommands = true)]
    Bench {
        #[command(flatten)]
        options: options::Options,
        #[command(subcommand)]
        chore: Option<Chore>,
    },
    /// Hold servery under mixed and unruly traffic, and check that nothing is lost or leaked
    Soak(soak::Options),
    /// Record the profile that guides release builds
    Train(train::Options),
}

#[derive(Subcommand)]
enum Chore {
    /// Merge race artifacts into docs/performance.md and its chart; later rows replace earlier ones
    Publish { artifacts: Vec<PathBuf> },
    /// Answer a workload's request with canned bytes, on loopback
    Floor { workload: String, port: u16 },
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench { chore: Some(Chore::Publish { artifacts }), .. } => {
            report::publish(&artifacts)
        }
        Task::Bench { chore: Some(Chore::Floor { workload, port }), .. } => floor(&workload, port),
        Task::Bench { options, .. } if options.is_race() => race::run(&options),
        Task::Bench { options, .. } => gate::run(&options),
        Task::Soak(options) => soak::run(&options),
        Task::Train(options) => train::run(&options),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("\nerror: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

#[tokio::main(flavor = "current_thread")]
async fn floor(workload: &str, port: u16) -> Result<()> {
    let workload = workloads::named(workload).context("no such workload; --help lists them")?;
    let exchange = (workload.exchange)();
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    Ok(floor::serve(listener, exchange).await?)
}
