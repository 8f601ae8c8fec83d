//! The clock that times requests. Reading it twice costs a small request 1% of its time.

use std::cell::Cell;
use std::marker::PhantomData;
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
enum Reading {
    Unshared,
    Wanted,
    Shared(Instant),
}

thread_local! {
    static READING: Cell<Reading> = const { Cell::new(Reading::Unshared) };
}

/// While it lives, this thread's requests and responses share one reading of the clock.
///
/// It is for a host that runs its tasks in short batches. A duration is then off by no more than
/// the length of a batch, at either end.
#[derive(Debug)]
#[must_use]
pub struct SharedClock(PhantomData<*const ()>);

impl SharedClock {
    /// Begins a batch.
    #[inline]
    pub fn begin() -> Self {
        READING.set(Reading::Wanted);
        Self(PhantomData)
    }
}

impl Drop for SharedClock {
    #[inline]
    fn drop(&mut self) {
        READING.set(Reading::Unshared);
    }
}

#[inline]
pub(super) fn now() -> Instant {
    READING.with(|reading| match reading.get() {
        Reading::Unshared => Instant::now(),
        Reading::Shared(now) => now,
        Reading::Wanted => {
            let now = Instant::now();
            reading.set(Reading::Shared(now));
            now
        }
    })
}

/// A request that is answered in the batch that read it gets a reading of its own.
#[inline]
pub(super) fn since(start: Instant) -> Duration {
    Some(now()).filter(|now| *now > start).unwrap_or_else(Instant::now) - start
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(time: Instant) -> Instant {
        std::iter::repeat_with(Instant::now).find(|now| *now > time).unwrap()
    }

    #[test]
    fn a_reading_lasts_for_its_batch_and_no_duration_is_zero() {
        let batch = SharedClock::begin();
        let start = now();
        let later = after(start);
        assert_eq!(now(), start);
        assert!(since(start) >= later - start);
        drop(batch);
        assert!(now() >= later);
    }
}
