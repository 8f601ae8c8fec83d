//! What every run shares: the CPUs, the virtualenv, and a scratch folder with the apps.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use core_affinity::CoreId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use servery_stage::{Checkout, Python};
use tempfile::TempDir;

use crate::certificate::Certificate;
use crate::exchange::pattern;
use crate::venv::Venv;
use crate::workloads::STATIC_FILE_SIZE;

const MOST_CLIENT_WORKERS: usize = 4;

pub struct Rig {
    pub checkout: Checkout,
    /// What is kept between runs: virtualenvs, built baselines and artifacts.
    pub cache: PathBuf,
    pub python: Python,
    pub venv: Venv,
    pub certificate: Certificate,
    server_cpu: CoreId,
    pub client_cpus: Vec<CoreId>,
    scratch: TempDir,
}

impl Rig {
    pub fn new(python: Option<&Path>) -> Result<Self> {
        ensure!(cfg!(target_os = "linux"), "the benchmarks read /proc, so they need Linux");
        let mut client_cpus = core_affinity::get_core_ids().unwrap_or_default();
        let server_cpu = client_cpus.pop().context("could not list the CPUs")?;
        client_cpus.truncate(MOST_CLIENT_WORKERS);
        if client_cpus.is_empty() {
            eprintln!("warning: with one CPU, the client's work counts against the server");
            client_cpus.push(server_cpu);
        }
        // Servers inherit this.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

        let checkout =
            Checkout::find().context("run this as `cargo xtask bench`, in a checkout")?;
        let python = Python::find(python)?;
        let cache = checkout.target.join("bench");
        fs::create_dir_all(&cache)?;
        let venv = Venv::prepare(&python, &cache)?;

        let scratch = TempDir::with_prefix("servery-bench-")?;
        let apps = scratch.path().join("apps");
        fs::create_dir_all(apps.join("static"))?;
        fs::write(apps.join("static/image.png"), pattern(STATIC_FILE_SIZE))?;
        for entry in fs::read_dir(checkout.root.join("crates/bench/apps"))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                fs::copy(entry.path(), apps.join(entry.file_name()))?;
            }
        }
        let certificate = Certificate::create(&apps)?;
        Ok(Self { checkout, cache, python, venv, certificate, server_cpu, client_cpus, scratch })
    }

    /// The servers' working folder.
    pub fn apps(&self) -> PathBuf {
        self.scratch.path().join("apps")
    }

    /// Takes a program and its arguments, and runs it pinned.
    pub fn on_server_cpu(&self) -> Command {
        let mut taskset = Command::new("taskset");
        taskset.args(["--cpu-list", &self.server_cpu.id.to_string()]);
        taskset
    }

    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// For a message that may end up in the manual.
    pub fn without_paths(&self, message: &str) -> String {
        let folders = [self.cache.as_path(), self.scratch()];
        folders.iter().fold(message.into(), |text, it| text.replace(&*it.to_string_lossy(), "…"))
    }

    /// A place for a server's output that no reloader watches.
    pub fn new_log(&self) -> Result<tempfile::NamedTempFile> {
        Ok(tempfile::Builder::new().append(true).tempfile_in(&self.scratch)?)
    }

    /// Runs `work` on threads of its own, which are kept off the server's CPU, as its children are.
    pub fn run<T: Send>(&self, work: impl AsyncFnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| scope.spawn(|| self.run_pinned(work())).join())
            .unwrap_or_else(|panic| resume_unwind(panic))
    }

    fn run_pinned<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let cpus = self.client_cpus.clone();
        core_affinity::set_for_current(cpus[0]);
        let started = AtomicUsize::new(0);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cpus.len())
            .on_thread_start(move || {
                core_affinity::set_for_current(cpus[started.fetch_add(1, Relaxed) % cpus.len()]);
            })
            .enable_all()
            .build()?;
        runtime.block_on(async {
            // Returning, and not dying, ends the servers and removes the scratch folder.
            tokio::select! {
                outcome = work => outcome,
                _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
            }
        })
    }
}
