//! Runs one row: every trial of every side, in rotating order.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::artifact::{Row, Sample, Side};
use crate::contenders::{Entrant, Launch};
use crate::measure::Trial;
use crate::process::Server;
use crate::rig::Rig;
use crate::stats::rotation;
use crate::workloads::Workload;

#[derive(Clone, Copy)]
pub struct Schedule {
    pub trials: usize,
    pub length: Duration,
    /// Whether each trial gets a new process. One process can be a few percent luckier than the
    /// next for its whole life, which trials that share it would take for a real difference.
    pub restart: bool,
}

pub struct Runner<'a> {
    rig: &'a Rig,
    schedule: Schedule,
    running: Vec<(Entrant, Server)>,
}

impl<'a> Runner<'a> {
    pub fn new(rig: &'a Rig, schedule: Schedule) -> Self {
        Self { rig, schedule, running: Vec::new() }
    }

    /// A side that fails once loses its samples and runs no further trial.
    pub async fn run(&mut self, workload: &Workload, entrants: &[Entrant]) -> Row {
        let began = Instant::now();
        let Schedule { trials, length, restart } = self.schedule;
        let trials = if workload.measure.is_repeated() { trials } else { 1 };
        let trial = Trial { rig: self.rig, workload, length };
        let shares = workload.measure.is_load() && !restart;
        self.running.retain(|(entrant, _)| shares && entrants.contains(entrant));

        let mut sides: Vec<Side> = entrants
            .iter()
            .map(|(name, launch)| Side {
                name: name.clone(),
                samples: Vec::new(),
                failure: launch.clone().err(),
            })
            .collect();
        eprint!("{:<24}", workload.name);
        for number in 0..trials {
            eprint!(" {}/{trials}", number + 1);
            for index in rotation(sides.len(), number) {
                let (entrant, side) = (&entrants[index], &mut sides[index]);
                let (Ok(launch), None) = (&entrant.1, &side.failure) else { continue };
                let sample = if shares {
                    self.on_shared_server(trial, entrant, launch, number == 0).await
                } else {
                    trial.run(launch).await
                };
                match sample {
                    Ok(sample) => side.samples.push(sample),
                    Err(error) => {
                        side.samples.clear();
                        side.failure = Some(self.rig.without_paths(&format!("{error:#}")));
                    }
                }
            }
        }
        eprintln!("  {:.1} s", began.elapsed().as_secs_f64());
        Row::new(workload, length, sides)
    }

    async fn on_shared_server(
        &mut self,
        trial: Trial<'_>,
        entrant: &Entrant,
        launch: &Launch,
        first: bool,
    ) -> Result<Sample> {
        let server = match self.running.iter().position(|(owner, _)| owner == entrant) {
            Some(index) => self.running.swap_remove(index).1,
            None => Server::start(self.rig, launch).await?,
        };
        if first {
            trial.warm_up(&server).await?;
        }
        let sample = trial.under_load(&server).await?;
        self.running.push((entrant.clone(), server));
        Ok(sample)
    }
}
