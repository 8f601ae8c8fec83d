//! `cargo xtask test`: the cheapest checks first.

use std::path::PathBuf;

use anyhow::Result;
use servery_stage::{Checkout, Python};

use crate::shell::run;
use crate::venv;

#[derive(clap::Args)]
pub struct Options {
    /// Also run what needs other programs: real clients and proxies, packaging, other Pythons
    #[arg(long)]
    full: bool,
    /// The interpreter to test with [default: the active virtualenv's, or python3]
    #[arg(long)]
    python: Option<PathBuf>,
}

pub fn run_all(checkout: &Checkout, options: &Options) -> Result<()> {
    let base = Python::find(options.python.as_deref())?;
    let python = venv::prepare(checkout, &base, "venv", &["lint", "test"])?;
    let cargo = |line: &str| run(checkout.cargo(&python).args(line.split(' ')));
    let module = |line: &str| {
        run(python.command(None).current_dir(&checkout.root).arg("-m").args(line.split(' ')))
    };

    cargo("fmt --all --check")?;
    module("ruff format --check")?;
    module("ruff check")?;
    module("mypy")?;
    cargo("clippy --workspace --all-targets -- --deny warnings")?;
    cargo("test --workspace --exclude servery-asgi")?;
    wire_tests(checkout, &python, if options.full { &["--full"] } else { &[] })
}

fn wire_tests(checkout: &Checkout, python: &Python, options: &[&str]) -> Result<()> {
    let stage = checkout.stage(python, "dev")?;
    let mut pytest = python.command(Some(&stage));
    // These tests mostly wait on other processes, so more workers than cores still helps.
    run(pytest.current_dir(&checkout.root).args(["-m", "pytest", "-q", "-n4"]).args(options))
}
