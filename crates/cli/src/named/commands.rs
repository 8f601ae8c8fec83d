//! `servery stop`, `servery restart` and `servery status`.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use servery_supervisor::Problem;
use servery_supervisor::control::{Client, Name, Registry};

use super::status::Status;
use super::table;
use crate::BAD_SETTINGS;
use crate::commands::print;

const FAILED: u8 = 1;
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// Runs the command `verb`, and returns its exit status.
pub(crate) fn run(verb: &str, name: Option<&str>, json: bool) -> u8 {
    let name = match name.map(str::parse::<Name>).transpose() {
        Ok(name) => name,
        Err(problem) => return complain(&problem, BAD_SETTINGS),
    };
    let done = Registry::of_user().and_then(|registry| {
        match (verb, name.map(|name| Client { registry: &registry, name })) {
            (_, None) => Ok(list(&registry, json)),
            ("stop", Some(client)) => stop(&client),
            ("restart", Some(client)) => restart(&client),
            (_, Some(client)) => show(&client, json),
        }
    });
    done.map_or_else(|problem| complain(&problem, FAILED), |text| print(text.as_bytes()))
}

fn stop(client: &Client<'_>) -> Result<String, Problem> {
    let (name, began) = (&client.name, Instant::now());
    let mut shown = String::new();
    let status = client.stop()?.wait(PROGRESS_EVERY, || {
        if let Ok(line) = client.status().map(|status| table::progress(&status))
            && line != shown
        {
            _ = writeln!(io::stderr(), "{line}");
            shown = line;
        }
    });
    let ending = match status {
        Some(0) => return Ok(format!("{name} stopped cleanly after {:.1?}\n", began.elapsed())),
        Some(status) => format!("{name} stopped with status {status}"),
        None => format!("{name} was killed, or crashed, before it had finished its stop"),
    };
    Err(Problem::new(ending).help("its log says why"))
}

fn restart(client: &Client<'_>) -> Result<String, Problem> {
    let (name, began) = (&client.name, Instant::now());
    client.restart()?.map_err(|cause| Problem {
        message: format!("{name} was not restarted: {}", cause.message),
        ..cause
    })?;
    Ok(format!("{name} runs the new code after {:.1?}\n", began.elapsed()))
}

fn show(client: &Client<'_>, json: bool) -> Result<String, Problem> {
    let status: Status = client.status()?;
    Ok(match json {
        true => format!("{:#}\n", serde_json::json!(status)),
        false => format!(
            "{}\n{}",
            table::servers(std::slice::from_ref(&status)),
            table::workers(&status)
        ),
    })
}

fn list(registry: &Registry, json: bool) -> String {
    let ask =
        |name| Client { registry, name }.status().map_err(|problem| complain(&problem, FAILED));
    let servers: Vec<Status> = registry.names().into_iter().flat_map(ask).collect();
    match (json, servers.is_empty()) {
        (true, _) => format!("{:#}\n", serde_json::json!(servers)),
        (false, true) => "No named server is running. Start one with --name NAME.\n".into(),
        (false, false) => table::servers(&servers),
    }
}

fn complain(Problem { message, detail, help }: &Problem, status: u8) -> u8 {
    let help = help.as_ref().map(|help| format!("help: {help}"));
    let lines = [message].into_iter().chain(detail).chain(&help).flat_map(|text| text.lines());
    _ = writeln!(
        io::stderr(),
        "error: {}",
        lines.map(table::plain).collect::<Vec<_>>().join("\n  ")
    );
    status
}
