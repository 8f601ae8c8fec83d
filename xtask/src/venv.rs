//! Virtualenvs under the target directory, filled from pyproject.toml's dependency groups.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use servery_stage::{Checkout, Python};

use crate::shell::run;

/// Makes the virtualenv `target/NAME` unless it is up to date, and returns its interpreter.
pub fn prepare(checkout: &Checkout, base: &Python, name: &str, groups: &[&str]) -> Result<Python> {
    let directory = checkout.target.join(name);
    let stamp = directory.join("made-from");
    let manifest = fs::read_to_string(checkout.root.join("pyproject.toml"))?;
    let recipe = format!("{} {groups:?}\n{manifest}", base.version);
    if fs::read_to_string(&stamp).is_ok_and(|made_from| made_from == recipe)
        && let Ok(venv) = Python::find(Some(&directory))
    {
        return Ok(venv);
    }

    run(base.command(None).args(["-m", "venv", "--clear"]).arg(&directory))?;
    let venv = Python::find(Some(&directory))?;
    let install = || {
        let mut pip = venv.command(None);
        pip.current_dir(&checkout.root).args(["-m", "pip", "install", "--quiet"]);
        pip
    };
    // The first pip that knows dependency groups.
    run(install().arg("pip>=25.1"))?;
    run(install().args(groups.iter().flat_map(|group| ["--group", group])))?;
    fs::write(stamp, recipe)?;
    Ok(venv)
}

/// An interpreter from conda-forge, such as `python=3.14`, installed under the target directory.
pub fn conda(checkout: &Checkout, package: &str) -> Result<Python> {
    let directory = checkout.target.join("conda").join(package.replace('=', "-"));
    if !directory.join("bin/python").exists() {
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"]);
        run(create.arg(package).arg("--prefix").arg(&directory))
            .with_context(|| format!("`{package}` comes from conda-forge, through micromamba"))?;
    }
    Ok(Python::find(Some(&directory))?)
}
