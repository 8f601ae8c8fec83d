//! The lock for what a request shares between Python and the ticks.
//!
//! Only the standby thread can contend for it, and what that thread may need is held for a moment,
//! with no Python code running. So the lock need not track sleepers, which makes unlocking a plain
//! store. A request takes nine of these.

use spin::relax::Yield;

pub type Lock<T> = spin::mutex::SpinMutex<T, Yield>;
pub type Locked<'a, T> = spin::mutex::SpinMutexGuard<'a, T, Yield>;
