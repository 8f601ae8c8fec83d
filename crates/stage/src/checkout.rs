//! Building the extension, and laying it out beside the Python sources.

use std::collections::BTreeSet;
use std::env::consts::DLL_SUFFIX;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use crate::{Error, Python};

/// Everything that the staged package is made from.
const SOURCES: [&str; 5] = [".cargo", "Cargo.lock", "Cargo.toml", "crates", "python"];

/// The source tree that the running program was built from.
#[derive(Clone, Debug)]
pub struct Checkout {
    /// The workspace's directory.
    pub root: PathBuf,
    /// Cargo's target directory.
    pub target: PathBuf,
}

impl Checkout {
    /// `None` if the program has left its target directory, or the sources are gone.
    pub fn find() -> Option<Self> {
        let program = env::current_exe().ok()?;
        let profile = program.ancestors().find(|folder| folder.join(".cargo-lock").exists())?;
        let target = profile.parent()?;
        // Cargo rebuilds nothing when a checkout moves, so the compiled-in path comes second.
        let roots = [target.parent()?, Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2)?];
        let root = roots.into_iter().find(|root| root.join("python/servery/py.typed").exists())?;
        Some(Self { root: root.into(), target: target.into() })
    }

    /// Cargo, set up so that the whole workspace builds, with the extension made for `python`.
    pub fn cargo(&self, python: &Python) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(&self.root).env("CARGO_TARGET_DIR", &self.target);
        cargo.env("PYO3_PYTHON", &python.base).env("PYO3_BUILD_EXTENSION_MODULE", "1");
        for (name, mut value) in env::vars_os() {
            match name.to_str().unwrap_or_default() {
                // Either one, even when empty, replaces the flags in .cargo/config.toml.
                "RUSTFLAGS" => value.push(" --cfg tokio_unstable"),
                "CARGO_ENCODED_RUSTFLAGS" if value.is_empty() => value.push("--cfg=tokio_unstable"),
                "CARGO_ENCODED_RUSTFLAGS" => value.push("\x1f--cfg=tokio_unstable"),
                // `cargo run` sets these, and build scripts that watch them would run again.
                name if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") => {
                    cargo.env_remove(name);
                    continue;
                }
                _ => continue,
            }
            cargo.env(name, value);
        }
        cargo
    }

    /// Returns a directory that holds the `servery` package, built for `python` in a cargo
    /// `profile`. Cargo runs only if a source has changed.
    ///
    /// Any number of processes may call this at once, also while servers run from the result.
    pub fn stage(&self, python: &Python, profile: &str) -> Result<PathBuf, Error> {
        let stage = self.target.join("stage").join(profile);
        let failed = |cause| Error::Stage { stage: stage.clone(), cause };
        let extension = stage.join(format!("servery/_native{}", python.extension_suffix));
        let stamp = extension.with_extension("stamp");
        let sources = self.fingerprint().map_err(failed)?;
        let fresh = || extension.exists() && fs::read_to_string(&stamp).is_ok_and(|s| s == sources);
        if fresh() {
            return Ok(stage);
        }

        // Cargo's own lock ends before the copy, when a build for another Python could begin.
        fs::create_dir_all(stage.join("servery")).map_err(failed)?;
        let lock = File::create(stage.join("lock")).map_err(failed)?;
        lock.lock().map_err(failed)?;
        if !fresh() {
            let built = self.build(python, profile, !extension.exists())?;
            self.link_python_sources(&stage).map_err(failed)?;
            replace(&extension, |new| fs::copy(&built, new).map(drop)).map_err(failed)?;
            fs::write(&stamp, &sources).map_err(failed)?;
        }
        Ok(stage)
    }

    fn build(&self, python: &Python, profile: &str, first: bool) -> Result<PathBuf, Error> {
        if first {
            eprintln!(
                "Building servery's extension for {} ({profile} profile). The first build takes \
                 a few minutes; later runs start at once.",
                python.version
            );
        }
        let mut cargo = self.cargo(python);
        cargo.args(["build", "--package", "servery-asgi", "--profile", profile]);
        if !cargo.stdout(io::stderr()).status().map_err(Error::NoCargo)?.success() {
            return Err(Error::Build);
        }
        let folder = if profile == "dev" { "debug" } else { profile };
        Ok(self.target.join(folder).join(format!("lib_native{DLL_SUFFIX}")))
    }

    fn link_python_sources(&self, stage: &Path) -> io::Result<()> {
        for source in entries(&self.root.join("python/servery"))? {
            let link = stage.join("servery").join(source.file_name().unwrap_or_default());
            replace(&link, |new| symlink(&source, new))?;
        }
        Ok(())
    }

    /// Changes whenever a build could come out differently.
    fn fingerprint(&self) -> io::Result<String> {
        let mut hasher = DefaultHasher::new();
        let mut pending = Vec::from(SOURCES.map(|source| self.root.join(source)));
        while let Some(path) = pending.pop() {
            let Ok(metadata) = path.metadata() else { continue };
            if metadata.is_dir() {
                pending.extend(entries(&path)?);
            } else {
                (&path, metadata.len(), metadata.modified()?).hash(&mut hasher);
            }
        }
        let steers_build = |(name, _): &(OsString, OsString)| {
            let name = name.to_string_lossy();
            name.ends_with("RUSTFLAGS") || name.starts_with("CARGO_PROFILE_")
        };
        env::vars_os().filter(steers_build).collect::<BTreeSet<_>>().hash(&mut hasher);
        Ok(format!("{:x}", hasher.finish()))
    }
}

/// A directory's entries in a stable order, less Python's build products.
fn entries(directory: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path()));
    let product = |path: &PathBuf| {
        path.ends_with("__pycache__") || path.extension().is_some_and(|suffix| suffix == "so")
    };
    paths.filter(|path| !path.as_ref().is_ok_and(product)).collect()
}

/// Swaps in a new file by name. Writing to a library that a server has mapped would crash it.
fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let new = path.with_file_name(".new");
    // A build that was interrupted may have left one.
    let _ = fs::remove_file(&new);
    create(&new)?;
    fs::rename(new, path)
}
