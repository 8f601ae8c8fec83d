//! Checks the library crates as their users get them: packaged, and on plain tokio.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use servery_stage::{Checkout, Python};

use crate::shell::run;

const LIBRARIES: [&str; 4] =
    ["servery-lifespan-core", "servery-admission", "servery-server", "servery-supervisor"];

/// Cargo's own verification caches a sibling crate by its version, so a second run would build
/// against stale code. This unpacks the archives into a workspace of their own instead.
pub fn check(checkout: &Checkout, python: &Python) -> Result<()> {
    let mut package = checkout.cargo(python);
    package.args(["package", "--quiet", "--allow-dirty", "--no-verify"]);
    run(package.args(LIBRARIES.iter().flat_map(|name| ["--package", name])))?;

    let workspace = checkout.target.join("package/unpacked");
    _ = fs::remove_dir_all(&workspace);
    let mut manifest = format!("[workspace]\nresolver = '3'\nmembers = {LIBRARIES:?}\n");
    manifest += "[profile.dev]\ndebug = false\n[patch.crates-io]\n";
    for name in LIBRARIES {
        manifest += &format!("{name}.path = '{name}'\n");
        fs::create_dir_all(workspace.join(name))?;
        let archive = format!("../../{name}-{}.crate", env!("CARGO_PKG_VERSION"));
        // With `-m` the files are newer than the last run's results.
        let mut tar = Command::new("tar");
        run(tar
            .args(["--strip-components=1", "-xmf", &archive])
            .current_dir(workspace.join(name)))?;
        for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
            let packaged = fs::read(workspace.join(name).join(licence)).ok();
            ensure!(
                packaged == Some(fs::read(checkout.root.join(licence))?),
                "{name} lacks {licence}"
            );
        }
    }
    fs::write(workspace.join("Cargo.toml"), manifest)?;
    fs::copy(checkout.root.join("Cargo.lock"), workspace.join("Cargo.lock"))?;

    // One at a time, or each would borrow the features that the others turn on.
    LIBRARIES.into_iter().try_for_each(|name| {
        let mut cargo = checkout.cargo(python);
        cargo.current_dir(&workspace).env("CARGO_ENCODED_RUSTFLAGS", "");
        run(cargo.args(["check", "--quiet", "--package", name]))
    })
}
