//! The directory of a user's named servers.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::str::FromStr;
use std::{env, fmt};

use rustix::process::geteuid;

use crate::Problem;

const LONGEST_NAME: usize = 48;
const LONGEST_SOCKET_PATH: usize = 100;
const SUFFIX: &str = ".sock";

/// A server's name, which is safe as a file name and in a log.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

impl FromStr for Name {
    type Err = Problem;

    fn from_str(name: &str) -> Result<Self, Problem> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if plain && (1..=LONGEST_NAME).contains(&name.len()) && !name.starts_with(['.', '-']) {
            return Ok(Self(name.into()));
        }
        Err(Problem::new(format!("{name:?} cannot be a server's name")).help(format!(
            "use up to {LONGEST_NAME} letters, digits, `_`, `-` and `.`, not starting with `-` or `.`"
        )))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A directory of control sockets, known to be this user's alone.
#[derive(Debug)]
pub struct Registry {
    path: PathBuf,
    directory: File,
}

impl Registry {
    /// `$SERVERY_RUNTIME_DIR`, else `$XDG_RUNTIME_DIR/servery`, else `/tmp/servery-UID`.
    pub fn of_user() -> Result<Self, Problem> {
        let variable = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let user = geteuid().as_raw();
        // `su` keeps the variable of the user who ran it.
        let ours = |path: &PathBuf| fs::metadata(path).is_ok_and(|found| found.uid() == user);
        let session = || variable("XDG_RUNTIME_DIR").filter(ours).map(|path| path.join("servery"));
        let path = variable("SERVERY_RUNTIME_DIR").or_else(session);
        Self::open(path.unwrap_or_else(|| format!("/tmp/servery-{user}").into()))
    }

    /// Makes the directory if it is missing, and refuses one that another user could reach.
    pub fn open(path: PathBuf) -> Result<Self, Problem> {
        let open = || {
            // The app may change the working directory.
            let path = std::path::absolute(&path)?;
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let found = fs::symlink_metadata(&path)?;
            if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
                return Err(io::Error::other("it must be a directory of yours, with mode 0700"));
            }
            Ok(Self { directory: File::open(&path)?, path })
        };
        open().map_err(|error: io::Error| {
            Problem::new(format!("cannot keep server names in {}: {error}", path.display()))
                .help("correct that, or set SERVERY_RUNTIME_DIR to another directory")
        })
    }

    /// The servers that are running, in order.
    pub fn names(&self) -> Vec<Name> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut names: Vec<Name> = entries
            .filter_map(|entry| entry.file_name().to_str()?.strip_suffix(SUFFIX)?.parse().ok())
            .filter(|name| self.connect(name).is_some())
            .collect();
        names.sort();
        names
    }

    /// Where the records are.
    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    pub(super) fn connect(&self, name: &Name) -> Option<UnixStream> {
        let stream = UnixStream::connect(self.socket(name)).ok()?;
        // A process that a dead server had forked may keep its socket open.
        #[cfg(target_os = "linux")]
        if let Ok(owner) = rustix::net::sockopt::socket_peercred(&stream)
            && rustix::process::test_kill_process(owner.pid) == Err(rustix::io::Errno::SRCH)
        {
            return None;
        }
        Some(stream)
    }

    /// Takes the name, over a stale record if there is one.
    pub(super) fn claim(&self, name: &Name) -> Result<UnixListener, Problem> {
        let claim = || {
            // Two servers that start together must not both find the name free.
            self.directory.lock()?;
            if self.connect(name).is_some() {
                return Err(ErrorKind::AddrInUse.into());
            }
            self.release(name);
            UnixListener::bind(self.socket(name))
        };
        let claimed = claim();
        _ = self.directory.unlock();
        claimed.map_err(|error: io::Error| match error.kind() {
            ErrorKind::AddrInUse => {
                Problem::new(format!("a server named {name} is already running"))
                    .help(format!("choose another name, or run `servery stop {name}`"))
            }
            _ => {
                Problem::new(format!("cannot register {name} in {}: {error}", self.path.display()))
            }
        })
    }

    pub(super) fn release(&self, name: &Name) {
        _ = fs::remove_file(self.socket(name));
    }

    fn socket(&self, name: &Name) -> PathBuf {
        let path = self.path.join(format!("{name}{SUFFIX}"));
        if cfg!(target_os = "linux") && path.as_os_str().len() > LONGEST_SOCKET_PATH {
            return format!("/proc/self/fd/{}/{name}{SUFFIX}", self.directory.as_raw_fd()).into();
        }
        path
    }
}
