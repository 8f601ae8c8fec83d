//! The launcher: builds the extension for the user's interpreter, then becomes that interpreter.
//!
//! Nothing here links libpython, so any CPython works with its virtualenv intact. There is one
//! process afterwards, so signals and the exit status need no forwarding.

#![forbid(unsafe_code)]

use std::convert::Infallible;
use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};

use servery_cli::{BAD_SETTINGS, Invocation, interpret};
use servery_stage::{Checkout, Error, Python};

const NEVER_READY: u8 = 3;

fn main() -> ExitCode {
    match interpret(env::args_os()) {
        Invocation::Exit(status) => status.into(),
        Invocation::Serve(settings) | Invocation::Check(settings) => {
            let Err(failure) = launch(settings.python.as_deref());
            eprintln!("error: {}\n  help: {}", failure.cause, failure.help);
            failure.status.into()
        }
    }
}

fn launch(python: Option<&Path>) -> Result<Infallible, Failure> {
    let python = Python::find(python)?;
    let profile = env::var("SERVERY_BUILD_PROFILE").ok().filter(|name| !name.is_empty());
    let stage = match Checkout::find() {
        Some(checkout) => Some(checkout.stage(&python, profile.as_deref().unwrap_or("release"))?),
        None if has_servery(&python) => None,
        None => return Err(not_installed(&python)),
    };
    let cause = python.servery(stage.as_deref()).args(env::args_os().skip(1)).exec();
    Err(Error::NoPython { program: python.executable, origin: "sys.executable", cause }.into())
}

/// Asks for the extension, because PyPI has an unrelated package that imports as `servery`.
fn has_servery(python: &Python) -> bool {
    let mut import = python.command(None);
    import.args(["-P", "-c", "import servery._native"]).stderr(Stdio::null());
    import.status().is_ok_and(|status| status.success())
}

fn not_installed(python: &Python) -> Failure {
    let python = python.executable.display();
    Failure {
        cause: format!("this launcher is outside its checkout, and {python} cannot import servery"),
        help: format!(
            "install it with `{python} -m pip install servery-asgi`, or run \
             `cargo run -p servery-cli -- APP` in a checkout"
        ),
        status: NEVER_READY,
    }
}

struct Failure {
    cause: String,
    help: String,
    status: u8,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoPython { .. } | Error::WrongPython { .. } => BAD_SETTINGS,
            Error::NoCargo(_) | Error::Build | Error::Stage { .. } => NEVER_READY,
        };
        Self { cause: error.to_string(), help: error.help().into(), status }
    }
}
