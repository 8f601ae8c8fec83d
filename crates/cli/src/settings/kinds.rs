//! The kinds of value: how each is read from text, bounded, and written back.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use http::{HeaderName, HeaderValue};
use ipnet::IpNet;

pub(super) struct Kind<T> {
    pub form: Form,
    pub parse: fn(&str) -> Result<T, String>,
    pub show: fn(&T) -> String,
}

/// What flags and variables need to know of a kind.
#[derive(Clone, Copy)]
pub(crate) struct Form {
    pub placeholder: &'static str,
    /// The words to choose from, if there are only a few.
    pub words: &'static [&'static str],
    /// Whether the flag takes no value and has a `--no-` twin.
    pub switch: bool,
    /// Whether the flag may be repeated.
    pub list: bool,
    /// What parts the items of a list, in any source.
    pub separators: &'static [char],
    /// What also parts them in a variable, which cannot be repeated.
    pub variable_separators: &'static [char],
}

impl Form {
    pub const fn one(placeholder: &'static str) -> Self {
        Self {
            placeholder,
            words: &[],
            switch: false,
            list: false,
            separators: &[],
            variable_separators: &[],
        }
    }

    const fn list(placeholder: &'static str, variable_separators: &'static [char]) -> Self {
        Self { list: true, variable_separators, ..Self::one(placeholder) }
    }
}

impl<T> Kind<T> {
    pub fn show_all(&self, items: &[T]) -> Vec<String> {
        items.iter().map(self.show).collect()
    }
}

const fn plain<T: ToString>(form: Form, parse: fn(&str) -> Result<T, String>) -> Kind<T> {
    Kind { form, parse, show: T::to_string }
}

fn require<T>(holds: bool, value: T, expected: &str) -> Result<T, String> {
    if holds { Ok(value) } else { Err(format!("expected {expected}")) }
}

pub(super) const BOOLEAN: Kind<bool> =
    plain(Form::one("BOOL"), |text| match text.trim().to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    });
pub(super) const SWITCH: Kind<bool> =
    Kind { form: Form { switch: true, ..BOOLEAN.form }, ..BOOLEAN };

// Numbers

pub(super) const fn whole<T, const LEAST: u64, const MOST: u64>(
    placeholder: &'static str,
) -> Kind<T>
where
    T: TryFrom<u64> + ToString,
{
    plain(Form::one(placeholder), |text| {
        (text.trim().replace('_', "").parse().ok())
            .filter(|number| (LEAST..=MOST).contains(number))
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| format!("expected a whole number from {LEAST} to {MOST}"))
    })
}

pub(super) const WORKERS: Kind<usize> = plain(Form::one("N"), |text| {
    if text.trim().eq_ignore_ascii_case("auto") {
        // This respects CPU affinity and cgroup quotas.
        return Ok(std::thread::available_parallelism().map_or(1, usize::from));
    }
    (whole::<usize, 1, 1024>("N").parse)(text).map_err(|reason| format!("{reason}, or auto"))
});

pub(super) const FILE_MODE: Kind<u32> = Kind {
    form: Form::one("OCTAL"),
    parse: |text| {
        let mode = u32::from_str_radix(text.trim().trim_start_matches("0o"), 8).unwrap_or(u32::MAX);
        require(mode <= 0o777, mode, "permissions in octal, such as 660")
    },
    show: |mode| format!("{mode:03o}"),
};

pub(super) const fn size<T, const LEAST: u64, const MOST: u64>() -> Kind<T>
where
    T: TryFrom<u64> + TryInto<u64> + Copy,
{
    Kind {
        form: Form::one("SIZE"),
        parse: |text| {
            let ByteSize(bytes) = (text.trim().replace('_', "").parse())
                .map_err(|_| "expected a size such as 4096, 64KiB or 16MiB")?;
            (T::try_from(bytes).ok().filter(|_| (LEAST..=MOST).contains(&bytes))).ok_or_else(|| {
                format!("expected a size from {} to {}", show_size(LEAST), show_size(MOST))
            })
        },
        show: |bytes| show_size((*bytes).try_into().unwrap_or(u64::MAX)),
    }
}

/// Exact, where `ByteSize` would round.
fn show_size(bytes: u64) -> String {
    let units = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| bytes > 0 && bytes.trailing_zeros() >= *shift) {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

// Times

/// Longer times are mistakes, and adding them to a clock could overflow.
const LONGEST: Duration = Duration::from_secs(366 * 24 * 60 * 60);

pub(super) const TIME_OR_ZERO: Kind<Duration> = Kind {
    form: Form::one("TIME"),
    parse: |text| {
        let time = match text.trim().replace('_', "").parse::<f64>() {
            Ok(seconds) if seconds < 0.0 => return Err("a time cannot be negative".into()),
            Ok(seconds) if seconds.is_nan() => None,
            Ok(seconds) => Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
            // In lower case, `2M` is minutes and not months.
            Err(_) => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
        };
        let time = time.ok_or("expected a time such as 5, 0.5, 500ms or 2m")?;
        require(time <= LONGEST, time, "a time of at most a year")
    },
    show: |time| match time.as_secs() {
        ..120 => format!("{}s", time.as_secs_f64()),
        _ => humantime::format_duration(*time).to_string(),
    },
};

pub(super) const TIME: Kind<Duration> = Kind {
    parse: |text| {
        let time = (TIME_OR_ZERO.parse)(text)?;
        require(time >= Duration::from_millis(1), time, "a positive time, of 1ms or more")
    },
    ..TIME_OR_ZERO
};

/// As in uvicorn, zero or less turns the thing off.
pub(super) const TIME_OR_OFF: Kind<Option<Duration>> = Kind {
    form: TIME.form,
    parse: |text| {
        let off = ["off", "none", "0s"].contains(&text.trim().to_lowercase().as_str())
            || text.trim().parse().is_ok_and(|seconds: f64| seconds <= 0.0);
        if off { Ok(None) } else { (TIME.parse)(text).map(Some) }
    },
    show: |time| time.as_ref().map_or("off".into(), TIME.show),
};

// Text and paths

pub(super) const fn text(placeholder: &'static str) -> Kind<String> {
    plain(Form::one(placeholder), |text| Ok(text.to_owned()))
}

pub(super) const ACCESS_FORMAT: Kind<String> = plain(Form::one("FORMAT"), |text| {
    text.parse::<crate::logs::AccessFormat>().map(|_| text.into())
});

const SPACES: &[char] = &[' ', '\t', '\n'];

pub(super) const GLOBS: Kind<String> = Kind { form: Form::list("GLOB", SPACES), ..text("") };

pub(super) const NAME: Kind<String> = plain(Form::one("NAME"), |text| {
    let fit = text.parse::<servery_supervisor::control::Name>().is_ok();
    require(fit, text.into(), "up to 48 letters, digits, '.', '_' or '-', not led by '.' or '-'")
});

pub(super) const LOOP: Kind<String> = plain(Form::one("LOOP"), |text| match text.trim() {
    factory if factory.contains(':') => Ok(factory.into()),
    word => {
        let word = word.to_lowercase();
        let known = ["auto", "asyncio", "uvloop", "zuvloop", "none"].contains(&&*word);
        require(known, word, "auto, asyncio, uvloop, zuvloop, none or module:function")
    }
});

pub(super) const URL_PATH: Kind<String> = plain(Form::one("PATH"), |text| {
    let fit = text.starts_with('/')
        && !text.contains(|c: char| c.is_whitespace() || c.is_control() || "?#".contains(c));
    require(fit, text.into(), "a URL path that starts with '/', without spaces, '?' or '#'")
});
pub(super) const URL_PATHS: Kind<String> = Kind { form: Form::list("PATH", SPACES), ..URL_PATH };

pub(super) const fn path(placeholder: &'static str) -> Kind<PathBuf> {
    Kind {
        form: Form::one(placeholder),
        parse: |text| Ok(text.into()),
        show: |path| path.display().to_string(),
    }
}

fn existing(text: &str, directory: bool) -> Result<PathBuf, String> {
    let found = std::fs::metadata(text).map_err(|error| error.to_string())?;
    let expected = if directory { "a directory" } else { "a file, not a directory" };
    require(found.is_dir() == directory, text.into(), expected)
}

fn anchored(path: PathBuf) -> Result<PathBuf, String> {
    std::path::absolute(path).map_err(|error| error.to_string())
}

pub(super) const FILE: Kind<PathBuf> = Kind { parse: |text| existing(text, false), ..path("FILE") };
/// A file that is read after the app's import, which may change the working directory.
pub(super) const LATE_FILE: Kind<PathBuf> =
    Kind { parse: |text| existing(text, false).and_then(anchored), ..FILE };
pub(super) const DIRECTORIES: Kind<PathBuf> =
    Kind { form: Form::list("DIR", &[':']), parse: |text| existing(text, true), ..FILE };

pub(super) const MOUNTS: Kind<(String, PathBuf)> = Kind {
    form: Form::list("/PREFIX=DIR", &[':']),
    parse: |text| {
        let (prefix, directory) = text.split_once('=').ok_or("expected /PREFIX=DIRECTORY")?;
        Ok(((URL_PATH.parse)(prefix.trim())?, anchored(existing(directory.trim(), true)?)?))
    },
    show: |(prefix, directory)| format!("{prefix}={}", directory.display()),
};

// The network

pub(super) const HOST: Kind<String> = plain(Form::one("HOST"), |text| {
    let host = text.trim().trim_start_matches('[').trim_end_matches(']');
    let fit = host.matches(':').count() != 1 && !host.contains(['/', ' ']);
    require(fit, host.into(), "only a host name or address; the port goes in --port")
});

pub(super) const ADDRESS: Kind<SocketAddr> = plain(Form::one("[HOST:]PORT"), |text| {
    if let Ok(port) = text.trim().trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.trim().to_socket_addrs();
    let addresses = found.map_err(|error| format!("expected PORT or HOST:PORT ({error})"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
});

pub(super) const HEADERS: Kind<(String, String)> = Kind {
    form: Form::list("NAME:VALUE", &['\n']),
    parse: |text| {
        let (name, value) = text.split_once(':').ok_or("expected NAME:VALUE")?;
        let (name, value) = header(name.trim(), value.trim()).map(|(name, _)| (name, value))?;
        let framing = ["content-length", "transfer-encoding"].contains(&name.as_str());
        let pair = (name.to_string(), value.trim().into());
        require(!framing, pair, "a header that does not frame the body")
    },
    show: |(name, value)| format!("{name}: {value}"),
};

pub(super) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    Ok((
        name.parse().map_err(|_| format!("{name:?} cannot be a header's name"))?,
        value.parse().map_err(|_| "a header's value cannot hold control characters")?,
    ))
}

pub(super) const PROXIES: Kind<String> =
    plain(Form { separators: &[','], ..Form::list("IPS", &[]) }, |text| match text {
        "*" => Ok(text.into()),
        _ => network(text).map(|_| text.into()),
    });

pub(super) fn network(text: &str) -> Result<IpNet, String> {
    let network = (text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse::<IpNet>()))
        .map_err(|_| "expected an IP address, a network such as 10.0.0.0/8, or *")?;
    // uvicorn trusts nobody for `10.0.0.1/8`, so trusting the whole network would be a surprise.
    let expected = format!("the address {} or the network {}", network.addr(), network.trunc());
    require(network == network.trunc(), network, &expected)
}

pub(super) const TLS_VERSION: Kind<String> = plain(Form::one("N"), |text| {
    let expected = "17 (ssl.PROTOCOL_TLS_SERVER): servery always offers TLS 1.2 and 1.3, only";
    require(["17", "2"].contains(&text.trim()), text.trim().into(), expected)
});
