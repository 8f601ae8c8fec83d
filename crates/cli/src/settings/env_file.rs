//! dotenv files, in the dialect of python-dotenv, which uvicorn uses.
//!
//! The Rust dotenv crates follow the shell instead: they cut `pa$word` short and refuse `a b`.

use std::collections::BTreeMap;
use std::path::Path;

use super::SettingsError;
use super::sources::{line_of, read_text};

type Variables = BTreeMap<String, String>;

/// The variables that the file adds to the `existing` ones, which win.
pub(super) fn read(path: &Path, existing: &Variables) -> Result<Variables, SettingsError> {
    let text = read_text(path)?;
    let mut added = Variables::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let (entry, after) = entry(rest).map_err(|reason| {
            // The line is not quoted, since it may hold a secret.
            let line = line_of(&text, text.len() - rest.len());
            SettingsError(format!("{}, line {line}: {reason}", path.display()))
        })?;
        if let Some((name, value)) = entry.filter(|(name, _)| !existing.contains_key(*name)) {
            let value = expand(&value, |name| existing.get(name).or(added.get(name)));
            added.insert(name.to_owned(), value);
        }
        rest = after.trim_start();
    }
    Ok(added)
}

type Assignment<'a> = (&'a str, String);

/// The assignment, if any, that `text` starts with, and the text after it.
fn entry(text: &str) -> Result<(Option<Assignment<'_>>, &str), &'static str> {
    let (line, next_lines) = split_line(text);
    let (name, value) = line.split_at(line.find(['=', '#']).unwrap_or(line.len()));
    let words: Vec<_> = name.split_whitespace().map(|word| word.trim_matches('\'')).collect();
    let (name, value) = match (&words[..], value.strip_prefix('=')) {
        ([name] | ["export", name], Some(value)) if !name.is_empty() => (*name, value),
        ([] | [_] | ["export", _], None) => return Ok((None, next_lines)),
        _ => return Err("expected NAME=value"),
    };
    let start = value.trim_start();
    let Some(quote) = start.chars().next().filter(|c| ['"', '\''].contains(c)) else {
        let comment = [" #", "\t#"].into_iter().filter_map(|mark| value.find(mark)).min();
        let value = value[..comment.unwrap_or(value.len())].trim();
        return Ok((Some((name, value.to_owned())), next_lines));
    };
    let (value, after) = quoted(&text[line.len() - start.len() + 1..], quote)?;
    let (tail, next_lines) = split_line(after);
    if !tail.trim().is_empty() && !tail.trim_start().starts_with('#') {
        return Err("text follows the closing quote");
    }
    Ok((Some((name, value)), next_lines))
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The text up to the closing `quote`, which may be on a later line, and the text after it.
fn quoted(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let mut value = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if c == quote => return Ok((value, chars.as_str())),
            '\\' => match (quote, chars.next()) {
                (_, Some(c @ ('\\' | '\''))) | ('"', Some(c @ '"')) => value.push(c),
                ('"', Some('n')) => value.push('\n'),
                ('"', Some('r')) => value.push('\r'),
                ('"', Some('t')) => value.push('\t'),
                (_, other) => value.extend(['\\'].into_iter().chain(other)),
            },
            _ => value.push(c),
        }
    }
    Err("the quote is never closed")
}

/// Replaces `${NAME}` and `${NAME:-default}`. A bare `$` is text.
fn expand<'a>(mut text: &str, lookup: impl Fn(&str) -> Option<&'a String>) -> String {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${")
        && let Some((reference, rest)) = after.split_once('}')
    {
        let (name, default) = reference.split_once(":-").unwrap_or((reference, ""));
        expanded.push_str(before);
        expanded.push_str(lookup(name).map_or(default, String::as_str));
        text = rest;
    }
    expanded + text
}
