//! The gate: the working tree against the frozen baseline, side by side.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::artifact::{Artifact, Row, Setup, read_json, write_json};
use crate::contenders::Contender;
use crate::git::Git;
use crate::options::Options;
use crate::rig::Rig;
use crate::runner::Runner;
use crate::stats::{Decision, TOLERANCE};
use crate::workloads::{self, Field, Measure, Workload};
use crate::{product, report};

const BASELINE: &str = "crates/bench/baseline.json";

#[derive(Serialize, Deserialize)]
struct Baseline {
    tree: String,
    /// A commit that has the tree, to say what to fetch.
    commit: String,
    /// For the record. The gate measures the tree afresh, since rates differ between machines.
    figures: BTreeMap<String, Figures>,
    setup: Setup,
}

#[derive(Serialize, Deserialize)]
struct Figures {
    requests_per_second: f64,
    p99_us: f64,
    user_cpu_us: f64,
    kernel_cpu_us: f64,
    peak_memory_mib: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let chosen =
        options.workloads(workloads::GATE.iter().filter_map(|name| workloads::named(name)));
    for Workload { name, measure, field, .. } in &chosen {
        let fits = *measure == Measure::Rate && matches!(field, Field::Peers | Field::GateOnly);
        ensure!(fits, "`{name}` is a row of the race only: add --peers");
    }
    let rig = Rig::new(options.python.as_deref())?;
    let git = Git(&rig.checkout.root);
    let tree = git.working_tree().context("the gate needs a git clone")?;
    let baseline_tree = baseline_tree(&git, options)?;
    let unchanged = git.same_product(&baseline_tree, &tree)?;
    if options.freeze {
        ensure!(unchanged, "commit your changes first: --freeze names the tree of HEAD");
        ensure!(product::build_profile() == product::RELEASE, "--freeze needs the release profile");
    }

    let working = product::working(&rig)?;
    let frozen = if unchanged {
        eprintln!("the product is the same as the baseline's, so one build runs both sides");
        working.clone()
    } else {
        product::frozen(&rig, &baseline_tree)?
    };
    let sides = [Contender::servery("baseline", &frozen), Contender::servery("working", &working)];
    let setup = Setup::describe(&rig, &tree, Some(&baseline_tree))?;

    let mut rows = Vec::new();
    let mut losses = Vec::new();
    rig.run(async || {
        let mut runner = Runner::new(&rig, options.schedule(5, 5.0, true));
        for workload in &chosen {
            let entrants = sides.clone().map(|side| side.entrant(workload));
            let first = runner.run(workload, &entrants).await.into_paired();
            let suspect = regressed(&first);
            rows.push(first);
            if suspect {
                let mut second = runner.run(workload, &entrants).await.into_paired();
                second.title += ", second run";
                losses.extend(regressed(&second).then_some(workload.name));
                rows.push(second);
            }
        }
        Ok(())
    })?;

    let artifact = Artifact { setup, rows };
    let path = options.artifact_path(&rig, "gate");
    println!("\n{}", report::tables(&artifact.rows));
    write_json(&path, &artifact)?;
    println!("Wrote {}", path.display());

    let mut every_side = artifact.rows.iter().flat_map(|row| &row.sides);
    ensure!(every_side.all(|side| side.failure.is_none()), "a run was void; see the notes above");
    if options.freeze {
        return freeze(&git, baseline_tree, artifact);
    }
    if !losses.is_empty() {
        bail!(
            "more than {TOLERANCE}% slower than the baseline in two runs: {}\n  \
             help: if that is the price of something, commit it and run `cargo xtask bench --freeze`",
            losses.join(", ")
        );
    }
    println!("The gate passes.");
    Ok(())
}

fn regressed(row: &Row) -> bool {
    row.compare().is_some_and(|verdict| verdict.decision == Decision::Regressed)
}

fn baseline_tree(git: &Git, options: &Options) -> Result<String> {
    if let Some(revision) = options.against.as_deref().or(options.freeze.then_some("HEAD")) {
        return git
            .resolve(revision, "tree")
            .context(format!("git knows no revision {revision:?}"));
    }
    let Baseline { tree, commit, .. } = read_json(&git.0.join(BASELINE))
        .context("there is no usable baseline; `cargo xtask bench --freeze` makes one")?;
    git.resolve(&tree, "tree").ok().with_context(|| {
        format!(
            "the baseline's tree, {tree}, is not in this clone\n  help: git fetch origin {commit}"
        )
    })
}

fn freeze(git: &Git, tree: String, artifact: Artifact) -> Result<()> {
    let figures = artifact.rows.iter().filter_map(|row| {
        let side = row.sides.last()?;
        let tenths = |figure: Option<f64>| Some((figure? * 10.0).round() / 10.0);
        let figures = Figures {
            requests_per_second: row.value(side)?.round(),
            p99_us: tenths(side.figure(|load| load.p99_us))?,
            user_cpu_us: tenths(side.figure(|load| load.user_cpu_us))?,
            kernel_cpu_us: tenths(side.figure(|load| load.kernel_cpu_us))?,
            peak_memory_mib: tenths(side.figure(|load| load.peak_memory_mib))?,
        };
        Some((row.workload.clone(), figures))
    });
    let commit = git.resolve("HEAD", "commit")?;
    let baseline = Baseline { tree, commit, figures: figures.collect(), setup: artifact.setup };
    write_json(&git.0.join(BASELINE), &baseline)?;
    println!("Froze tree {}. Commit {BASELINE}.", baseline.tree);
    Ok(())
}
