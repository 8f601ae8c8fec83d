//! The supervisor's process: the settings, signals and name around `servery-supervisor`.

mod sockets;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGTTIN, SIGTTOU, c_int};
use servery_server::Leave;
use servery_supervisor::Problem;
use servery_supervisor::driver::{Plan, Remote, Supervisor};
use servery_supervisor::fleet::{NEVER_READY, Policy};
use servery_supervisor::watch::{Watch, WatchError, Watching};

pub(crate) use self::sockets::{Addresses, activated, unpack};
use crate::worker::{Figures, Job};
use crate::{BAD_SETTINGS, Settings, admin, named, signals};

/// The signals that a supervisor takes.
pub const SIGNALS: [c_int; 5] = [SIGINT, SIGTERM, SIGHUP, SIGTTIN, SIGTTOU];
/// A terminal sends these to the whole group, and only the supervisor is to act on them. A worker
/// starts with them blocked, and unblocks them once it has handlers.
pub const TERMINAL_SIGNALS: [c_int; 2] = [SIGINT, SIGHUP];
/// Lets a worker's own deadlines come first, since it can say what holds it up.
const KILL_MARGIN: Duration = Duration::from_secs(2);
/// Only the workers can count the hooks, each of which may add a little to a stop.
const ASSUMED_HOOKS: usize = 16;

/// Runs workers until they have all ended, and returns the exit status.
///
/// `command` starts a worker, whose [`Assigned::context`](crate::worker::Assigned) is `context`.
/// The caller puts its own handlers for [`SIGNALS`] back afterwards.
pub fn supervise(settings: &Settings, command: Vec<OsString>, context: Vec<u8>) -> u8 {
    // Found here, a bad certificate is a bad setting and not a failure of every worker.
    if let Err(error) = settings.server_config() {
        tracing::error!("{error}");
        return BAD_SETTINGS;
    }
    let status = run(settings, command, context).unwrap_or_else(|problem| {
        problem.log();
        NEVER_READY
    });
    signals::release();
    named::tell_end(status);
    status
}

fn run(settings: &Settings, command: Vec<OsString>, context: Vec<u8>) -> Result<u8, Problem> {
    let cannot = |error: io::Error| Problem::new(format!("Cannot start the supervisor: {error}"));
    // First, before a descriptor of ours can take the number that `--fd` names.
    let (bind, addresses) = sockets::binder(settings)?;
    let job = Job { settings: Settings { notices: Vec::new(), ..settings.clone() }, context };
    let job = serde_json::to_value(job).map_err(|error| cannot(error.into()))?;
    let plan = Plan { policy: policy(settings), command, job, bind };
    let supervisor = Supervisor::<Figures>::new(plan).map_err(cannot)?;
    let remote = supervisor.remote();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(cannot)?;

    signals::listen(&SIGNALS, on_signal(remote.clone(), settings.reload)).map_err(cannot)?;
    named::register_fleet(settings, remote.clone(), addresses)?;
    let _admin = admin::start_for_fleet(settings, remote.clone())?;
    let _watching = settings.reload.then(|| watch(settings, remote)).transpose()?;
    tracing::info!("Started parent process [{}]", std::process::id());
    Ok(signals::blocking(&TERMINAL_SIGNALS, || runtime.block_on(supervisor.run())))
}

fn policy(settings: &Settings) -> Policy {
    let deadlines = settings.deadlines();
    let hooks = if settings.hooks.is_some() { ASSUMED_HOOKS } else { 0 };
    let after_drain = deadlines.longest_stop(hooks) - deadlines.drain_delay - deadlines.shutdown;
    let bound = |leave| deadlines.drain(leave) + after_drain + KILL_MARGIN;
    Policy {
        workers: settings.workers.unwrap_or(1),
        reload: settings.reload.then_some(settings.reload_delay),
        import_timeout: settings.timeout_worker_healthcheck,
        stop_timeout: deadlines.drain_delay + bound(Leave::Stop),
        retire_timeout: bound(Leave::Retire),
        quit_timeout: bound(Leave::Quit),
    }
}

fn on_signal(remote: Remote<Figures>, reload: bool) -> impl FnMut(c_int) + Send {
    let had_terminal = io::stdin().is_terminal();
    let mut stops = 0;
    let mut stop = move |remote: &Remote<Figures>| {
        stops += 1;
        match stops {
            1 => tracing::info!("Stopping parent process [{}]", std::process::id()),
            2 => tracing::warn!("Second signal: cancelling the work in flight. A third kills"),
            _ => {}
        }
        remote.stop();
    };
    move |number| match number {
        // A development server must not outlive its window, holding the port.
        SIGHUP if reload && had_terminal && !io::stdin().is_terminal() => stop(&remote),
        SIGHUP => drop(remote.roll()),
        SIGTTIN => remote.grow(),
        SIGTTOU => remote.shrink(),
        _ => stop(&remote),
    }
}

fn watch(settings: &Settings, remote: Remote<Figures>) -> Result<Watching, Problem> {
    let mut directories = settings.reload_dirs.clone();
    if directories.is_empty() {
        directories.push(".".into());
        directories.extend(settings.app_dir.clone().filter(|directory| directory.is_dir()));
    }
    // As in uvicorn, an include may name a directory.
    let (named, mut includes): (Vec<_>, Vec<_>) = settings
        .reload_includes
        .iter()
        .cloned()
        .partition(|path| std::path::Path::new(path).is_dir());
    directories.extend(named.into_iter().map(Into::into));
    includes.push("*.py".into());
    let polling = std::env::var("WATCHFILES_FORCE_POLLING").unwrap_or_default().to_lowercase();
    let watch = Watch {
        directories,
        includes,
        excludes: settings.reload_excludes.clone(),
        poll: !["", "0", "false", "disable", "disabled"].contains(&&*polling),
    };
    let watching = watch.start(move |changed| remote.reload(changed)).map_err(|error| {
        let help = match error {
            WatchError::Pattern(..) => "a pattern is a glob, such as '*.html' or 'tests/*'",
            WatchError::Directory(..) => "give --reload-dir a directory that exists",
            WatchError::System(_) => {
                "watch less with --reload-dir, raise the fs.inotify limits, \
                 or set WATCHFILES_FORCE_POLLING=1"
            }
        };
        Problem::new(error.to_string()).help(help)
    })?;
    let roots = watching.roots().iter().map(|root| root.display().to_string());
    tracing::info!("Watching for changes in {}", roots.collect::<Vec<_>>().join(", "));
    Ok(watching)
}
