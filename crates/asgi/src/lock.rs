//! The lock for what a request shares between Python and the ticks.
//!
//! Only the standby thread can contend for it, and no holder does I/O or runs an app. So it need
//! not track sleepers, which makes unlocking a plain store. A request takes nine of these.

use spin::relax::Yield;

pub type Lock<T> = spin::mutex::SpinMutex<T, Yield>;
pub type Locked<'a, T> = spin::mutex::SpinMutexGuard<'a, T, Yield>;
