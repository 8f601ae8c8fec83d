//! Makes `import servery` work from a checkout, without installing anything.
//!
//! The launcher and xtask share this. It is a crate of its own so that xtask starts without
//! compiling the server first.
//!
//! ```no_run
//! use servery_stage::{Checkout, Python};
//!
//! let python = Python::find(None)?;
//! let checkout = Checkout::find().expect("this program is in a target directory");
//! let stage = checkout.stage(&python, "release")?;
//! python.servery(Some(&stage)).arg("examples.hello:app").status()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod checkout;
mod python;

use std::io;
use std::path::PathBuf;

pub use checkout::Checkout;
pub use python::Python;

/// Why the package could not be made ready.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The interpreter did not start.
    #[error("cannot run Python at `{}` ({origin}): {cause}", program.display())]
    NoPython { program: PathBuf, origin: &'static str, cause: io::Error },
    /// The interpreter ran, but servery cannot be built for it.
    #[error("`{}` ({origin}) is {found}, and servery needs CPython 3.11 or later", program.display())]
    WrongPython { program: PathBuf, origin: &'static str, found: String },
    /// Cargo did not start.
    #[error("cannot run cargo to build servery's extension: {0}")]
    NoCargo(io::Error),
    /// Cargo ran and failed.
    #[error("servery's extension did not build")]
    Build,
    /// The sources could not be read, or the target directory written.
    #[error("cannot stage the Python package in {}: {cause}", stage.display())]
    Stage { stage: PathBuf, cause: io::Error },
}

impl Error {
    /// What to do about it.
    pub fn help(&self) -> &'static str {
        match self {
            Self::NoPython { .. } | Self::WrongPython { .. } => {
                "activate a virtualenv, or name an interpreter with `--python PATH`"
            }
            Self::NoCargo(_) => "install Rust and put cargo on PATH",
            Self::Build => "cargo's messages above give the cause",
            Self::Stage { .. } => "check the directory's permissions and the free space",
        }
    }
}
