//! The settings written out: for `servery config`, and as the reference page.

use std::fmt::{self, Display, Formatter};

use super::spec::Spec;
use super::table::SPECS;
use super::{Resolved, Settings};

fn groups() -> impl Iterator<Item = &'static [Spec]> {
    SPECS.chunk_by(|a, b| a.group == b.group)
}

/// TOML that gives the same settings again, with each one's source as a comment.
impl Display for Resolved {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, group) in groups().enumerate() {
            writeln!(out, "{}# {}", if index > 0 { "\n" } else { "" }, group[0].group)?;
            for spec in group {
                let name = spec.name();
                let values: Vec<_> = (spec.show)(&self.settings).iter().map(|v| toml(v)).collect();
                let line = match &values[..] {
                    _ if spec.form.list => format!("{name} = [{}]", values.join(", ")),
                    [] => format!("# {name} is not set"),
                    _ if spec.extras.secret => format!("# {name} is hidden"),
                    [value, ..] => format!("{name} = {value}"),
                };
                writeln!(out, "{line:44} # {}", self.source(spec).unwrap_or("default"))?;
            }
        }
        Ok(())
    }
}

fn toml(text: &str) -> String {
    let number = text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    // A JSON string is also a TOML string.
    if number || text.parse::<bool>().is_ok() {
        text.into()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

/// The text of `docs/settings.md`.
pub fn reference_page() -> String {
    let defaults = Settings::default();
    let mut page = include_str!("reference.md").to_owned();
    for group in groups() {
        page +=
            &format!("\n## {}\n\n| Flag | Default | Meaning |\n|---|---|---|\n", group[0].group);
        for spec in group {
            let default = spec.default(&defaults).map_or(String::new(), |text| format!("`{text}`"));
            page += &format!("| {} | {default} | {} |\n", usage(spec), meaning(spec));
        }
    }
    page
}

fn usage(spec: &Spec) -> String {
    let form = spec.form;
    match spec.label() {
        label if spec.is_app() => format!("`{label}`"),
        label if form.switch => format!("`{label}`, `--no-{}`", spec.flag()),
        label if form.words.is_empty() => format!("`{label} {}`", form.placeholder),
        label => format!("`{label} {}`", form.words.join("\\|")),
    }
}

fn meaning(spec: &Spec) -> String {
    let mut meaning = spec.doc.trim().to_owned();
    if spec.form.list {
        meaning += " Repeatable.";
    }
    if spec.extras.flag.is_some() {
        meaning += &format!(" The list is called `{}`.", spec.name());
    }
    let aliases =
        spec.extras.aliases.iter().map(|alias| format!("`--{}`", alias.replace('_', "-")));
    let others: Vec<_> =
        aliases.chain(spec.extras.variable.map(|name| format!("`{name}`"))).collect();
    if !others.is_empty() {
        meaning += &format!(" Also {}.", others.join(", "));
    }
    meaning
}
