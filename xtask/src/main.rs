//! The project's chores. CI runs the same commands that a developer does.

#![forbid(unsafe_code)]

mod bench;
mod libraries;
mod shell;
mod test;
mod venv;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use servery_stage::{Checkout, Python};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run the linters, the type checker and the tests
    Test(test::Options),
    /// Compare speed with the frozen baseline, or race other servers
    Bench(bench::Arguments),
    /// Hold the server under mixed traffic for ten minutes, looking for losses and leaks
    Soak(bench::Arguments),
    /// Record the profile that guides release builds
    Train(bench::Arguments),
    /// Build the Python package, and print the directory to put on PYTHONPATH
    Stage {
        /// The interpreter to build for [default: the active virtualenv's, or python3]
        #[arg(long)]
        python: Option<PathBuf>,
        /// The cargo profile
        #[arg(long, default_value = "dev")]
        profile: String,
    },
}

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(task: Task) -> Result<()> {
    let checkout = Checkout::find().context("run this as `cargo xtask`, in a checkout")?;
    match task {
        Task::Test(options) => test::run_all(&checkout, &options),
        Task::Bench(arguments) => bench::run(&checkout, "bench", &arguments),
        Task::Soak(arguments) => bench::run(&checkout, "soak", &arguments),
        Task::Train(arguments) => bench::run(&checkout, "train", &arguments),
        Task::Stage { python, profile } => {
            let stage = checkout.stage(&Python::find(python.as_deref())?, &profile)?;
            println!("{}", stage.display());
            Ok(())
        }
    }
}
