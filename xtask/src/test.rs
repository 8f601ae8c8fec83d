//! `cargo xtask test`: the cheapest checks first.

use std::path::PathBuf;

use anyhow::Result;
use servery_stage::{Checkout, Python};

use crate::shell::run;
use crate::{libraries, venv};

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
    // The extension links only inside an interpreter. The wire tests are its tests.
    cargo("test --workspace --exclude servery-asgi")?;
    if !options.full {
        return pytest(checkout, &python, &[SIDE_BY_SIDE]);
    }

    pytest(checkout, &python, &[SIDE_BY_SIDE, "--full", "-m", "not packaging"])?;
    pytest(checkout, &python, &["--full", "-m", "packaging"])?;
    libraries::check(checkout, &python)?;
    other_pythons(checkout, python)
}

/// The wire tests mostly wait on other processes, so more workers than cores still helps.
const SIDE_BY_SIDE: &str = "--numprocesses=4";

fn pytest(checkout: &Checkout, python: &Python, options: &[&str]) -> Result<()> {
    let stage = checkout.stage(python, "dev")?;
    let mut pytest = python.command(Some(&stage));
    run(pytest.current_dir(&checkout.root).args(["-m", "pytest", "--quiet"]).args(options))
}

/// The oldest CPython and the free-threaded one, on uvloop (the default) and on plain asyncio.
fn other_pythons(checkout: &Checkout, tested: Python) -> Result<()> {
    let from_conda = |name, package| -> Result<Python> {
        let python = venv::prepare(checkout, &venv::conda(checkout, package)?, name, &["test"])?;
        pytest(checkout, &python, &[SIDE_BY_SIDE])?;
        Ok(python)
    };
    let on_asyncio = |python| pytest(checkout, &python, &[SIDE_BY_SIDE, "--loop=asyncio"]);
    on_asyncio(match tested.version.as_str() {
        "cpython 3.11" => tested,
        _ => from_conda("venv-oldest", "python=3.11")?,
    })?;
    on_asyncio(from_conda("venv-free-threaded", "python-freethreading=3.14")?)
}
