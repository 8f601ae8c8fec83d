//! Statuses as people read them.

use bytesize::ByteSize;
use servery_server::metrics::OldWork;

use super::status::Status;

pub(super) fn servers(servers: &[Status]) -> String {
    let rows = servers.iter().map(|server| {
        [
            server.name.clone(),
            server.pid.to_string(),
            server.phase.clone(),
            time(server.uptime_seconds),
            server.workers.len().to_string(),
            server.requests.to_string(),
            server.app.clone().unwrap_or_else(|| "-".into()),
            server.addresses.join(" "),
        ]
    });
    table(["NAME", "PID", "PHASE", "UPTIME", "WORKERS", "REQUESTS", "APP", "ADDRESS"], rows)
}

pub(super) fn workers(server: &Status) -> String {
    let rows = server.workers.iter().map(|worker| {
        [
            worker.id.to_string(),
            worker.pid.to_string(),
            worker.phase.clone(),
            time(worker.uptime_seconds),
            worker.memory_bytes.map_or_else(|| "-".into(), |bytes| ByteSize(bytes).to_string()),
            worker.requests.to_string(),
            time(worker.loop_lag_seconds),
            worker.in_flight.to_string(),
            worker.oldest.first().map_or_else(|| "-".into(), work),
        ]
    });
    let heads = [
        "WORKER",
        "PID",
        "PHASE",
        "UPTIME",
        "MEMORY",
        "REQUESTS",
        "LOOP LAG",
        "IN FLIGHT",
        "OLDEST",
    ];
    table(heads, rows)
}

/// One line on how far a stop has come. It has no ages, so it changes only when something has.
pub(super) fn progress(server: &Status) -> String {
    let Status { name, phase, workers, .. } = server;
    let in_flight: usize = workers.iter().map(|worker| worker.in_flight).sum();
    let work = workers.iter().flat_map(|worker| &worker.oldest);
    match work.max_by(|a, b| a.age_seconds.total_cmp(&b.age_seconds)) {
        Some(oldest) => {
            format!("{name} is {phase}: {in_flight} in flight, the oldest {}", plain(&oldest.work))
        }
        None => format!("{name} is {phase}: nothing in flight"),
    }
}

fn work(work: &OldWork) -> String {
    format!("{} ({})", work.work, time(work.age_seconds))
}

fn time(seconds: f64) -> String {
    match seconds as u64 {
        0..60 => format!("{seconds:.1}s"),
        whole @ 60..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole @ 3600..86400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d{:02}h", whole / 86400, whole / 3600 % 24),
    }
}

/// A path comes from a client, and must not steer the terminal.
pub(super) fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|row| row.map(|cell| plain(&cell)));
    let rows: Vec<_> = [heads.map(String::from)].into_iter().chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0) + 2);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}
