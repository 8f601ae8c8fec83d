//! The one sink for every message and access line.
//!
//! Logging never blocks: lines wait in bounded buffers for writer threads, or in the [`relay`]
//! for another logging system. Log with plain `tracing` macros, with a traceback or another long
//! text in the field `detail` and a remedy in `help`.

mod access;
mod batch;
mod escape;
mod message;
pub mod relay;
mod stream;
mod subscriber;

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Mutex, RwLock};
use servery_server::access_log::Entry;

pub use self::access::{Access, AccessFormat, Field};
pub use self::batch::Batch;
pub use self::message::{Level, Message};
use self::stream::Stream;
use crate::settings::{LogFormat, Settings};

/// How long [`finish`] waits for a reader that keeps taking lines, and a flush for one that takes none.
const LONGEST_FINISH: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(1);

static SINK: RwLock<Option<Arc<Sink>>> = RwLock::new(None);
static DIVERSION: RwLock<Option<Diversion>> = RwLock::new(None);

struct Sink {
    level: Level,
    messages: Output,
    access: Output,
    format: AccessFormat,
}

struct Output {
    stream: Arc<Stream>,
    style: Style,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Plain,
    Coloured,
    Json { pid: u32 },
}

/// Sends this process's `tracing` events to the sink. A later call replaces the settings.
pub fn init(settings: &Settings) {
    let style = |terminal: bool| {
        let forbidden = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        if settings.log_format == LogFormat::Json {
            Style::Json { pid: std::process::id() }
        } else if settings.use_colors.unwrap_or(terminal && !forbidden) {
            Style::Coloured
        } else {
            Style::Plain
        }
    };
    {
        let mut sink = SINK.write();
        let (stdout, stderr) = match sink.take() {
            Some(old) if !old.messages.stream.is_inherited() => {
                (old.access.stream.clone(), old.messages.stream.clone())
            }
            _ => Stream::standard(),
        };
        *sink = Some(Arc::new(Sink {
            level: settings.log_level.into(),
            messages: Output { stream: stderr, style: style(std::io::stderr().is_terminal()) },
            access: Output { stream: stdout, style: style(std::io::stdout().is_terminal()) },
            format: settings.access_format(),
        }));
    }
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        extern "C" fn flush_at_exit() {
            finish();
        }
        // A program that embeds us and has its own subscriber keeps it.
        _ = tracing::subscriber::set_global_default(subscriber::Subscriber);
        // SAFETY: the callback is a plain function, and neither binary is ever unloaded.
        unsafe { libc::atexit(flush_at_exit) };
    });
    tracing::callsite::rebuild_interest_cache();
    static NOTICED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    for notice in settings.notices.iter().filter(|&notice| NOTICED.lock().insert(notice.clone())) {
        tracing::warn!("{notice}");
    }
}

/// Takes an error's text, detail and help.
pub type Diversion = Box<dyn Fn(&str, Option<&str>, Option<&str>) + Send + Sync>;

/// While one is set, error events go to it and nowhere else. A worker that is starting hands its
/// errors to the supervisor, which shows those of several workers once.
pub fn divert(diversion: Option<Diversion>) {
    *DIVERSION.write() = diversion;
}

/// The flush of an orderly exit, which also runs by itself when the process ends.
pub fn finish() {
    flush(LONGEST_FINISH);
}

/// Waits until everything logged so far is written, for at most `timeout`.
pub fn flush(timeout: Duration) {
    let deadline = Instant::now() + timeout;
    let streams = with_sink(|sink| [sink.access.stream.clone(), sink.messages.stream.clone()]);
    let Some([stdout, stderr]) = streams else { return };
    if stderr.is_inherited() {
        return;
    }
    // Each stage leaves time for the next, since the last one reports what the others lost.
    relay::flush(deadline - timeout / 2);
    stdout.flush(deadline - timeout / 8);
    stderr.flush(deadline);
}

/// The lines that this process has had to drop.
pub fn dropped() -> u64 {
    stream::dropped()
}

/// Writes a message in the sink's format, whatever its level and wherever events are routed.
pub fn write_message(message: &Message) {
    with_sink(|Sink { messages: Output { stream, style }, .. }| {
        stream.write_soon(|line| message.render(*style, line));
    });
}

/// The server's access log. Passing its fields through `tracing` would cost more than writing them.
pub fn log_entry(entry: &Entry) {
    Access::with(entry, |access| match relay::level(true) {
        None => batch::write(access),
        Some(least) if least <= Level::INFO => {
            relay::push(relay::Event::Access(access.to_static().into(), entry.context.clone()));
        }
        Some(_) => {}
    });
}

/// Writes an access line in the sink's format, whatever its level and wherever events are routed.
pub fn write_access(access: &Access<'_>) {
    with_sink(|Sink { access: Output { stream, style }, format, .. }| {
        let mut line = Vec::new();
        format.render(access, *style, &mut line);
        stream.write_later(&line);
    });
}

/// Writes text that a user's own formatter has laid out, among the access lines or the messages.
pub fn write_formatted(text: &str, is_access: bool) {
    with_sink(|sink| {
        let output = if is_access { &sink.access } else { &sink.messages };
        output.stream.write_soon(|line| {
            line.extend_from_slice(text.as_bytes());
            line.push(b'\n');
        });
    });
}

fn with_sink<T>(action: impl FnOnce(&Sink) -> T) -> Option<T> {
    SINK.read().as_deref().map(action)
}

fn push_timestamp(line: &mut Vec<u8>, time: SystemTime) {
    use std::io::Write;
    _ = write!(line, "{}", humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH)));
}

fn push_number(line: &mut Vec<u8>, number: u64) {
    line.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Opens a JSON line with the keys that every event has.
fn open_json(line: &mut Vec<u8>, time: SystemTime, level: Level, pid: u32) {
    line.extend_from_slice(b"{\"time\":\"");
    push_timestamp(line, time);
    line.extend_from_slice(b"\",\"level\":\"");
    line.extend_from_slice(level.name().as_bytes());
    line.extend_from_slice(b"\",\"pid\":");
    push_number(line, pid.into());
}

/// Wraps what `text` writes in an ANSI colour, if the style has colours.
fn paint(line: &mut Vec<u8>, style: Style, colour: &str, text: impl FnOnce(&mut Vec<u8>)) {
    if style != Style::Coloured {
        return text(line);
    }
    line.extend_from_slice(b"\x1b[");
    line.extend_from_slice(colour.as_bytes());
    line.push(b'm');
    text(line);
    line.extend_from_slice(b"\x1b[0m");
}
