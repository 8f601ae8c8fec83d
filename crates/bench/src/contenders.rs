//! The servers that race, and how each is asked for a feature.
//!
//! A command's words may hold `{python}`, `{app}`, `{port}` and `{spare_port}`. Commands run in the
//! folder of the apps, with the virtualenv first on `PATH`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::client::Protocol;
use crate::workloads::Workload;
use Feature::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    AccessLog,
    /// Asked of every server unless `AccessLog` is.
    NoAccessLog,
    Asyncio,
    Crowd,
    Http2,
    HugeBodies,
    LifespanOff,
    Metrics,
    Reload,
    Static,
    Supervised,
    Tls,
    TwoWorkers,
}

/// The flags that turn a feature on, or `None` if the server lacks it.
type Flags = fn(Feature) -> Option<&'static str>;

pub struct Peer {
    pub name: &'static str,
    pub packages: &'static [&'static str],
    command: &'static str,
    flags: Flags,
}

pub const SERVERY: &str = "servery";
pub const FLOOR: &str = "floor";

pub const PEERS: [Peer; 6] = [
    Peer {
        name: "uvicorn",
        packages: &["uvicorn[standard]"],
        command: "uvicorn {app} --port {port} --loop uvloop --http httptools",
        flags: uvicorn_flags,
    },
    Peer {
        name: "uvicorn-zttp",
        packages: &["uvicorn[standard]", "zttp", "zuvloop"],
        command: "uvicorn {app} --port {port} --loop zuvloop --http zttp",
        flags: |feature| if feature == Http2 { Some("--http2") } else { uvicorn_flags(feature) },
    },
    Peer {
        name: "granian",
        packages: &["granian[reload]"],
        command: "granian {app} --port {port} --interface asgi --loop uvloop",
        flags: |feature| match feature {
            AccessLog => Some("--access-log"),
            Crowd => Some("--backpressure 16384"),
            Static => Some("--static-path-route /static --static-path-mount static"),
            Tls => Some("--ssl-certificate cert.pem --ssl-keyfile key.pem"),
            _ => common_flags(feature),
        },
    },
    Peer {
        name: "h2corn",
        packages: &["h2corn"],
        command: "h2corn {app} --port {port} --loop uvloop",
        flags: |feature| match feature {
            NoAccessLog => Some("--no-access-log"),
            Tls => Some("--certfile cert.pem --keyfile key.pem"),
            _ => common_flags(feature),
        },
    },
    Peer {
        name: "weft",
        packages: &["weft-server"],
        command: "weft {app} --port {port}",
        flags: |feature| if feature == Asyncio { None } else { weft_flags(feature) },
    },
    Peer {
        name: "peregrine",
        packages: &["peregrine-server"],
        command: "peregrine {app} --port {port} --python-path .",
        flags: |feature| if feature == Asyncio { Some("--no-uvloop") } else { weft_flags(feature) },
    },
];

fn common_flags(feature: Feature) -> Option<&'static str> {
    match feature {
        // A server with no static files of its own leaves them to the app's `StaticFiles`.
        AccessLog | NoAccessLog | Crowd | Http2 | HugeBodies | Static => Some(""),
        Asyncio => Some("--loop asyncio"),
        Reload => Some("--reload"),
        TwoWorkers => Some("--workers 2"),
        LifespanOff | Metrics | Supervised | Tls => None,
    }
}

fn uvicorn_flags(feature: Feature) -> Option<&'static str> {
    match feature {
        NoAccessLog => Some("--no-access-log"),
        Http2 => None,
        Tls => Some("--ssl-certfile cert.pem --ssl-keyfile key.pem"),
        _ => common_flags(feature),
    }
}

fn weft_flags(feature: Feature) -> Option<&'static str> {
    match feature {
        AccessLog => Some("--access-log"),
        Crowd => Some("--max-connections 16384"),
        HugeBodies => Some("--max-body 200000000"),
        Static => Some("--static-dir /static=static"),
        Tls => Some("--tls-cert cert.pem --tls-key key.pem"),
        _ => common_flags(feature),
    }
}

fn servery_flags(feature: Feature) -> Option<&'static str> {
    match feature {
        Http2 => Some(""),
        LifespanOff => Some("--lifespan off"),
        Metrics => Some("--admin {spare_port}"),
        Static => Some("--static /static=static"),
        Supervised => Some("--workers 1"),
        _ => uvicorn_flags(feature),
    }
}

#[derive(Clone)]
pub struct Contender {
    pub name: String,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Asgi { command: String, flags: Flags, python_path: Option<PathBuf> },
    Floor,
    NotInstalled(String),
}

/// All that decides how a server runs: equal launches can share a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub words: Vec<String>,
    pub python_path: Option<PathBuf>,
}

/// A side's name, and its launch or the reason that it has none.
pub type Entrant = (String, Result<Launch, String>);

impl Contender {
    /// servery from a folder that holds its Python package and a built extension.
    pub fn servery(name: &str, stage: &Path) -> Self {
        let command = "{python} -P -m servery {app} --port {port}".into();
        let kind = Kind::Asgi { command, flags: servery_flags, python_path: Some(stage.into()) };
        Self { name: name.into(), kind }
    }

    pub fn peer(peer: &Peer, installed: Result<()>) -> Self {
        let kind = match installed {
            Ok(()) => {
                Kind::Asgi { command: peer.command.into(), flags: peer.flags, python_path: None }
            }
            Err(error) => {
                eprintln!("warning: {error:#}");
                Kind::NotInstalled(error.to_string())
            }
        };
        Self { name: peer.name.into(), kind }
    }

    pub fn floor() -> Self {
        Self { name: FLOOR.into(), kind: Kind::Floor }
    }

    /// Any other server, from `NAME=COMMAND`. It runs the rows that need no flag.
    pub fn guest(text: &str) -> Result<Self> {
        let example = "as in 'hypercorn=hypercorn {app} --bind 127.0.0.1:{port}'";
        let (name, command) =
            text.split_once('=').context(format!("give NAME=COMMAND, {example}"))?;
        ensure!(command.contains("{port}"), "the command needs a {{port}}, {example}");
        ensure!(shlex::split(command).is_some(), "the command has an unclosed quote");
        ensure!(
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c)),
            "a name has letters, digits, spaces, '-', '_' and '.' only"
        );
        let flags: Flags = |feature| common_flags(feature).filter(|flags| flags.is_empty());
        let kind = Kind::Asgi { command: command.into(), flags, python_path: None };
        Ok(Self { name: name.into(), kind })
    }

    pub fn entrant(&self, workload: &Workload) -> Entrant {
        (self.name.clone(), self.launch(workload, &[]))
    }

    /// The error says why this server cannot run the workload.
    pub fn launch(&self, workload: &Workload, extra: &[Feature]) -> Result<Launch, String> {
        let mut features = [workload.needs, extra].concat();
        match &self.kind {
            Kind::NotInstalled(reason) => Err(reason.clone()),
            Kind::Floor => {
                let canned = workload.measure.is_load() && workload.protocol == Protocol::Http1;
                if !canned || features.iter().any(|need| *need != Crowd) {
                    return Err(UNSUPPORTED.into());
                }
                let words =
                    ["{self}", "bench", "floor", workload.name, "{port}"].map(String::from).into();
                Ok(Launch { words, python_path: None })
            }
            Kind::Asgi { command, flags, python_path } => {
                if !features.contains(&AccessLog) {
                    features.push(NoAccessLog);
                }
                let flags: Option<Vec<_>> = features.into_iter().map(flags).collect();
                let line = format!("{command} {}", flags.ok_or(UNSUPPORTED)?.join(" "));
                let line = line.replace("{app}", &format!("{}:app", workload.app));
                let words = shlex::split(&line).expect("quotes are checked when a command is made");
                Ok(Launch { words, python_path: python_path.clone() })
            }
        }
    }
}

pub const UNSUPPORTED: &str = "not supported";

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::named;

    fn line(contender: &Contender, workload: &str) -> Result<String, String> {
        contender.launch(&named(workload).unwrap(), &[]).map(|launch| launch.words.join(" "))
    }

    #[test]
    fn the_access_log_is_off_unless_the_row_asks_for_it() {
        let servery = Contender::servery(SERVERY, Path::new("stage"));
        assert!(line(&servery, "hello").unwrap().ends_with("--no-access-log"));
        assert!(line(&servery, "access-log").unwrap().ends_with("hello:app --port {port}"));
    }

    #[test]
    fn a_guest_runs_only_the_rows_that_need_no_flag() {
        let guest = Contender::guest("mine=serve '{app}' --bind=:{port}").unwrap();
        assert_eq!(line(&guest, "echo").unwrap(), "serve plain:app --bind=:{port}");
        assert_eq!(line(&guest, "tls"), Err(UNSUPPORTED.into()));
    }

    #[test]
    fn a_malformed_guest_is_refused() {
        for text in ["serve {port}", "a=serve", "a=serve '{port}", "<a>=serve {port}"] {
            assert!(Contender::guest(text).is_err(), "{text}");
        }
    }
}
