//! One running server, pinned to its CPU. Dropping it kills it and its workers.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::client::Script;
use crate::contenders::{Feature, Launch};
use crate::load::PATIENCE;
use crate::rig::Rig;
use crate::usage::Family;
use crate::workloads::Workload;

pub const POLL: Duration = Duration::from_millis(1);

pub struct Server {
    child: Child,
    log: NamedTempFile,
    pub address: SocketAddr,
    pub spawned: Instant,
}

impl Server {
    /// Returns once the port accepts connections.
    pub async fn start(rig: &Rig, launch: &Launch) -> Result<Self> {
        let mut server = Self::spawn(rig, launch)?;
        while let Err(error) = TcpStream::connect(server.address).await {
            ensure!(error.kind() == ErrorKind::ConnectionRefused, error);
            if let Some(status) = server.child.try_wait()? {
                bail!("did not start ({status}): {}", server.last_words());
            }
            let waited = server.spawned.elapsed();
            ensure!(waited < PATIENCE, "did not listen in {PATIENCE:?}: {}", server.last_words());
            sleep(POLL).await;
        }
        Ok(server)
    }

    fn spawn(rig: &Rig, launch: &Launch) -> Result<Self> {
        let reserve = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let (main, spare) = (reserve()?, reserve()?);
        let (address, spare_port) = (main.local_addr()?, spare.local_addr()?.port());
        drop((main, spare));

        let own_path = env::current_exe()?;
        let words = launch.words.iter().map(|word| {
            word.replace("{port}", &address.port().to_string())
                .replace("{spare_port}", &spare_port.to_string())
                .replace("{python}", &rig.venv.python().to_string_lossy())
                .replace("{self}", &own_path.to_string_lossy())
        });
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [rig.venv.bin()].into_iter().chain(env::split_paths(&inherited));
        let imports = launch.python_path.iter().cloned().chain([rig.apps()]);
        let log = rig.new_log()?;
        let mut command = rig.on_server_cpu();
        command
            .args(words)
            .current_dir(rig.apps())
            // No stray WEB_CONCURRENCY or the like may change a server's settings.
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "HOME" || name == "LD_LIBRARY_PATH"))
            .env("PATH", env::join_paths(path)?)
            .env("PYTHONPATH", env::join_paths(imports)?)
            .env("PYTHONHASHSEED", "0")
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?);
        let spawned = Instant::now();
        let child = command.spawn().context("could not run taskset, which is in util-linux")?;
        Ok(Self { child, log, address, spawned })
    }

    pub fn script(&self, rig: &Rig, workload: &Workload) -> Arc<Script> {
        let trusted = workload.needs.contains(&Feature::Tls).then_some(&rig.certificate);
        Script::new(self.address, trusted, workload.protocol, (workload.exchange)())
    }

    pub fn family(&self) -> Result<Family> {
        Family::of(self.child.id())
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGHUP and waits until this many of the processes have gone.
    pub async fn roll(&self, workers: usize, limit: Duration) -> Result<()> {
        let old = self.family()?.pids();
        self.signal(Signal::HUP)?;
        let asked = Instant::now();
        loop {
            sleep(POLL * 50).await;
            let current = self.family()?.pids();
            ensure!(!current.is_empty(), "exits on SIGHUP");
            if old.iter().filter(|pid| !current.contains(pid)).count() >= workers {
                return Ok(());
            }
            ensure!(asked.elapsed() < limit, "had not replaced its workers {limit:?} after SIGHUP");
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&mut self, limit: Duration) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        let asked = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            ensure!(asked.elapsed() < limit, "still running {limit:?} after SIGTERM");
            sleep(POLL).await;
        }
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn last_words(&self) -> String {
        let output = self.output();
        let lines: Vec<_> = output.lines().map(str::trim).filter(|it| !it.is_empty()).collect();
        lines[lines.len().saturating_sub(3)..].join(" / ")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Once it has been reaped, the pid may be someone else's.
        if let Ok(None) = self.child.try_wait() {
            let pids = self.family().map(|family| family.pids()).unwrap_or_default();
            for pid in pids.into_iter().filter_map(Pid::from_raw) {
                let _ = kill_process(pid, Signal::KILL);
            }
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
    }
}
