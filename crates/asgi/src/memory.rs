//! The allocators, and what they give back to the system.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// glibc hands a large freed block straight back to the kernel, so each request with a body of
/// 100 KB would fault its pages in again. A `MALLOC_*` variable of the user's is left alone.
pub fn keep_heap() {
    #[cfg(target_env = "gnu")]
    if !std::env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"MALLOC_")) {
        // SAFETY: `mallopt` takes its own lock, and has no preconditions.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
            libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
        }
    }
}

/// Gives back what startup has freed, which an idle server would otherwise keep.
pub fn trim() {
    mimalloc::collect(true);
    // SAFETY: `malloc_trim` takes its own lock, and has no preconditions.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
