//! The benchmark's own virtualenv, one for each interpreter, kept between runs.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use servery_stage::Python;

use crate::tool::output;

pub struct Venv {
    folder: PathBuf,
    pub version: String,
}

fn fingerprint(text: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(text) as u32
}

impl Venv {
    pub fn prepare(python: &Python, cache: &Path) -> Result<Self> {
        let ask = "import sys; print(sys.version.split()[0] + sys.abiflags, sys.base_prefix)";
        let identity = output(python.command(None).args(["-c", ask]))?;
        let version = identity.split(' ').next().unwrap_or_default().to_owned();
        let folder = cache.join(format!("venv-{version}-{:08x}", fingerprint(&identity)));
        if !folder.join("bin/pip").exists() {
            output(python.command(None).args(["-m", "venv"]).arg(&folder))?;
        }
        let venv = Self { folder, version };
        let requirements = include_str!("../apps/requirements.txt");
        venv.install(&requirements.split_whitespace().collect::<Vec<_>>())?;
        Ok(venv)
    }

    pub fn bin(&self) -> PathBuf {
        self.folder.join("bin")
    }

    pub fn python(&self) -> PathBuf {
        self.bin().join("python")
    }

    pub fn install(&self, packages: &[&str]) -> Result<()> {
        let list = packages.join(" ");
        let receipt = self.folder.join(format!("installed-{:08x}", fingerprint(&list)));
        if !receipt.exists() {
            eprintln!("installing {list}");
            output(self.pip().args(["install", "--quiet"]).args(packages))
                .with_context(|| format!("could not install {list}"))?;
            fs::write(receipt, list)?;
        }
        Ok(())
    }

    /// Each as `name==version`.
    pub fn packages(&self) -> Result<Vec<String>> {
        Ok(output(self.pip().args(["list", "--format=freeze"]))?.lines().map(Into::into).collect())
    }

    fn pip(&self) -> Command {
        let mut pip = Command::new(self.python());
        pip.args(["-m", "pip", "--disable-pip-version-check"]);
        pip
    }
}
