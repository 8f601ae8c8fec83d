//! `cargo xtask bench`, `soak` and `train`. They live in crates/bench, which has to be optimised.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use servery_stage::Checkout;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Arguments {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    words: Vec<OsString>,
}

/// Becomes the benchmark, so that signals and the exit status are its own.
pub fn run(checkout: &Checkout, task: &str, arguments: &Arguments) -> Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["run", "--package", "servery-bench", "--profile", "harness", "--manifest-path"]);
    cargo.arg(checkout.root.join("Cargo.toml")).args(["--", task]).args(&arguments.words);
    Err(cargo.exec()).context("cannot run cargo")
}
