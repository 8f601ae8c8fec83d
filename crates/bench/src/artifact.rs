//! The JSON record of a run. Every table and chart is made from this alone.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use procfs_core::{CpuInfo, FromRead};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::rig::Rig;
use crate::stats::{Change, Decision, median, steady_median};
use crate::tool::output;
use crate::workloads::{Field, Measure, Workload};

#[derive(Clone, Serialize, Deserialize)]
pub struct Artifact {
    pub setup: Setup,
    pub rows: Vec<Row>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Setup {
    pub date: String,
    pub tree: String,
    pub baseline_tree: Option<String>,
    pub build_profile: String,
    pub cpu: String,
    pub cpus: usize,
    pub client_workers: usize,
    pub kernel: String,
    pub rustc: String,
    pub python: String,
    pub packages: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub workload: String,
    pub title: String,
    pub measure: Measure,
    pub seconds: f64,
    /// Whether the sides are a reference and a candidate, and not a field of peers.
    pub paired: bool,
    pub sides: Vec<Side>,
    /// For readers of the file. The reports work it out from the samples.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Side {
    pub name: String,
    pub samples: Vec<Sample>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    /// In the unit of the row's measure.
    pub value: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load: Option<LoadFigures>,
}

/// CPU times are for each request.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LoadFigures {
    pub requests: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub user_cpu_us: f64,
    pub kernel_cpu_us: f64,
    pub client_cpu_us: f64,
    pub peak_memory_mib: f64,
}

#[derive(Clone, Copy, Serialize)]
pub struct Verdict {
    pub rate: Change,
    pub p99: Change,
    pub decision: Decision,
}

impl Setup {
    pub fn describe(rig: &Rig, tree: &str, baseline_tree: Option<&str>) -> Result<Self> {
        let cpus = CpuInfo::from_file("/proc/cpuinfo")?;
        Ok(Self {
            date: output(Command::new("date").args(["-u", "+%F"]))?,
            tree: tree.into(),
            baseline_tree: baseline_tree.map(Into::into),
            build_profile: crate::product::build_profile(),
            cpu: cpus.model_name(0).unwrap_or(std::env::consts::ARCH).into(),
            cpus: cpus.num_cores(),
            client_workers: rig.client_cpus.len(),
            kernel: output(Command::new("uname").arg("-sr"))?,
            rustc: output(Command::new("rustc").arg("--version"))?,
            python: rig.venv.version.clone(),
            packages: rig.venv.packages()?,
        })
    }
}

impl Row {
    pub fn new(workload: &Workload, length: Duration, sides: Vec<Side>) -> Self {
        let row = Self {
            workload: workload.name.into(),
            title: workload.title.into(),
            measure: workload.measure,
            seconds: length.as_secs_f64(),
            paired: false,
            sides,
            verdict: None,
        };
        let two_sided = matches!(workload.field, Field::Cost(..) | Field::Rust(_));
        if two_sided && workload.measure == Measure::Rate { row.into_paired() } else { row }
    }

    pub fn into_paired(self) -> Self {
        Self { paired: true, verdict: self.compare(), ..self }
    }

    /// The second side against the first.
    pub fn compare(&self) -> Option<Verdict> {
        let [reference, candidate] = &self.sides[..] else { return None };
        let pairs = || reference.samples.iter().zip(&candidate.samples);
        let rate = Change::between(pairs().map(|(old, new)| (old.value, new.value)))?;
        let p99 = pairs().filter_map(|(old, new)| Some((old.load?.p99_us, new.load?.p99_us)));
        Some(Verdict { rate, p99: Change::between(p99)?, decision: rate.decision() })
    }

    /// The figure to show for one of its sides.
    pub fn value(&self, side: &Side) -> Option<f64> {
        let values = |side: &Side| side.samples.iter().map(|sample| sample.value).collect();
        let (own, all): (Vec<_>, Vec<_>) = (values(side), self.sides.iter().map(values).collect());
        if self.measure == Measure::Rate { steady_median(&own, &all) } else { median(own) }
    }

    pub fn side(&self, name: &str) -> Option<&Side> {
        self.sides.iter().find(|side| side.name == name)
    }
}

impl Side {
    pub fn figure(&self, pick: fn(LoadFigures) -> f64) -> Option<f64> {
        median(self.samples.iter().filter_map(|sample| sample.load.map(pick)))
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || {
        anyhow::Ok(serde_json::from_str(fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
    };
    read().with_context(|| format!("could not read {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    fs::write(path, serde_json::to_string_pretty(value)? + "\n")
        .with_context(|| format!("could not write {}", path.display()))
}
