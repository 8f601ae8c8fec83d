//! Turns a command line into something to do, and does whatever needs no Python.

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};

use clap::ArgMatches;
use clap_complete::Shell;

use crate::arguments::{self, Shown};
use crate::settings::{Resolved, Surroundings};
use crate::{Settings, named};

/// The exit status for bad flags or settings.
pub const BAD_SETTINGS: u8 = 2;

/// What is left to do once the command line has been read.
pub enum Invocation {
    /// Nothing: exit with this status.
    Exit(u8),
    /// Serve `app`, which is set.
    Serve(Box<Settings>),
    /// Run the startup and shutdown of `app`, which is set, without binding.
    Check(Box<Settings>),
}

/// Reads `argv`, whose first item is the program's name, with the variables and the files.
///
/// Help, errors and the commands that need no app are printed here.
pub fn interpret<T: Into<OsString> + Clone>(argv: impl IntoIterator<Item = T>) -> Invocation {
    let matches = match arguments::command(Shown::Common).try_get_matches_from(argv) {
        Ok(matches) => matches,
        Err(error) => {
            let _ = error.print();
            return Invocation::Exit(if error.use_stderr() { BAD_SETTINGS } else { 0 });
        }
    };
    match matches.subcommand() {
        Some(("completions", matches)) => Invocation::Exit(completions(matches)),
        Some((verb @ ("stop" | "restart" | "status"), matches)) => {
            let name = matches.get_one::<String>("name").map(String::as_str);
            let json = verb == "status" && matches.get_flag("json");
            Invocation::Exit(named::commands::run(verb, name, json))
        }
        Some((verb, matches)) => with_settings(Some(verb), matches),
        None => with_settings(None, &matches),
    }
}

fn with_settings(verb: Option<&str>, matches: &ArgMatches) -> Invocation {
    if matches.get_flag("help_all") {
        return help(Shown::All);
    }
    let resolved = match Resolved::new(&arguments::given(matches), &Surroundings::of_process()) {
        Ok(resolved) => resolved,
        Err(error) => return Invocation::Exit(refuse(error)),
    };
    match (verb, &resolved.settings.app) {
        (Some("config"), _) => {
            for notice in &resolved.settings.notices {
                let _ = writeln!(io::stderr(), "note: {notice}");
            }
            Invocation::Exit(print(resolved.to_string().as_bytes()))
        }
        (None, None) if !matches.args_present() => help(Shown::Common),
        (_, None) => Invocation::Exit(refuse(
            "no app was named\n  help: give it as module:attribute, such as main:app, \
             or set `app` in servery.toml",
        )),
        (Some(_), Some(_)) => Invocation::Check(resolved.settings.into()),
        (None, Some(_)) => Invocation::Serve(resolved.settings.into()),
    }
}

fn help(shown: Shown) -> Invocation {
    let _ = arguments::command(shown).print_help();
    Invocation::Exit(0)
}

fn completions(matches: &ArgMatches) -> u8 {
    let shell = *matches.get_one::<Shell>("shell").expect("clap requires the shell");
    // Into a buffer, because the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut arguments::command(Shown::All), "servery", &mut script);
    print(&script)
}

pub(crate) fn print(text: &[u8]) -> u8 {
    match io::stdout().write_all(text) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            let _ = writeln!(io::stderr(), "error: cannot write the output: {error}");
            1
        }
        _ => 0,
    }
}

fn refuse(reason: impl Display) -> u8 {
    let _ = writeln!(io::stderr(), "error: {reason}");
    BAD_SETTINGS
}
