//! Reuses the blocks that CPython keeps its frames in.
//!
//! It maps one for each new thread and unmaps it at the thread's end, and Django starts threads for
//! every request. The same happens whenever a call stack grows past the end of a block.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pyo3::ffi::{PyObject_GetArenaAllocator, PyObject_SetArenaAllocator, PyObjectArenaAllocator};
use pyo3::prelude::*;

/// CPython's `DATA_STACK_CHUNK_SIZE`. Blocks of any other size are left to it.
const BLOCK: usize = 16 << 10;

/// No lock, since a thread frees its block without the GIL, and a fork may come at any time.
static SPARES: [AtomicPtr<c_void>; 64] = [const { AtomicPtr::new(null_mut()) }; 64];
static ORIGINAL: OnceLock<Allocator> = OnceLock::new();

struct Allocator {
    allocate: extern "C" fn(*mut c_void, usize) -> *mut c_void,
    free: extern "C" fn(*mut c_void, *mut c_void, usize),
}

/// Puts the spares in front of CPython's arena allocator, for the rest of the process.
pub fn reuse(_: Python<'_>) {
    let mut current = PyObjectArenaAllocator { ctx: null_mut(), alloc: None, free: None };
    // SAFETY: it fills in the struct.
    unsafe { PyObject_GetArenaAllocator(&raw mut current) };
    if let Some((allocate, free)) = current.alloc.zip(current.free)
        && ORIGINAL.set(Allocator { allocate, free }).is_ok()
    {
        current.alloc = Some(take);
        current.free = Some(give_back);
        // SAFETY: the context stays, and all blocks come from the original, so either `free` may
        // be given what either `alloc` made. CPython never unloads an extension.
        unsafe { PyObject_SetArenaAllocator(&raw mut current) };
    }
}

extern "C" fn take(context: *mut c_void, size: usize) -> *mut c_void {
    let filled = spares(size).iter().filter(|slot| !slot.load(Relaxed).is_null());
    let spare = filled.map(|slot| slot.swap(null_mut(), Acquire)).find(|block| !block.is_null());
    spare.unwrap_or_else(|| (ORIGINAL.wait().allocate)(context, size))
}

extern "C" fn give_back(context: *mut c_void, block: *mut c_void, size: usize) {
    let mut empty = spares(size).iter().filter(|slot| slot.load(Relaxed).is_null());
    if !empty.any(|slot| slot.compare_exchange(null_mut(), block, Release, Relaxed).is_ok()) {
        (ORIGINAL.wait().free)(context, block, size);
    }
}

fn spares(size: usize) -> &'static [AtomicPtr<c_void>] {
    if size == BLOCK { &SPARES } else { &[] }
}
