//! What `ServeDir` may see of the file system: no dotfiles, and nothing outside one folder.
//!
//! Files are read on the serving thread, as nginx reads them. From the page cache that takes a few
//! microseconds, far less than the four trips to a thread pool that `tokio::fs` would make.

use std::fs::{self, Metadata};
use std::future::{Ready, ready};
use std::io::{self, ErrorKind, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};
use tower_http::services::fs::{self as served, Backend, File};

/// From the epoch to the year 10000.
const HTTP_DATES: Duration = Duration::from_secs(253_402_300_800);

#[derive(Clone, Debug)]
pub struct Folder {
    root: Arc<Path>,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }

    /// The metadata of what a URL path names, if it needs no decoding.
    pub fn look_up(&self, path: &str) -> Option<Metadata> {
        let name = path.strip_prefix('/').filter(|name| !name.contains('%'))?;
        self.walk(Path::new(name)).filter(|_| !name.ends_with('/'))
    }

    /// The metadata of a file or folder that may be served. Anything else is not found.
    fn inspect(&self, path: &Path) -> io::Result<Metadata> {
        // Opening a named pipe or a device could block for ever.
        let servable = |found: &Metadata| found.is_file() || found.is_dir();
        let name = path.strip_prefix(&self.root).ok();
        name.and_then(|name| self.walk(name)).filter(servable).ok_or(ErrorKind::NotFound.into())
    }

    fn walk(&self, path: &Path) -> Option<Metadata> {
        let mut current = self.root.to_path_buf();
        let mut last = None;
        for name in path {
            if matches!(name.as_encoded_bytes(), [b'.' | b'/', ..]) {
                return None;
            }
            current.push(name);
            let found = current.symlink_metadata().ok()?;
            if found.is_symlink()
                && !current.canonicalize().ok()?.starts_with(self.root.canonicalize().ok()?)
            {
                return None;
            }
            last = Some(found).filter(|found| !found.is_symlink());
        }
        last.or_else(|| current.metadata().ok())
    }

    fn open_file(&self, path: &Path) -> io::Result<OpenFile> {
        if self.inspect(path)?.is_dir() {
            return Err(ErrorKind::NotFound.into());
        }
        let file = fs::File::open(path)?;
        Ok(OpenFile { metadata: file.metadata()?, file, position: 0 })
    }
}

impl Backend for Folder {
    type File = OpenFile;
    type Metadata = Facts;
    type OpenFuture = Ready<io::Result<OpenFile>>;
    type MetadataFuture = Ready<io::Result<Facts>>;

    fn open(&self, path: PathBuf) -> Self::OpenFuture {
        ready(self.open_file(&path))
    }

    fn metadata(&self, path: PathBuf) -> Self::MetadataFuture {
        ready(self.inspect(&path).map(Facts))
    }
}

/// Metadata without a time that an HTTP date cannot express, on which tower-http panics.
pub struct Facts(Metadata);

impl served::Metadata for Facts {
    fn is_dir(&self) -> bool {
        self.0.is_dir()
    }

    fn modified(&self) -> io::Result<SystemTime> {
        let time = self.0.modified()?;
        let fits = time.duration_since(UNIX_EPOCH).is_ok_and(|age| age < HTTP_DATES);
        fits.then_some(time).ok_or(ErrorKind::InvalidData.into())
    }

    fn len(&self) -> u64 {
        self.0.len()
    }
}

/// A file that ends where it ended when it was opened, as its `content-length` says.
pub struct OpenFile {
    file: fs::File,
    metadata: Metadata,
    position: u64,
}

impl File for OpenFile {
    type Metadata = Facts;
    type MetadataFuture<'a> = Ready<io::Result<Facts>>;

    fn metadata(&self) -> Self::MetadataFuture<'_> {
        ready(Ok(Facts(self.metadata.clone())))
    }
}

impl AsyncRead for OpenFile {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let left = self.metadata.len().saturating_sub(self.position);
        let wanted = left.min(buffer.remaining() as u64) as usize;
        if wanted > 0 {
            let read = self.file.read_at(buffer.initialize_unfilled_to(wanted), self.position)?;
            if read == 0 {
                // The file has shrunk. An error keeps the response from looking complete.
                return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
            }
            buffer.advance(read);
            self.position += read as u64;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for OpenFile {
    fn start_seek(mut self: Pin<&mut Self>, target: SeekFrom) -> io::Result<()> {
        let SeekFrom::Start(position) = target else { return Err(ErrorKind::Unsupported.into()) };
        self.position = position;
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
