//! What Linux's `/proc` says that a process and its descendants use.

use std::fs;

use anyhow::{Context, Result};
use procfs_core::FromRead;
use procfs_core::process::{SmapsRollup, Stat, Status};

pub const MIB: f64 = (1 << 20) as f64;

/// The living processes of one server, at one moment.
pub struct Family(Vec<Stat>);

#[derive(Clone, Copy)]
pub struct CpuSeconds {
    pub user: f64,
    pub kernel: f64,
}

impl CpuSeconds {
    fn of<'a>(processes: impl Iterator<Item = &'a Stat>) -> Self {
        let tick = 1.0 / rustix::param::clock_ticks_per_second() as f64;
        processes.fold(Self { user: 0.0, kernel: 0.0 }, |sum, process| Self {
            user: sum.user + process.utime as f64 * tick,
            kernel: sum.kernel + process.stime as f64 * tick,
        })
    }

    pub fn own() -> Result<Self> {
        Ok(Self::of([Stat::from_file("/proc/self/stat")?].iter()))
    }

    pub fn since(self, earlier: Self) -> Self {
        Self { user: self.user - earlier.user, kernel: self.kernel - earlier.kernel }
    }
}

impl Family {
    pub fn of(root: u32) -> Result<Self> {
        let mut others: Vec<Stat> = fs::read_dir("/proc")?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
            .filter_map(|entry| Stat::from_file(entry.path().join("stat")).ok())
            .filter(|process| process.state != 'Z')
            .collect();
        let mut members: Vec<Stat> = others.extract_if(.., |it| it.pid == root as i32).collect();
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|member| member.pid) {
            members.extend(others.extract_if(.., |it| it.ppid == parent));
            next += 1;
        }
        Ok(Self(members))
    }

    /// The root comes first.
    pub fn pids(&self) -> Vec<i32> {
        self.0.iter().map(|process| process.pid).collect()
    }

    pub fn cpu(&self) -> CpuSeconds {
        CpuSeconds::of(self.0.iter())
    }

    /// Proportional set size in bytes: a page that the processes share counts once.
    pub fn memory(&self) -> Result<f64> {
        self.sum(|pid| {
            let rollup = SmapsRollup::from_file(format!("/proc/{pid}/smaps_rollup"))?;
            let pss = rollup.memory_map_rollup.iter().find_map(|it| it.extension.map.get("Pss"));
            pss.copied().context("the kernel reports no Pss")
        })
    }

    /// The sum of each process's highest resident size, in bytes.
    pub fn peak_memory(&self) -> Result<f64> {
        self.sum(|pid| {
            Ok(Status::from_file(format!("/proc/{pid}/status"))?.vmhwm.unwrap_or(0) * 1024)
        })
    }

    pub fn reset_peak_memory(&self) -> Result<()> {
        self.0.iter().try_for_each(|it| Ok(fs::write(format!("/proc/{}/clear_refs", it.pid), "5")?))
    }

    pub fn descriptors(&self) -> Result<f64> {
        self.sum(|pid| Ok(fs::read_dir(format!("/proc/{pid}/fd"))?.count() as u64))
    }

    fn sum(&self, read: impl Fn(i32) -> Result<u64>) -> Result<f64> {
        Ok(self.0.iter().map(|process| read(process.pid)).sum::<Result<u64>>()? as f64)
    }
}
