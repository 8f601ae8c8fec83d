//! `servery._native`: presents an ASGI app to the server as a tower service.
//!
//! The app's event loop ticks a tokio runtime, so one thread does both the I/O and the Python.
//! Code that runs in a tick (`engine`, `service`, `exchange`) never touches Python; code that runs
//! between ticks (`host`, `call`, `scope`, `message`) never holds a lock while it calls Python.

mod admin;
mod backlog;
mod call;
mod collector;
mod cursor;
mod engine;
mod exchange;
mod frames;
mod host;
mod lifespan;
mod lock;
mod logs;
mod mailbox;
mod memory;
mod message;
mod process;
mod receiving;
mod scope;
mod sending;
mod service;
mod settings;
mod stacks;
mod standby;
mod supervision;
mod tls;
mod turns;
mod vectorcall;
mod waiter;
mod websocket;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::admin::Admin;
    #[pymodule_export]
    use crate::call::Call;
    #[pymodule_export]
    use crate::collector::Pacer;
    #[pymodule_export]
    use crate::host::{Host, Outcome, Ticket};
    #[pymodule_export]
    use crate::lifespan::{Answer, Lifespan};
    #[pymodule_export]
    use crate::process::Process;
    #[pymodule_export]
    use crate::sending::Ready;
    #[pymodule_export]
    use crate::settings::{Settings, interpret};
    #[pymodule_export]
    use crate::waiter::Waiter;
    #[pymodule_export]
    use crate::websocket::WebSocketCall;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::supervision::register(module)?;
        crate::logs::register(module)
    }
}
