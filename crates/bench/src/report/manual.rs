//! The generated part of `docs/performance.md`, its chart, and the samples behind them.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use servery_stage::Checkout;

use super::{chart, tables};
use crate::artifact::{Artifact, Row, Setup, read_json};
use crate::contenders::PEERS;
use crate::product::RELEASE;
use crate::workloads;

const BEGIN: &str = "<!-- Written by `cargo xtask bench publish`, down to the next comment. -->\n";
const END: &str = "<!-- End of the written part. -->\n";

pub fn publish(new: &[PathBuf]) -> Result<()> {
    let docs = Checkout::find().context("run this in a checkout")?.root.join("docs");
    let [page, picture, samples] =
        ["md", "svg", "json"].map(|it| docs.join(format!("performance.{it}")));
    let mut runs: Vec<Artifact> = if samples.exists() { read_json(&samples)? } else { Vec::new() };
    for path in new {
        let run: Artifact = read_json(path)?;
        let name = path.display();
        ensure!(run.setup.baseline_tree.is_none(), "{name} is from the gate; publish a race");
        ensure!(run.setup.build_profile == RELEASE, "{name} was not measured on a release build");
        runs.push(run);
    }
    let runs = merge(runs);
    let pythons = by_python(&runs);
    let (python, rows) = pythons.first().context("name the artifact of a race to publish")?;

    let text = fs::read_to_string(&page)?.replace("\r\n", "\n");
    let parts =
        text.split_once(BEGIN).and_then(|(head, rest)| Some((head, rest.split_once(END)?.1)));
    let (head, tail) =
        parts.with_context(|| format!("{} lost its two comments", page.display()))?;
    let mut section = String::from("\n![The main rows of the race](performance.svg)\n\n");
    for (python, rows) in &pythons {
        section += &format!("### CPython {python}\n\n{}\n", tables(rows).trim_end());
        section.push('\n');
    }
    section += "### Runs\n\n";
    section.extend(runs.iter().map(describe));
    fs::write(&page, format!("{head}{BEGIN}{section}\n{END}{tail}"))?;
    let caption = format!("Requests or messages a second on one core, CPython {python}");
    fs::write(picture, chart::draw(rows, &caption))?;
    fs::write(samples, serde_json::to_string(&runs)? + "\n")?;
    println!("Wrote {}, with its chart and its samples.", page.display());
    Ok(())
}

/// Rows are replaced whole, since only figures from one run can be compared.
pub fn merge(mut runs: Vec<Artifact>) -> Vec<Artifact> {
    let mut seen = HashSet::new();
    for Artifact { setup, rows } in runs.iter_mut().rev() {
        rows.retain(|row| seen.insert((setup.python.clone(), row.workload.clone())));
    }
    runs.retain(|run| !run.rows.is_empty());
    runs
}

/// The interpreter with the most rows comes first, and its rows are in the race's order.
fn by_python(runs: &[Artifact]) -> Vec<(&str, Vec<Row>)> {
    let mut groups: Vec<(&str, Vec<Row>)> = Vec::new();
    for Artifact { setup, rows } in runs {
        match groups.iter_mut().find(|(python, _)| *python == setup.python) {
            Some((_, gathered)) => gathered.extend_from_slice(rows),
            None => groups.push((&setup.python, rows.clone())),
        }
    }
    let order = workloads::all();
    for (_, rows) in &mut groups {
        rows.sort_by_key(|row| order.iter().position(|workload| workload.name == row.workload));
    }
    groups.sort_by_key(|(_, rows)| std::cmp::Reverse(rows.len()));
    groups
}

fn describe(Artifact { setup, rows }: &Artifact) -> String {
    let Setup { date, tree, cpu, cpus, kernel, rustc, python, packages, .. } = setup;
    let peers = PEERS.iter().flat_map(|peer| peer.packages).filter_map(|it| it.split('[').next());
    let notable: Vec<_> = peers.chain(["uvloop", "starlette", "fastapi", "django"]).collect();
    let versions = packages.iter().filter_map(|package| {
        let (name, version) = package.split_once("==")?;
        let name = name.to_lowercase().replace('_', "-");
        notable.contains(&name.as_str()).then(|| format!("{name} {version}"))
    });
    let trials = rows.iter().flat_map(|row| &row.sides).map(|side| side.samples.len()).max();
    let names: Vec<_> = rows.iter().map(|row| row.workload.as_str()).collect();
    format!(
        "- {date}, tree `{tree:.12}`, `--trials {} --seconds {}`: {}.\n  \
         {cpu}, {cpus} CPUs, {kernel}, {rustc}, CPython {python}, {}.\n",
        trials.unwrap_or(0),
        rows[0].seconds,
        names.join(", "),
        versions.collect::<Vec<_>>().join(", "),
    )
}
