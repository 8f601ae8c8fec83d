//! Building servery, from the working tree or from a tree in git.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};
use servery_stage::Checkout;

use crate::git::Git;
use crate::rig::Rig;
use crate::tool::output;

pub const RELEASE: &str = "release";

pub fn build_profile() -> String {
    env::var("SERVERY_BUILD_PROFILE").ok().filter(|name| !name.is_empty()).unwrap_or(RELEASE.into())
}

pub fn compiler_version() -> Result<String> {
    let line = output(Command::new("rustc").arg("--version"))?;
    Ok(line.split(' ').nth(1).unwrap_or_default().into())
}

/// Where cargo puts what it builds in that profile.
fn build_folder(target: &Path) -> PathBuf {
    let profile = build_profile();
    target.join(if profile == "dev" { "debug" } else { &profile })
}

/// A folder with the `servery` package. It is a copy, so edits during a run do not reach it.
pub fn working(rig: &Rig) -> Result<PathBuf> {
    let copy = rig.scratch().join("working");
    copy_stage(&rig.checkout.stage(&rig.python, &build_profile())?, &copy)?;
    Ok(copy)
}

/// The program `examples/layers.rs`.
pub fn layers(rig: &Rig) -> Result<PathBuf> {
    let mut cargo = rig.checkout.cargo(&rig.python);
    cargo.args(["build", "--package", "servery-bench", "--example", "layers", "--profile"]);
    ensure!(cargo.arg(build_profile()).status()?.success(), "the Rust-only subjects did not build");
    Ok(build_folder(&rig.checkout.target).join("examples/layers"))
}

/// As [`working`], for a tree in git, built once and kept. Build the working tree first.
pub fn frozen(rig: &Rig, tree: &str) -> Result<PathBuf> {
    let compiler = compiler_version()?;
    let name = format!("tree-{tree}-{}-{}-{compiler}", build_profile(), rig.venv.version);
    let kept = rig.cache.join(name);
    if kept.exists() {
        return Ok(kept);
    }

    eprintln!("building the baseline, tree {tree}");
    // Outside the checkout, or cargo would read both trees' `.cargo/config.toml`.
    let source = tempfile::tempdir()?;
    let build = tempfile::tempdir_in(&rig.cache)?;
    Git(&rig.checkout.root).export(tree, source.path())?;
    let checkout = Checkout { root: source.path().into(), target: build.path().into() };
    share_dependencies(&rig.checkout, &checkout)?;
    let whole = build.path().join("whole");
    copy_stage(&checkout.stage(&rig.python, &build_profile())?, &whole)?;
    fs::rename(whole, &kept)?;
    Ok(kept)
}

/// A copy, because in one target folder cargo would take either tree's crates for the other's.
fn share_dependencies(from: &Checkout, to: &Checkout) -> Result<()> {
    // Cargo would not notice that they had another profile, and two cannot be linked together.
    let profiles = [from, to].map(|checkout| checkout.root.join(".cargo/pgo"));
    if !Command::new("diff").arg("--recursive").args(profiles).output()?.status.success() {
        return Ok(());
    }
    let (from, to) = (build_folder(&from.target), build_folder(&to.target));
    fs::create_dir_all(&to)?;
    for part in [".fingerprint", "build", "deps"].map(|part| from.join(part)) {
        if part.exists() {
            output(Command::new("cp").arg("--archive").arg(part).arg(&to))?;
        }
    }
    Ok(())
}

fn copy_stage(stage: &Path, copy: &Path) -> Result<()> {
    output(Command::new("cp").args(["--recursive", "--dereference"]).args([stage, copy])).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trees_with_the_same_profile_share_dependencies() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let checkout = |name: &str, counts: &str| -> Result<Checkout> {
            let root = folder.path().join(name);
            fs::create_dir_all(root.join(".cargo/pgo"))?;
            fs::write(root.join(".cargo/pgo/any.profdata"), counts)?;
            Ok(Checkout { target: root.join("target"), root })
        };
        let working = checkout("working", "new")?;
        fs::create_dir_all(build_folder(&working.target).join("deps"))?;
        for (counts, is_shared) in [("new", true), ("old", false)] {
            let baseline = checkout(counts, counts)?;
            share_dependencies(&working, &baseline)?;
            assert_eq!(build_folder(&baseline.target).join("deps").exists(), is_shared);
        }
        Ok(())
    }
}
