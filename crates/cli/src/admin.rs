//! `--admin`, for one server or for a supervisor's workers.

use servery_server::Handle;
use servery_server::admin::Admin;
use servery_server::metrics::{Overview, Report};

use crate::{Settings, logs};

/// Starts the listener if the settings ask for one. The error is a whole message.
pub fn start<F>(
    settings: &Settings,
    source: impl Fn() -> F + Send + Sync + 'static,
) -> Result<Option<Admin>, String>
where
    F: Future<Output = Option<Overview>> + Send,
{
    let Some(address) = settings.admin else { return Ok(None) };
    Admin::start(address, source).map(Some).map_err(|error| {
        let help = "give --admin a free port, on an address of this machine";
        format!("Cannot listen on {address} for --admin: {error}\n  help: {help}")
    })
}

/// A server's figures, with those of this process's log.
pub fn report(server: &Handle) -> Report {
    let mut report = Report::of(server);
    report.totals.log_lines_dropped = logs::dropped();
    report
}
