//! Every setting, defined once in `table.rs`, and the places that it can come from.
//!
//! All sources are reduced to text and merged, and only then parsed by the setting's kind, so a
//! value means the same wherever it is written and `007` stays a password.

mod choices;
mod env_file;
mod kinds;
mod report;
mod resolve;
mod server;
mod sources;
pub(crate) mod spec;
mod table;
#[cfg(test)]
mod tests;
mod toml_file;

pub use choices::{ClientCertificates, Interface, Lifespan, LogFormat, LogLevel};
pub use report::reference_page;
pub(crate) use resolve::Resolved;
pub(crate) use sources::{Given, Surroundings};
pub use table::Settings;

/// A setting that cannot be used. The text names it, its value and where it came from.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(String);

impl Settings {
    /// Resolves Python keywords, which stand where flags do. A list has a text for each item, and
    /// `None` has no text.
    pub fn from_keywords(
        keywords: impl IntoIterator<Item = (String, Vec<String>)>,
    ) -> Result<Self, SettingsError> {
        let given = keywords.into_iter().map(|(key, texts)| {
            let spec = spec::find(&key).map_err(SettingsError)?;
            Ok(Given { spec, texts, source: format!("the keyword {key}") })
        });
        let given = given.collect::<Result<Vec<_>, _>>()?;
        let mut surroundings = Surroundings::of_process();
        // As in uvicorn, only the command reads these: apps use the same names for their own ends.
        surroundings.variables.retain(|name, _| !name.starts_with(sources::UVICORN));
        Ok(Resolved::new(&given, &surroundings)?.settings)
    }

    /// The value of the setting that `key` names. A time is a number of seconds.
    pub fn value(&self, key: &str) -> Option<serde_json::Value> {
        let name = spec::named(key)?.name();
        let value = serde_json::to_value(self).ok()?.get_mut(name)?.take();
        let time = serde_json::from_value::<std::time::Duration>(value.clone());
        Some(
            time.ok().filter(|_| value.is_object()).map_or(value, |time| time.as_secs_f64().into()),
        )
    }

    /// Whether a supervisor runs the app in worker processes.
    pub fn supervised(&self) -> bool {
        self.reload
            || self.workers.is_some()
            || self.limit_max_requests.is_some()
            || self.limit_worker_memory.is_some()
            || self.limit_worker_age.is_some()
    }

    /// Whether WebSocket handshakes reach the app.
    pub fn websockets(&self) -> bool {
        self.ws.as_deref() != Some("none") && self.interface != Interface::Wsgi
    }
}
