//! Two counters in memory that every worker maps, for taking turns at the listener.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;

/// What the workers of one listener know of each other.
#[derive(Debug)]
#[repr(C)]
pub struct Counters {
    /// How many workers accept. The supervisor keeps it.
    pub workers: AtomicU64,
    /// How many connections they have accepted together. The workers keep it.
    pub accepted: AtomicU64,
}

#[derive(Debug)]
pub(crate) struct SharedPage {
    file: File,
    map: MmapRaw,
}

impl SharedPage {
    pub fn new() -> io::Result<Self> {
        // A memory file, since containers often have no writable directory.
        #[cfg(target_os = "linux")]
        let file =
            File::from(rustix::fs::memfd_create("servery", rustix::fs::MemfdFlags::CLOEXEC)?);
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;
        file.set_len(size_of::<Counters>() as u64)?;
        Self::open(file.into())
    }

    pub fn open(descriptor: OwnedFd) -> io::Result<Self> {
        let file = File::from(descriptor);
        let map = memmap2::MmapOptions::new().len(size_of::<Counters>()).map_raw(&file)?;
        Ok(Self { file, map })
    }

    pub fn counters(&self) -> &Counters {
        // SAFETY: the map is page-aligned, large enough and lives as long as `self`. Any bits are
        // valid counters, and every process reaches them through these atomics only.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn set_workers(&self, workers: usize) {
        self.counters().workers.store(workers as u64, Ordering::Relaxed);
    }
}

impl AsFd for SharedPage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
