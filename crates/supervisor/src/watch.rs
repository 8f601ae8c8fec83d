//! Watches source files.
//!
//! Each directory is watched by itself. A recursive watch would enter every virtualenv and
//! `node_modules`, which is slow and uses up the kernel's allowance of watches. Watching
//! directories, not files, is what copes with editors that save by renaming.

mod filter;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use notify::event::{MetadataKind, ModifyKind};
use notify::{EventKind, EventKindMask, PollWatcher, RecommendedWatcher, RecursiveMode, Watcher};
use walkdir::WalkDir;

use self::filter::Filter;

/// The events of one save (truncate, write, rename) come within this of each other.
const ONE_SAVE: Duration = Duration::from_millis(15);
const POLL_EVERY: Duration = Duration::from_millis(300);

/// What to watch.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    /// Watched with all that is below them, except hidden directories, environments and caches.
    pub directories: Vec<PathBuf>,
    /// Patterns of the files that matter.
    pub includes: Vec<String>,
    /// Patterns of files and directories that do not, and paths of such.
    pub excludes: Vec<String>,
    /// Look at the files from time to time, for file systems that send no events.
    pub poll: bool,
}

/// Why files cannot be watched.
#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    /// An include or an exclude.
    #[error("`{0}` is not a valid pattern: {1}")]
    Pattern(String, globset::ErrorKind),
    /// One of the directories that were asked for.
    #[error("cannot watch {0}: {1}")]
    Directory(PathBuf, io::Error),
    /// The system refused, most often because its allowance of watches is used up.
    #[error("cannot watch files: {0}")]
    System(#[from] notify::Error),
}

/// Watches until it is dropped.
#[derive(Debug)]
pub struct Watching {
    events: mpsc::Sender<Option<notify::Result<notify::Event>>>,
    roots: Vec<PathBuf>,
}

impl Watching {
    /// The directories that were asked for, with links resolved.
    pub fn roots(&self) -> &[PathBuf] {
        &self.roots
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        _ = self.events.send(None);
    }
}

impl Watch {
    /// Calls `changed` from a thread of its own, with the files of each save.
    pub fn start(
        &self,
        changed: impl Fn(Vec<PathBuf>) + Send + 'static,
    ) -> Result<Watching, WatchError> {
        let (sender, events) = mpsc::channel();
        let mut watching = Watching { events: sender.clone(), roots: Vec::new() };
        let handler = move |event| _ = sender.send(Some(event));
        let config = notify::Config::default()
            .with_event_kinds(EventKindMask::CORE)
            .with_poll_interval(POLL_EVERY);
        let mut tree = Tree {
            watcher: match self.poll {
                true => Box::new(PollWatcher::new(handler, config)?),
                false => Box::new(RecommendedWatcher::new(handler, config)?),
            },
            filter: Filter::new(&self.includes, &self.excludes)?,
            roots: Vec::new(),
            directories: BTreeSet::new(),
            files: BTreeSet::new(),
        };
        for directory in &self.directories {
            let root = directory.canonicalize();
            let root = root.map_err(|error| WatchError::Directory(directory.clone(), error))?;
            if !tree.directories.contains(&root) {
                tree.add(&root)?;
                watching.roots.push(root.clone());
            }
            tree.roots.push(root);
        }
        let thread = std::thread::Builder::new().name("servery-watch".into());
        thread.spawn(move || tree.follow(&events, changed)).map_err(notify::Error::io)?;
        Ok(watching)
    }
}

struct Tree {
    watcher: Box<dyn Watcher + Send>,
    filter: Filter,
    roots: Vec<PathBuf>,
    directories: BTreeSet<PathBuf>,
    /// Known so that a directory that is moved away can be told from one that held nothing.
    files: BTreeSet<PathBuf>,
}

impl Tree {
    /// Watches a directory and what is below it, and returns the files there that matter.
    fn add(&mut self, top: &Path) -> notify::Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        let walk = WalkDir::new(top).follow_links(true).into_iter().filter_entry(|entry| {
            let directory = entry.file_type().is_dir();
            entry.depth() == 0 || !directory || self.filter.wants_directory(entry.path())
        });
        // What cannot be read, or has gone again, holds no code that could be imported.
        for entry in walk.flatten() {
            if entry.file_type().is_dir() {
                match self.watcher.watch(entry.path(), RecursiveMode::NonRecursive) {
                    Err(error) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) => {
                        return Err(error);
                    }
                    _ => self.directories.insert(entry.into_path()),
                };
            } else if self.filter.wants_file(entry.path()) {
                found.push(entry.into_path());
            }
        }
        self.files.extend(found.iter().cloned());
        Ok(found)
    }

    /// Stops watching a directory, and returns the files that were below it.
    fn forget(&mut self, top: &Path) -> Vec<PathBuf> {
        for directory in self.directories.extract_if(.., |path| path.starts_with(top)) {
            _ = self.watcher.unwatch(&directory);
        }
        self.files.extract_if(.., |path| path.starts_with(top)).collect()
    }

    fn follow(
        mut self,
        events: &mpsc::Receiver<Option<notify::Result<notify::Event>>>,
        changed: impl Fn(Vec<PathBuf>),
    ) {
        let mut save = BTreeSet::new();
        let mut complete_at = Instant::now();
        loop {
            let event = match save.is_empty() {
                true => events.recv().map_err(Into::into),
                false => events.recv_timeout(complete_at.saturating_duration_since(Instant::now())),
            };
            match event {
                Ok(Some(event)) => match event.and_then(|event| self.affected(event)) {
                    Ok(files) if files.is_empty() => {}
                    Ok(files) => {
                        save.extend(files);
                        complete_at = Instant::now() + ONE_SAVE;
                    }
                    Err(error) => tracing::warn!("Some edits may go unnoticed: {error}"),
                },
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    changed(std::mem::take(&mut save).into_iter().collect());
                }
                Ok(None) | Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// The files that matter and that `event` touched.
    fn affected(&mut self, event: notify::Event) -> notify::Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        if event.need_rescan() {
            for root in self.roots.clone() {
                files.extend(self.add(&root)?);
            }
        }
        let moved = match event.kind {
            EventKind::Access(_)
            | EventKind::Modify(ModifyKind::Metadata(MetadataKind::AccessTime)) => {
                return Ok(files);
            }
            EventKind::Create(_) | EventKind::Remove(_) => true,
            EventKind::Modify(kind) => matches!(kind, ModifyKind::Name(_)),
            EventKind::Any | EventKind::Other => false,
        };
        for path in event.paths {
            let Some(parent) = path.parent().filter(|up| self.directories.contains(*up)) else {
                continue;
            };
            // An environment that is being made looks like any directory at first.
            if !self.is_root(parent) && !self.filter.wants_directory(parent) {
                self.forget(parent);
                continue;
            }
            if moved && self.directories.contains(&path) {
                files.extend(self.forget(&path));
            }
            if !path.is_dir() {
                if self.filter.wants_file(&path) {
                    self.files.insert(path.clone());
                    files.push(path);
                }
            } else if moved && (self.is_root(&path) || self.filter.wants_directory(&path)) {
                files.extend(self.add(&path)?);
            }
        }
        Ok(files)
    }

    fn is_root(&self, path: &Path) -> bool {
        self.roots.iter().any(|root| root == path)
    }
}
