//! The file of a Unix socket: replacing a stale one, its mode, and its removal.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use socket2::{Domain, SockAddr, Socket, Type};

use super::error::Cause;
use super::{Bound, start_listening};

/// As open as a loopback port, so that a proxy running as another user can connect.
const DEFAULT_MODE: u32 = 0o666;

/// Removes the socket's file when dropped, unless another server has replaced it since.
#[derive(Debug, Default)]
pub struct Cleanup(Option<(PathBuf, Identity)>);

/// Includes the time, because a replacement often gets the same inode number.
type Identity = (u64, u64, i64, i64);

fn identity(file: &Metadata) -> Identity {
    (file.dev(), file.ino(), file.mtime(), file.mtime_nsec())
}

impl Drop for Cleanup {
    fn drop(&mut self) {
        if let Some((path, ours)) = &self.0
            && fs::symlink_metadata(path).is_ok_and(|file| identity(&file) == *ours)
        {
            // If this fails, the next start replaces the stale file.
            let _ = fs::remove_file(path);
        }
    }
}

pub(super) fn bind(path: &Path, mode: Option<u32>, backlog: u32) -> Result<Bound, Cause> {
    let address = SockAddr::unix(path).map_err(|_| Cause::PathTooLong)?;
    let old_mode = remove_stale(path, &address)?;
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&address)?;
    // Absolute, because the app may change directory.
    let cleanup = Cleanup(Some((std::path::absolute(path)?, identity(&fs::metadata(path)?))));
    // Nobody can connect before `listen`, so the mode holds from the first connection.
    fs::set_permissions(path, Permissions::from_mode(mode.or(old_mode).unwrap_or(DEFAULT_MODE)))?;
    start_listening(&socket, backlog)?;
    Ok(Bound { sockets: vec![socket.into()], cleanup })
}

/// Removes a socket that nobody listens on, and returns the mode it had.
fn remove_stale(path: &Path, address: &SockAddr) -> Result<Option<u32>, Cause> {
    let file = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        result => result?,
    };
    if !file.file_type().is_socket() {
        return Err(Cause::NotASocketFile);
    }
    if is_live(address)? {
        return Err(Cause::LiveSocket);
    }
    fs::remove_file(path)?;
    Ok(Some(file.mode() & 0o7777))
}

fn is_live(address: &SockAddr) -> io::Result<bool> {
    let probe = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    // A blocking connect would wait for as long as the other server's backlog is full.
    probe.set_nonblocking(true)?;
    match probe.connect(address) {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(false),
        Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
        _ => Ok(true),
    }
}
