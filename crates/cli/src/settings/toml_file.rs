//! `servery.toml`, and `[tool.servery]` in `pyproject.toml`.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::sources::{Given, line_of, read_text};
use super::{SettingsError, spec};

/// The settings in the `chosen` file, or else in the usual ones of `directory`, weakest first.
pub(super) fn find(chosen: Option<&Path>, directory: &Path) -> Result<Vec<Given>, SettingsError> {
    if let Some(path) = chosen {
        return read(path);
    }
    let mut given = Vec::new();
    for path in ["pyproject.toml", "servery.toml"].map(|name| directory.join(name)) {
        if path.is_file() {
            given.extend(read(&path)?);
        }
    }
    Ok(given)
}

fn read(path: &Path) -> Result<Vec<Given>, SettingsError> {
    let shared = path.ends_with("pyproject.toml");
    // A project file that has nothing for us is not ours to find fault with.
    if shared && !std::fs::read(path).is_ok_and(|bytes| mentions_us(&bytes)) {
        return Ok(Vec::new());
    }
    let text = read_text(path)?;
    let place = |offset| format!("{}, line {}", path.display(), line_of(&text, offset));
    let fail = |offset, reason: &str| SettingsError(format!("{}: {reason}", place(offset)));

    let root = DeTable::parse(&text).map_err(|error| {
        let reason = format!("not valid TOML: {}", error.message());
        fail(error.span().map_or(0, |span| span.start), &reason)
    })?;
    let root = root.get_ref();
    let section = table(root, "tool").and_then(|tool| table(tool, "servery"));
    // Alone in a file of our own, a `[servery]` or `[tool.servery]` heading is harmless.
    let section = match shared {
        true => section,
        false if root.len() == 1 => section.or(table(root, "servery")).or(Some(root)),
        false => Some(root),
    };

    let mut given = Vec::<Given>::new();
    for (key, value) in section.into_iter().flatten() {
        let at = key.span().start;
        let spec = spec::find(key.get_ref()).map_err(|reason| fail(at, &reason))?;
        if let Some(other) = given.iter().find(|other| other.spec.field == spec.field) {
            return Err(fail(at, &format!("{} is also set in {}", spec.name(), other.source)));
        }
        let texts = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| scalar(item, &text)).collect(),
            _ => scalar(value, &text).map(|text| vec![text]),
        };
        let reason = format!("{} takes a value or a list of values, not a table", spec.name());
        given.push(Given {
            spec,
            texts: texts.ok_or_else(|| fail(at, &reason))?,
            source: place(at),
        });
    }
    Ok(given)
}

fn mentions_us(bytes: &[u8]) -> bool {
    encoding_rs::UTF_8.decode(bytes).0.contains("servery")
}

fn table<'a, 'i>(parent: &'a DeTable<'i>, key: &str) -> Option<&'a DeTable<'i>> {
    parent.get(key)?.get_ref().as_table()
}

fn scalar(value: &Spanned<DeValue>, file: &str) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
        // As typed, so that the password `1.10` keeps its zero.
        _ => file.get(value.span()).map(str::to_owned),
    }
}
