//! Merges the sources, parses what wins, and checks the settings against each other.

use std::collections::BTreeMap;

use figment::Figment;

use super::sources::{self, Given, SERVERY, Surroundings, UVICORN};
use super::spec::{self, Invalid, Spec};
use super::{ClientCertificates, Settings, SettingsError, env_file, toml_file};

/// The settings, and where each came from.
pub(crate) struct Resolved {
    pub settings: Settings,
    merged: Figment,
}

impl Resolved {
    /// `explicit` holds the flags or keywords, which win over everything.
    pub fn new(explicit: &[Given], around: &Surroundings) -> Result<Self, SettingsError> {
        let variables = sources::from_variables(&around.variables, "");

        // Two settings name further sources, so each is resolved ahead from the sources so far.
        let config = Self::merge(&[&variables, explicit], Some("config"))?.settings.config;
        let files = toml_file::find(config.as_deref(), &around.directory)?;
        let ahead = Self::merge(&[&files, &variables, explicit], Some("env_file"))?;
        let mut notices: Vec<_> = sources::near_misses(&around.variables).collect();
        let mut environment = BTreeMap::new();
        let mut from_env_file = Vec::new();
        if let Some(path) = ahead.settings.env_file {
            environment = env_file::read(&path, &around.variables)?;
            // Python's settings libraries ignore the case of these names, so people mix it.
            let capitalised =
                environment.iter().map(|(name, value)| (name.to_uppercase(), value.clone()));
            let capitalised = capitalised.collect();
            notices.extend(sources::near_misses(&capitalised));
            from_env_file =
                sources::from_variables(&capitalised, &format!(" in {}", path.display()));
            from_env_file.retain(|Given { source, .. }| {
                let ignored = source.starts_with(UVICORN);
                notices.extend(ignored.then(|| {
                    format!("{source} has no effect there, as in uvicorn; a {SERVERY} name would")
                }));
                !ignored
            });
        }

        let mut resolved = Self::merge(&[&files, &from_env_file, &variables, explicit], None)?;
        resolved.refuse_conflicts()?;
        notices.extend(resolved.without_effect());
        let is_log_level_given = resolved.merged.contains("log_level");
        let settings = &mut resolved.settings;
        settings.is_log_level_given = is_log_level_given;
        settings.workers = settings.workers.filter(|_| !settings.reload);
        settings.environment = environment.into_iter().collect();
        settings.notices = notices;
        Ok(resolved)
    }

    /// Parses every setting, or `only` one, from `layers`, of which the last wins.
    fn merge(layers: &[&[Given]], only: Option<&str>) -> Result<Self, SettingsError> {
        let wanted = |given: &&Given| only.is_none_or(|name| name == given.spec.name());
        let given = layers.iter().copied().flatten().filter(wanted);
        let merged = given.fold(Figment::new(), Figment::merge);
        let mut resolved = Self { settings: Settings::default(), merged };
        for spec in spec::all() {
            let Some(source) = resolved.source(spec) else { continue };
            let described = format!("{} (from {source})", spec.label());
            let texts: Vec<String> = (resolved.merged.extract_inner(spec.name()))
                .map_err(|error| SettingsError(error.to_string()))?;
            (spec.set)(&mut resolved.settings, &texts).map_err(|Invalid { text, reason }| {
                let text = if spec.extras.secret { "(hidden)".into() } else { format!("{text:?}") };
                SettingsError(format!("invalid value {text} for {described}: {reason}"))
            })?;
        }
        Ok(resolved)
    }

    /// Where a setting came from, unless it has its default.
    pub(super) fn source(&self, spec: &Spec) -> Option<&str> {
        self.merged.find_metadata(spec.name()).map(|metadata| &*metadata.name)
    }

    fn describe(&self, name: &str) -> String {
        let spec = spec::find(name).expect("the checks name only settings of the table");
        format!("{} (from {})", spec.label(), self.source(spec).unwrap_or("the default"))
    }

    fn refuse_conflicts(&self) -> Result<(), SettingsError> {
        let settings = &self.settings;
        let plain = settings.ssl_certfile.is_none();
        let verifies = settings.ssl_cert_reqs != ClientCertificates::None;
        let proxies = &settings.forwarded_allow_ips;
        let needs_certificate =
            "needs --ssl-certfile; without it the server would speak plain HTTP";
        let conflicts = [
            (plain && settings.ssl_keyfile.is_some(), "ssl_keyfile", needs_certificate),
            (plain && verifies, "ssl_cert_reqs", needs_certificate),
            (
                verifies && settings.ssl_ca_certs.is_none(),
                "ssl_cert_reqs",
                "needs --ssl-ca-certs, to verify clients with",
            ),
            (settings.uds.is_some() && settings.fd.is_some(), "uds", "cannot be used with --fd"),
            (
                proxies.len() > 1 && proxies.iter().any(|proxy| proxy == "*"),
                "forwarded_allow_ips",
                "mixes * with addresses; give * alone to trust every peer",
            ),
        ];
        match conflicts.into_iter().find(|(found, ..)| *found) {
            Some((_, name, reason)) => {
                Err(SettingsError(format!("{} {reason}", self.describe(name))))
            }
            None => Ok(()),
        }
    }

    /// A line for each setting that was given and changes nothing.
    fn without_effect(&self) -> Vec<String> {
        let settings = &self.settings;
        let picks = |choice: &Option<String>| choice.as_deref().is_some_and(|name| name != "auto");
        let watching = |list_is_empty: bool| !list_is_empty && !settings.reload;
        let idle = [
            (picks(&settings.http), "http", ": servery has one HTTP implementation"),
            (
                picks(&settings.ws) && settings.websockets(),
                "ws",
                ": servery has one WebSocket implementation",
            ),
            (
                settings.ws_max_queue.is_some(),
                "ws_max_queue",
                ": a WebSocket is read only as fast as the app receives",
            ),
            (settings.reload && settings.workers > Some(1), "workers", " with --reload"),
            (watching(settings.reload_dirs.is_empty()), "reload_dirs", " without --reload"),
            (watching(settings.reload_includes.is_empty()), "reload_includes", " without --reload"),
            (watching(settings.reload_excludes.is_empty()), "reload_excludes", " without --reload"),
            (settings.uds_mode.is_some() && settings.uds.is_none(), "uds_mode", " without --uds"),
            (
                settings.limit_max_requests_jitter > 0 && settings.limit_max_requests.is_none(),
                "limit_max_requests_jitter",
                " without --limit-max-requests",
            ),
            (
                settings.ssl_ca_certs.is_some()
                    && settings.ssl_cert_reqs == ClientCertificates::None,
                "ssl_ca_certs",
                " without --ssl-cert-reqs: clients are not verified",
            ),
        ];
        idle.into_iter()
            .filter(|(found, ..)| *found)
            .map(|(_, name, why)| format!("{} has no effect{why}", self.describe(name)))
            .collect()
    }
}
