//! Values as they were given, before they are parsed, and the variables that give them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use figment::value::{Dict, Map, Value};
use figment::{Metadata, Profile, Provider};

use super::SettingsError;
use super::spec::{self, Spec};

pub(super) const SERVERY: &str = "SERVERY_";
pub(super) const UVICORN: &str = "UVICORN_";

/// One setting's text, from one place.
pub(crate) struct Given {
    pub spec: &'static Spec,
    pub texts: Vec<String>,
    /// Completes "from …".
    pub source: String,
}

impl Provider for Given {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.source.clone())
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        let texts = Value::from(self.texts.clone());
        Ok(Profile::Default.collect(Dict::from([(self.spec.name().to_owned(), texts)])))
    }
}

/// What settings are read from besides flags and keywords.
pub(crate) struct Surroundings {
    pub variables: BTreeMap<String, String>,
    /// Where `servery.toml` and `pyproject.toml` are looked for.
    pub directory: PathBuf,
}

impl Surroundings {
    pub fn of_process() -> Self {
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        Self { variables: variables.collect(), directory: PathBuf::new() }
    }
}

/// The settings among `variables`, weakest first. `place` follows the name in each source.
pub(super) fn from_variables(variables: &BTreeMap<String, String>, place: &str) -> Vec<Given> {
    let mut given = Vec::new();
    for spec in spec::all() {
        let prefixed = [UVICORN, SERVERY].into_iter().flat_map(|prefix| {
            spec.names().rev().map(move |name| format!("{prefix}{}", name.to_uppercase()))
        });
        for name in spec.extras.variable.map(str::to_owned).into_iter().chain(prefixed) {
            let Some(value) = variables.get(&name) else { continue };
            // An empty FORWARDED_ALLOW_IPS trusts nobody. Other empty variables count as unset.
            let unset = value.is_empty() && spec.extras.variable != Some(&name);
            // Kubernetes sets SERVERY_PORT=tcp://… for a service that is called servery.
            let service_link = spec.name() == "port" && value.contains("://");
            if unset || service_link {
                continue;
            }
            let texts = if name == "UVICORN_HEADERS" {
                value.split_whitespace().map(str::to_owned).collect()
            } else {
                value.split(spec.form.variable_separators).map(str::to_owned).collect()
            };
            given.push(Given { spec, texts, source: format!("{name}{place}") });
        }
    }
    given
}

/// A line for each `SERVERY_*` variable that is a slip of the finger away from a setting's.
pub(super) fn near_misses(variables: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    variables.keys().filter_map(|variable| {
        let key = variable.strip_prefix(SERVERY)?.to_lowercase();
        let names = spec::all().flat_map(Spec::names);
        let (slips, name) = names.map(|name| (strsim::osa_distance(name, &key), name)).min()?;
        (1..=1 + name.len() / 12).contains(&slips).then(|| {
            format!("{variable} is no setting; did you mean {SERVERY}{}?", name.to_uppercase())
        })
    })
}

/// A file's text, with any byte order mark obeyed and every line ended by `\n`.
pub(super) fn read_text(path: &Path) -> Result<String, SettingsError> {
    let fail = |reason| SettingsError(format!("cannot read {}: {reason}", path.display()));
    let bytes = std::fs::read(path).map_err(|error| fail(error.to_string()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
        Some(at) => {
            Err(fail(format!("line {} is not UTF-8; save it as UTF-8", line_of(&text, at))))
        }
        None => Ok(text),
    }
}

pub(super) fn line_of(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}
