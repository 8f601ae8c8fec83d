//! The limit on what an app sends without waiting for room.
//!
//! `send()` takes its message and then waits. An app that cancels that wait, or sends from a new
//! task each time, could queue without end for a client that reads slowly.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::exchange::HIGH_WATER;

const LIMIT_MIB: usize = 64;

/// Only the loop's thread uses it.
#[derive(Default)]
pub struct Backlog {
    /// The last in which a message found room. The rest of that turn's burst does not count, since
    /// the client has had no time to read it.
    turn: AtomicU64,
    /// Bytes sent in later turns.
    late: AtomicUsize,
}

impl Backlog {
    /// Counts a message of `length` bytes that finds `unwritten` ahead of it. Returns whether the
    /// client must be given up instead.
    #[inline]
    pub fn overflows(&self, turn: u64, unwritten: usize, length: usize) -> bool {
        if unwritten <= HIGH_WATER {
            self.turn.store(turn, Relaxed);
            self.late.store(0, Relaxed);
            return false;
        }
        // An empty message still has its frame.
        turn != self.turn.load(Relaxed)
            && self.late.fetch_add(length.max(1), Relaxed).min(unwritten) > LIMIT_MIB << 20
    }
}

/// Call it with no lock held.
#[cold]
pub fn report() {
    let help = "let one send() end before the next begins, or stop sending once one has timed out";
    tracing::warn!(help, "Gave up on a client that was {LIMIT_MIB} MiB behind the app");
}
