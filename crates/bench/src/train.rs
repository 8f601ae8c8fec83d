//! Records the profile that guides release builds, from the race's workloads and the soak's traffic.

mod order;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::contenders::Feature::{AccessLog, Metrics, Tls, TwoWorkers};
use crate::contenders::{Contender, Launch, SERVERY};
use crate::load::PATIENCE;
use crate::measure::Trial;
use crate::process::Server;
use crate::rig::Rig;
use crate::soak::Traffic;
use crate::tool::output;
use crate::workloads::{self, Field, Measure, Workload};

/// `.cargo/pgo/rustc` adds the counters to whatever is built in this cargo profile.
const PROFILE: &str = "pgo-training";
const LENGTH: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    /// An interpreter (repeatable); the first sets the order of functions [default: the active
    /// virtualenv's, or python3]
    #[arg(long, value_name = "PATH")]
    python: Vec<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let rustc = |question: &str| output(Command::new("rustc").args(question.split(' ')));
    let merger = Path::new(&rustc("--print target-libdir")?).with_file_name("bin/llvm-profdata");
    ensure!(merger.exists(), "llvm-profdata is missing; run `rustup component add llvm-tools`");
    output(Command::new("valgrind").arg("--version")).context("training needs valgrind")?;
    let compiler = [crate::product::compiler_version()?, rustc("--print host-tuple")?].join("-");

    // The code that handles Python's objects differs between versions, and each needs its counts.
    let rig = Rig::new(options.python.first().map(PathBuf::as_path))?;
    let others = options.python.iter().skip(1).map(|python| Rig::new(Some(python)));
    let others = others.collect::<Result<Vec<_>>>()?;
    let mut counts = Vec::new();
    for rig in others.iter().chain([&rig]) {
        let servery = Contender::servery(SERVERY, &rig.checkout.stage(&rig.python, PROFILE)?);
        rig.run(async || exercise(rig, &servery).await)?;
        // Each server added its counts to a file in its working folder as it exited.
        let files = fs::read_dir(rig.apps())?.flatten().map(|entry| entry.path());
        counts.extend(files.filter(|path| path.extension().is_some_and(|kind| kind == "profraw")));
    }

    let profile = rig.checkout.root.join(format!(".cargo/pgo/{compiler}.profdata"));
    let is_first = !profile.exists();
    output(Command::new(merger).args(["merge", "--sparse", "-o"]).arg(&profile).args(counts))?;
    if is_first {
        // Cargo notices a profile that changes, but not one that appears.
        output(rig.checkout.cargo(&rig.python).args(["clean", "--release"]))?;
    }
    let order = profile.with_extension("order");
    fs::write(&order, order::record(&rig)?)?;
    // Nor does it notice what only the linker reads.
    output(rig.checkout.cargo(&rig.python).args(["clean", "--release", "-p", "servery-asgi"]))?;
    println!("Wrote {} and {}", profile.display(), order.display());
    Ok(())
}

async fn exercise(rig: &Rig, servery: &Contender) -> Result<()> {
    let is_traffic = |it: &Workload| it.field == Field::Peers && it.measure == Measure::Rate;
    for workload in workloads::all().into_iter().filter(is_traffic) {
        load(rig, &launch(servery, &workload)?, &workload, LENGTH).await?;
    }
    for needs in [&[AccessLog, Metrics][..], &[AccessLog, Tls], &[AccessLog, TwoWorkers]] {
        let workload = Workload { app: "soak", needs, ..workloads::hello("mixed", "mixed") };
        let server = Server::start(rig, &launch(servery, &workload)?).await?;
        let traffic = Traffic::start(rig, &server, workload).await?;
        sleep(LENGTH * 8).await;
        let faults = traffic.finish().await;
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        stop(server).await?;
    }
    Ok(())
}

fn launch(servery: &Contender, workload: &Workload) -> Result<Launch> {
    eprintln!("training on {}", workload.name);
    servery.launch(workload, &[]).map_err(anyhow::Error::msg)
}

async fn load(rig: &Rig, launch: &Launch, workload: &Workload, length: Duration) -> Result<()> {
    let server = Server::start(rig, launch).await?;
    Trial { rig, workload, length }.under_load(&server).await?;
    stop(server).await
}

async fn stop(mut server: Server) -> Result<()> {
    let status = server.stop(PATIENCE).await?;
    ensure!(status.success(), "the server ended with {status}: {}", server.last_words());
    Ok(())
}
