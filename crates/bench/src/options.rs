//! The flags of the gate and the race.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser};

use crate::contenders::{Contender, FLOOR, PEERS};
use crate::rig::Rig;
use crate::runner::Schedule;
use crate::workloads::{self, Workload};

const RACE: [&str; 3] = ["peers", "peer", "server"];

#[derive(clap::Args)]
pub struct Options {
    /// Run only this workload (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = workload_names())]
    workload: Vec<String>,
    /// Trials of each side [default: 5 in the gate, 3 in the race]
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    trials: Option<usize>,
    /// The length of a trial [default: 5 in the gate, 1 in the race]
    #[arg(long, value_parser = seconds)]
    seconds: Option<Duration>,
    /// The interpreter [default: the active virtualenv's, or python3]
    #[arg(long, value_name = "PATH")]
    pub python: Option<PathBuf>,
    /// Where to write the JSON artifact [default: a new file in target/bench]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Make HEAD the baseline, and record its figures
    #[arg(long, help_heading = "Gate", conflicts_with_all = RACE, conflicts_with = "workload")]
    pub freeze: bool,
    /// Compare with this git revision instead of the baseline
    #[arg(long, value_name = "REVISION", help_heading = "Gate")]
    #[arg(conflicts_with_all = RACE, conflicts_with = "freeze")]
    pub against: Option<String>,

    /// Race every peer instead of running the gate
    #[arg(long, help_heading = "Race")]
    pub peers: bool,
    /// Race only this peer (repeatable)
    #[arg(long, value_name = "NAME", help_heading = "Race", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(PEERS.iter().map(|it| it.name).chain([FLOOR])))]
    pub peer: Vec<String>,
    /// Race any other server, as in 'mine=my-server {app} --port {port}' (repeatable)
    #[arg(long, value_name = "NAME=COMMAND", help_heading = "Race", value_parser = Contender::guest)]
    pub server: Vec<Contender>,
    /// Start a new process for each trial, as the gate does
    #[arg(long, help_heading = "Race")]
    pub restart: bool,
}

fn workload_names() -> PossibleValuesParser {
    let described = |workload: Workload| PossibleValue::new(workload.name).help(workload.title);
    PossibleValuesParser::new(workloads::all().into_iter().map(described))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.05 to 3600")
}

impl Options {
    pub fn is_race(&self) -> bool {
        self.peers || !self.peer.is_empty() || !self.server.is_empty()
    }

    pub fn workloads(&self, usual: impl Iterator<Item = Workload>) -> Vec<Workload> {
        if self.workload.is_empty() {
            return usual.collect();
        }
        let asked = |workload: &Workload| self.workload.iter().any(|name| name == workload.name);
        workloads::all().into_iter().filter(asked).collect()
    }

    pub fn schedule(&self, usual_trials: usize, usual_seconds: f64, restart: bool) -> Schedule {
        let length = self.seconds.unwrap_or(Duration::from_secs_f64(usual_seconds));
        Schedule { trials: self.trials.unwrap_or(usual_trials), length, restart }
    }

    pub fn artifact_path(&self, rig: &Rig, kind: &str) -> PathBuf {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.output.clone().unwrap_or_else(|| rig.cache.join(format!("{kind}-{now}.json")))
    }
}
