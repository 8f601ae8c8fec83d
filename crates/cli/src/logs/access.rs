//! Access lines, and the formats that lay them out.

use std::borrow::Cow;
use std::str::FromStr;
use std::time::SystemTime;

use http::HeaderValue;
use servery_server::access_log::Entry;

use super::{Level, Style, escape, open_json, paint, push_number, push_timestamp};

const COMMON: &str = r#"{client_ip} - - [{time_clf}] "{request}" {status} {length}"#;
const COMBINED_TAIL: &str = r#" "{referer}" "{user_agent}""#;

/// A text field of an access line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Client,
    Method,
    Path,
    Query,
    HttpVersion,
    RequestId,
    Host,
    Referer,
    UserAgent,
}

impl Field {
    /// Each field with its name in events, formats and JSON.
    pub const ALL: [(Self, &str); 9] = [
        (Self::Client, "client"),
        (Self::Method, "method"),
        (Self::Path, "path"),
        (Self::Query, "query"),
        (Self::HttpVersion, "http_version"),
        (Self::RequestId, "request_id"),
        (Self::Host, "host"),
        (Self::Referer, "referer"),
        (Self::UserAgent, "user_agent"),
    ];

    /// The field called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, known)| *known == name).map(|(field, _)| *field)
    }
}

/// One request and its response, in ASCII that can neither forge nor garble a line.
#[derive(Clone, Debug, Default)]
pub struct Access<'a> {
    fields: [Cow<'a, [u8]>; Field::ALL.len()],
    pub status: u16,
    pub duration_us: u64,
    /// The length of the response's body, if it was known at its start.
    pub length: Option<u64>,
}

impl<'a> Access<'a> {
    /// Lends `action` the text of an entry. Nothing is copied unless it needs escaping.
    #[inline]
    pub(super) fn with(entry: &Entry, action: impl FnOnce(&Access<'_>)) {
        let (mut client, path) = ([0; 64], entry.path());
        let mut access = Access {
            status: entry.status,
            duration_us: entry.duration.as_micros() as u64,
            ..Access::default()
        };
        // These three hold only what the server wrote, or has checked.
        for (field, text) in [
            (Field::Client, entry.client(&mut client).unwrap_or_default()),
            (Field::Method, entry.method.as_str().as_bytes()),
            (Field::HttpVersion, entry.http_version().as_bytes()),
        ] {
            access.fields[field as usize] = text.into();
        }
        access.set(Field::Path, path.as_bytes());
        entry.query().inspect(|query| access.set(Field::Query, query.as_bytes()));
        access.set_header(Field::RequestId, &entry.request_id);
        if let Some(details) = &entry.details {
            access.length = details.length;
            access.set_header(Field::Host, &details.host);
            access.set_header(Field::Referer, &details.referer);
            access.set_header(Field::UserAgent, &details.user_agent);
        }
        action(&access);
    }

    /// Sets a field, percent-encoding whatever is not safe.
    #[inline]
    pub fn set(&mut self, field: Field, value: &'a [u8]) {
        self.fields[field as usize] = escape::field(value);
    }

    #[inline]
    fn set_header(&mut self, field: Field, value: &'a Option<HeaderValue>) {
        value.iter().for_each(|value| self.set(field, value.as_bytes()));
    }

    /// A field; empty if it was not set.
    #[inline]
    pub fn get(&self, field: Field) -> &[u8] {
        &self.fields[field as usize]
    }

    pub(super) fn to_static(&self) -> Access<'static> {
        Access { fields: self.fields.each_ref().map(|field| field.to_vec().into()), ..*self }
    }

    pub(super) fn size(&self) -> usize {
        self.fields.iter().map(|field| field.len()).sum()
    }

    fn push_target(&self, line: &mut Vec<u8>) {
        line.extend_from_slice(self.get(Field::Path));
        if !self.get(Field::Query).is_empty() {
            line.push(b'?');
            line.extend_from_slice(self.get(Field::Query));
        }
    }

    fn push_request(&self, line: &mut Vec<u8>) {
        line.extend_from_slice(self.get(Field::Method));
        line.push(b' ');
        self.push_target(line);
        line.extend_from_slice(b" HTTP/");
        line.extend_from_slice(self.get(Field::HttpVersion));
    }

    fn push_milliseconds(&self, line: &mut Vec<u8>) {
        push_number(line, self.duration_us / 1000);
        let digit = |unit: u64| b'0' + (self.duration_us / unit % 10) as u8;
        line.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
    }

    fn push_json(&self, line: &mut Vec<u8>, pid: u32) {
        open_json(line, SystemTime::now(), Level::INFO, pid);
        line.extend_from_slice(b",\"message\":\"");
        self.push_request(line);
        line.extend_from_slice(b"\",\"status\":");
        push_number(line, self.status.into());
        line.extend_from_slice(b",\"duration_ms\":");
        self.push_milliseconds(line);
        if let Some(length) = self.length {
            line.extend_from_slice(b",\"length\":");
            push_number(line, length);
        }
        for (field, name) in Field::ALL {
            if !self.get(field).is_empty() {
                for part in [b",\"", name.as_bytes(), b"\":\"", self.get(field), b"\""] {
                    line.extend_from_slice(part);
                }
            }
        }
        line.push(b'}');
    }
}

/// The layout of an access line as text: `common`, `combined`, or a template with `{names}`.
///
/// The default has no pieces: it is written out in [`push_default`], which spares a loop over them.
#[derive(Clone, Debug, Default)]
pub struct AccessFormat(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Literal(String),
    Field(Field),
    Level,
    Time,
    TimeClf,
    Pid,
    ClientIp,
    Request,
    Target,
    Status,
    Reason,
    DurationMs,
    Length,
}

const DERIVED: [(Piece, &str); 11] = [
    (Piece::ClientIp, "client_ip"),
    (Piece::Request, "request"),
    (Piece::Target, "target"),
    (Piece::Status, "status"),
    (Piece::Reason, "reason"),
    (Piece::DurationMs, "duration_ms"),
    (Piece::Length, "length"),
    (Piece::Time, "time"),
    (Piece::TimeClf, "time_clf"),
    (Piece::Pid, "pid"),
    (Piece::Level, "level"),
];

impl FromStr for AccessFormat {
    type Err = String;

    fn from_str(template: &str) -> Result<Self, String> {
        match template.to_ascii_lowercase().as_str() {
            "common" => return COMMON.parse(),
            "combined" => return format!("{COMMON}{COMBINED_TAIL}").parse(),
            _ if template.contains(['\r', '\n']) => return Err("expected one line".into()),
            _ => {}
        }
        let names = || {
            let fields = Field::ALL.map(|(_, name)| name);
            fields.into_iter().chain(DERIVED.map(|(_, name)| name)).collect::<Vec<_>>().join(", ")
        };
        let mut pieces = Vec::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('{') {
            // A brace that opens no name is literal, so a template can be JSON.
            let name = after.split_once('}').filter(|(name, _)| {
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
            });
            let Some((name, after)) = name else {
                pieces.push(Piece::Literal(format!("{before}{{")));
                rest = after;
                continue;
            };
            let derived = DERIVED.into_iter().find(|(_, known)| *known == name);
            let piece = Field::named(name).map(Piece::Field).or(derived.map(|(piece, _)| piece));
            pieces.push(Piece::Literal(before.into()));
            pieces.push(piece.ok_or_else(|| format!("`{{{name}}}` is not one of: {}", names()))?);
            rest = after;
        }
        pieces.push(Piece::Literal(rest.into()));
        if pieces.iter().all(|piece| matches!(piece, Piece::Literal(_))) {
            return Err(format!(
                "expected common, combined, or text with {{names}} from: {}",
                names()
            ));
        }
        pieces.retain(|piece| *piece != Piece::Literal(String::new()));
        Ok(Self(pieces))
    }
}

impl AccessFormat {
    /// Whether it shows something that the server collects only on request.
    pub fn needs_details(&self) -> bool {
        use Field::{Host, Referer, UserAgent};
        let is_detail =
            |piece: &_| matches!(piece, Piece::Length | Piece::Field(Host | Referer | UserAgent));
        self.0.iter().any(is_detail)
    }

    pub(super) fn render(&self, access: &Access<'_>, style: Style, line: &mut Vec<u8>) {
        match style {
            Style::Json { pid } => access.push_json(line, pid),
            _ if self.0.is_empty() => push_default(access, style, line),
            _ => self.0.iter().for_each(|piece| piece.render(access, style, line)),
        }
        line.push(b'\n');
    }
}

/// `{level}{client} - "{request}" {status} {reason} {duration_ms}ms`, and any request id.
#[inline]
fn push_default(access: &Access<'_>, style: Style, line: &mut Vec<u8>) {
    Piece::Level.render(access, style, line);
    Piece::Field(Field::Client).render(access, style, line);
    line.extend_from_slice(b" - \"");
    Piece::Request.render(access, style, line);
    line.extend_from_slice(b"\" ");
    Piece::Status.render(access, style, line);
    line.push(b' ');
    Piece::Reason.render(access, style, line);
    line.push(b' ');
    access.push_milliseconds(line);
    line.extend_from_slice(b"ms");
    if !access.get(Field::RequestId).is_empty() {
        line.extend_from_slice(b" request_id=");
        line.extend_from_slice(access.get(Field::RequestId));
    }
}

impl Piece {
    #[inline(always)]
    fn render(&self, access: &Access<'_>, style: Style, line: &mut Vec<u8>) {
        let or_dash = |line: &mut Vec<u8>, text: &[u8]| {
            line.extend_from_slice(if text.is_empty() { b"-" } else { text });
        };
        let status_colour = match access.status {
            ..300 => "32",
            300..400 => "33",
            400..500 => "31",
            500.. => "91",
        };
        match self {
            Self::Literal(text) => line.extend_from_slice(text.as_bytes()),
            Self::Field(field) => or_dash(line, access.get(*field)),
            Self::Level => Level::INFO.push_prefix(line, style),
            Self::Time => push_timestamp(line, SystemTime::now()),
            Self::TimeClf => {
                // From `Sat, 02 Jan 2027 06:16:39 GMT` to `02/Jan/2027:06:16:39 +0000`.
                let date = httpdate::fmt_http_date(SystemTime::now());
                for (part, end) in date.split(' ').skip(1).zip(["/", "/", ":", " +0000"]) {
                    line.extend(part.bytes().chain(end.bytes()));
                }
            }
            Self::Pid => push_number(line, std::process::id().into()),
            Self::ClientIp => {
                let client = access.get(Field::Client);
                or_dash(line, &client[..client.iter().rposition(|&b| b == b':').unwrap_or(0)]);
            }
            Self::Request => paint(line, style, "1", |line| access.push_request(line)),
            Self::Target => access.push_target(line),
            Self::Status => {
                paint(line, style, status_colour, |line| push_number(line, access.status.into()));
            }
            Self::Reason => {
                let status = http::StatusCode::from_u16(access.status).ok();
                let reason = status.and_then(|status| status.canonical_reason()).unwrap_or("");
                paint(line, style, status_colour, |line| or_dash(line, reason.as_bytes()));
            }
            Self::DurationMs => access.push_milliseconds(line),
            Self::Length => match access.length {
                Some(length) => push_number(line, length),
                None => line.push(b'-'),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(format: Result<AccessFormat, String>) -> String {
        let mut access = Access { status: 404, duration_us: 12_045, ..Access::default() };
        access.set(Field::Client, b"::1:5000");
        access.set(Field::Method, b"GET");
        access.set(Field::Path, b"/a\"b");
        access.set(Field::Query, b"c=1");
        access.set(Field::HttpVersion, b"1.1");
        format.map_or_else(std::convert::identity, |format| {
            let mut line = Vec::new();
            format.render(&access, Style::Plain, &mut line);
            String::from_utf8(line).unwrap()
        })
    }

    #[test]
    fn formats() {
        insta::assert_snapshot!(check(Ok(AccessFormat::default())), @r#"INFO:     ::1:5000 - "GET /a%22b?c=1 HTTP/1.1" 404 Not Found 12.045ms"#);
        insta::assert_snapshot!(check(r#"{"ip":"{client_ip}","by":"{user_agent}"}"#.parse()), @r#"{"ip":"::1","by":"-"}"#);
        assert!(check("{stauts}".parse()).starts_with("`{stauts}` is not one of: client, "));
        assert!(check("%(h)s %(r)s".parse()).starts_with("expected common, combined, or text"));
    }
}
