//! Records the profile that guides release builds, from the race's workloads and the soak's traffic.

mod order;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::contenders::Feature::{AccessLog, Metrics, Tls, TwoWorkers};
use crate::contenders::{Contender, SERVERY};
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
    /// The interpreter [default: the active virtualenv's, or python3]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    let rustc = |question: &str| output(Command::new("rustc").args(question.split(' ')));
    let merger = Path::new(&rustc("--print target-libdir")?).with_file_name("bin/llvm-profdata");
    ensure!(merger.exists(), "llvm-profdata is missing; run `rustup component add llvm-tools`");
    output(Command::new("valgrind").arg("--version")).context("training needs valgrind")?;
    let compiler = [crate::product::compiler_version()?, rustc("--print host-tuple")?].join("-");

    let rig = Rig::new(options.python.as_deref())?;
    let servery = Contender::servery(SERVERY, &rig.checkout.stage(&rig.python, PROFILE)?);
    // `run` pins its thread to one CPU, and there is more to build.
    thread::scope(|scope| scope.spawn(|| rig.run(exercise(&rig, &servery))).join())
        .expect("the training does not panic")?;

    // Each server added its counts to a file in its working folder as it exited.
    let files = fs::read_dir(rig.apps())?.flatten().map(|entry| entry.path());
    let counts = files.filter(|path| path.extension().is_some_and(|kind| kind == "profraw"));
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
        let server = start(rig, servery, &workload).await?;
        Trial { rig, workload: &workload, length: LENGTH }.under_load(&server).await?;
        stop(server).await?;
    }
    for needs in [&[AccessLog, Metrics][..], &[AccessLog, Tls], &[AccessLog, TwoWorkers]] {
        let workload = Workload { app: "soak", needs, ..workloads::hello("mixed", "mixed") };
        let server = start(rig, servery, &workload).await?;
        let traffic = Traffic::start(rig, &server, workload).await?;
        sleep(LENGTH * 8).await;
        let faults = traffic.finish().await;
        ensure!(faults.is_empty(), "{}", faults.join("\n"));
        stop(server).await?;
    }
    Ok(())
}

async fn start(rig: &Rig, servery: &Contender, workload: &Workload) -> Result<Server> {
    eprintln!("training on {}", workload.name);
    Server::start(rig, &servery.launch(workload, &[]).map_err(anyhow::Error::msg)?).await
}

async fn stop(mut server: Server) -> Result<()> {
    let status = server.stop(PATIENCE).await?;
    ensure!(status.success(), "the server ended with {status}: {}", server.last_words());
    Ok(())
}
