//! Server messages, and their text and JSON forms.

use std::time::SystemTime;

use super::escape::{push_json, push_text};
use super::{Style, open_json, paint};
use crate::settings::LogLevel;

/// A severity on the scale of Python's `logging`, which has one more step than `tracing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level(pub u8);

impl Level {
    pub const TRACE: Self = Self(5);
    pub const DEBUG: Self = Self(10);
    pub const INFO: Self = Self(20);
    pub const WARNING: Self = Self(30);
    pub const ERROR: Self = Self(40);
    pub const CRITICAL: Self = Self(50);

    fn name_and_colour(self) -> (&'static str, &'static str) {
        match self.0 / 10 {
            0 => ("TRACE", "34"),
            1 => ("DEBUG", "36"),
            2 => ("INFO", "32"),
            3 => ("WARNING", "33"),
            4 => ("ERROR", "31"),
            _ => ("CRITICAL", "91"),
        }
    }

    pub(super) fn name(self) -> &'static str {
        self.name_and_colour().0
    }

    /// `INFO:`, padded so that the text after every level lines up.
    pub(super) fn push_prefix(self, line: &mut Vec<u8>, style: Style) {
        let (name, colour) = self.name_and_colour();
        paint(line, style, colour, |line| line.extend_from_slice(name.as_bytes()));
        line.extend_from_slice(&b":         "[..10 - name.len()]);
    }
}

impl From<LogLevel> for Level {
    fn from(level: LogLevel) -> Self {
        match level {
            LogLevel::Trace => Self::TRACE,
            LogLevel::Debug => Self::DEBUG,
            LogLevel::Info => Self::INFO,
            LogLevel::Warning => Self::WARNING,
            LogLevel::Error => Self::ERROR,
            LogLevel::Critical => Self::CRITICAL,
        }
    }
}

impl From<tracing::Level> for Level {
    fn from(level: tracing::Level) -> Self {
        match level {
            tracing::Level::TRACE => Self::TRACE,
            tracing::Level::DEBUG => Self::DEBUG,
            tracing::Level::INFO => Self::INFO,
            tracing::Level::WARN => Self::WARNING,
            tracing::Level::ERROR => Self::ERROR,
        }
    }
}

/// Anything logged that is not an access line.
#[derive(Clone, Debug)]
pub struct Message {
    pub time: SystemTime,
    pub level: Level,
    pub text: String,
    /// A traceback or another long text; empty if there is none.
    pub detail: String,
    /// What to do about it; empty if there is nothing to say.
    pub help: String,
    pub fields: Vec<(String, String)>,
}

impl Message {
    /// A message made now, with nothing but its text.
    pub fn new(level: Level, text: String) -> Self {
        let (detail, help, fields) = Default::default();
        Self { time: SystemTime::now(), level, text, detail, help, fields }
    }

    /// Everything but the level, as people read it.
    pub fn body(&self) -> String {
        let mut line = Vec::new();
        self.push_body(&mut line, Style::Plain);
        String::from_utf8_lossy(&line).into_owned()
    }

    pub(super) fn render(&self, style: Style, line: &mut Vec<u8>) {
        if let Style::Json { pid } = style {
            open_json(line, self.time, self.level, pid);
            let optional = [("detail", &self.detail), ("help", &self.help)];
            let pairs = [("message", &self.text)]
                .into_iter()
                .chain(optional.into_iter().filter(|(_, value)| !value.is_empty()))
                .chain(self.fields.iter().map(|(name, value)| (name.as_str(), value)));
            for (name, value) in pairs {
                line.push(b',');
                push_json(line, name);
                line.push(b':');
                push_json(line, value);
            }
            line.push(b'}');
        } else {
            self.level.push_prefix(line, style);
            self.push_body(line, style);
        }
        line.push(b'\n');
    }

    fn push_body(&self, line: &mut Vec<u8>, style: Style) {
        push_text(line, &self.text);
        for (name, value) in &self.fields {
            paint(line, style, "2", |line| push_text(line, &format!(" {name}={value}")));
        }
        if !self.detail.is_empty() {
            line.extend_from_slice(b"\n  ");
            push_text(line, &self.detail);
        }
        if !self.help.is_empty() {
            paint(line, style, "36", |line| line.extend_from_slice(b"\n  help: "));
            push_text(line, &self.help);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rendered(style: Style) -> String {
        let message = Message {
            time: SystemTime::UNIX_EPOCH,
            detail: "Traceback:\n  here\nValueError\n".into(),
            help: "try again".into(),
            fields: vec![("worker".into(), "2".into())],
            ..Message::new(Level::ERROR, "It failed".into())
        };
        let mut line = Vec::new();
        message.render(style, &mut line);
        String::from_utf8(line).unwrap()
    }

    #[test]
    fn text() {
        insta::assert_snapshot!(rendered(Style::Plain), @r"
        ERROR:    It failed worker=2
          Traceback:
            here
          ValueError
          help: try again
        ");
    }

    #[test]
    fn json() {
        insta::assert_snapshot!(rendered(Style::Json { pid: 7 }), @r#"{"time":"1970-01-01T00:00:00.000Z","level":"ERROR","pid":7,"message":"It failed","detail":"Traceback:\n  here\nValueError\n","help":"try again","worker":"2"}"#);
    }
}
