//! What has to level off during a soak.

use std::{fmt, fs};

use anyhow::Result;

use crate::exchange::Exchange;
use crate::load::connect;
use crate::process::Server;
use crate::rig::Rig;
use crate::stats::median;
use crate::usage::MIB;
use crate::workloads::Workload;

/// Each gauge, with what the traffic in flight can add to it from one moment to the next.
const GAUGES: [(&str, f64); 4] =
    [("MiB", 4.0), ("descriptors", 8.0), ("Python objects", 3000.0), ("processes", 0.0)];
const GROWTH_ALLOWED: f64 = 1.05;

pub struct Levels([f64; GAUGES.len()]);

impl Levels {
    pub async fn read(rig: &Rig, server: &Server, workload: &Workload) -> Result<Self> {
        let count = Workload { exchange: || Exchange::greeting("/count"), ..*workload };
        connect(&server.script(rig, &count), 1).await?;
        let objects = rig.apps().join(format!("objects-{}", server.address.port()));
        let family = server.family()?;
        Ok(Self([
            family.memory()? / MIB,
            family.descriptors()?,
            fs::read_to_string(objects)?.parse()?,
            family.pids().len() as f64,
        ]))
    }
}

impl fmt::Display for Levels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .zip(GAUGES)
            .try_for_each(|(level, (name, _))| write!(f, " {level:>6.0} {name}"))
    }
}

/// The gauges that are higher in the last quarter than in the second. The first is a warm-up.
pub fn growth(history: &[Levels]) -> Vec<String> {
    let quarter = history.len() / 4;
    let grown = GAUGES.iter().enumerate().filter_map(|(gauge, (name, slack))| {
        let level = |from| median(history[from..from + quarter].iter().map(|it| it.0[gauge]));
        let (early, late) = (level(quarter)?, level(history.len() - quarter)?);
        (late > early * GROWTH_ALLOWED + slack)
            .then(|| format!("{early:.0} {name} grew to {late:.0}"))
    });
    grown.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(memory: fn(f64) -> f64) -> Vec<String> {
        let history: Vec<_> = (0..20).map(|n| Levels([memory(n.into()), 50.0, 9e4, 2.0])).collect();
        growth(&history)
    }

    #[test]
    fn a_warm_up_or_a_spike_is_no_leak() {
        assert!(check(|n| 20.0 + 10.0 * n.min(4.0)).is_empty());
        assert!(check(|n| if n == 18.0 { 500.0 } else { 40.0 }).is_empty());
    }

    #[test]
    fn steady_growth_is_a_leak() {
        assert_eq!(check(|n| 40.0 + n), ["47 MiB grew to 57"]);
    }
}
