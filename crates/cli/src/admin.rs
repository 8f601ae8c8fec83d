//! `--admin`, for one server or for a supervisor's workers.

use servery_server::Handle;
use servery_server::admin::Admin;
use servery_server::metrics::{Overview, Report, Worker};
use servery_supervisor::Problem;
use servery_supervisor::driver::{Remote, Restarts, Snapshot};

use crate::worker::Figures;
use crate::{Settings, logs};

/// Starts the listener if the settings ask for one.
pub fn start<F>(
    settings: &Settings,
    source: impl Fn() -> F + Send + Sync + 'static,
) -> Result<Option<Admin>, Problem>
where
    F: Future<Output = Option<Overview>> + Send,
{
    let Some(address) = settings.admin else { return Ok(None) };
    Admin::start(address, source).map(Some).map_err(|error| {
        Problem::new(format!("Cannot listen on {address} for --admin: {error}"))
            .help("give --admin a free port, on an address of this machine")
    })
}

/// A server's figures, with those of this process's log.
pub fn report(server: &Handle) -> Report {
    let mut report = Report::of(server);
    report.totals.log_lines_dropped = logs::dropped();
    report
}

pub(crate) fn start_for_fleet(
    settings: &Settings,
    remote: Remote<Figures>,
) -> Result<Option<Admin>, Problem> {
    start(settings, move || {
        let fleet = remote.snapshot();
        async { fleet.await.ok().map(overview) }
    })
}

fn overview(fleet: Snapshot<Figures>) -> Overview {
    let workers = fleet.workers.into_iter();
    let workers =
        workers.filter_map(|worker| Some(Worker { pid: worker.pid, report: worker.report?.0 }));
    let mut overview =
        Overview::new(fleet.phase.as_str(), workers.collect(), fleet.departed.0.totals);
    overview.totals.log_lines_dropped += logs::dropped();
    let Restarts { crashed, rolled, recycled } = fleet.restarts;
    overview.restarts = [("crashed", crashed), ("rolled", rolled), ("recycled", recycled)].into();
    overview
}
