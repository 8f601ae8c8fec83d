//! What a supervisor would do for a server that has none: its name, its limits, and systemd.

use servery_server::listen::Address;
use servery_server::{Handle, Leave, Phase, Server, announce};
use servery_supervisor::limits::Limits;
use servery_supervisor::{Problem, systemd};

use crate::{Settings, supervise, worker};

/// Has the server listen on the sockets that systemd passed, or else where the settings say.
pub fn listen<T: Send + Sync + 'static>(
    server: Server<T>,
    settings: &Settings,
    owns_process: bool,
) -> Result<Server<T>, Problem> {
    let may_take = owns_process && settings.fd.is_none();
    let activated = if may_take { supervise::activated()? } else { Vec::new() };
    if activated.is_empty() {
        return Ok(server.listen(settings.listen()));
    }
    let scheme = settings.scheme();
    Ok(server.listen_with(async move {
        announce(scheme, &activated.iter().flat_map(Address::of).collect::<Vec<_>>());
        Ok(activated)
    }))
}

/// Follows the server to its stop. Only one that owns its process speaks to systemd.
pub fn attend(
    server: Handle,
    settings: &Settings,
    owns_process: bool,
) -> impl Future<Output = ()> + use<> {
    let limits = worker::limits(settings);
    async move {
        if !server.listening().await.is_empty() {
            stop_at(limits, &server);
            owns_process.then(|| systemd::ready("serving"));
        }
        _ = server.phases().wait_for(|phase| *phase != Phase::Running).await;
        owns_process.then(systemd::stopping);
    }
}

/// With nobody to start a successor, a limit ends the server, as it does uvicorn.
fn stop_at(limits: Limits, server: &Handle) {
    let spent = server.clone();
    let watching = worker::when_spent(limits, server.clone(), move |reason| {
        tracing::warn!("The server {reason}, and stops");
        spent.leave(Leave::Stop);
    });
    if let Err(error) = watching {
        tracing::error!("Cannot watch the worker limits: {error}");
    }
}
