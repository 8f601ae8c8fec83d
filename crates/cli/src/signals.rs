//! Stop signals, seen even while native code holds the thread that Python's handlers need.
//!
//! Our handler goes in front of whichever one is installed, and calls it afterwards.

use std::io::{self, Read};
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize};
use std::sync::{Mutex, PoisonError};
use std::{mem, process, ptr, thread};

use libc::{SIG_DFL, SIG_IGN, c_int, c_void, sighandler_t, siginfo_t};

type Listener = Box<dyn FnMut(c_int) + Send>;

/// The signals that stop a server all have numbers below this.
const SIGNALS: usize = 32;

static LISTENER: Mutex<Option<(Vec<c_int>, Listener)>> = Mutex::new(None);
static OWNER: AtomicU32 = AtomicU32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);
static DISPLACED: [Displaced; SIGNALS] = [const { Displaced::none() }; SIGNALS];

struct Displaced {
    handler: AtomicUsize,
    takes_info: AtomicBool,
    /// The thread that is in it, or zero. It may chain to the handler that it once displaced: ours.
    running_on: AtomicUsize,
}

impl Displaced {
    const fn none() -> Self {
        Self {
            handler: AtomicUsize::new(SIG_DFL),
            takes_info: AtomicBool::new(false),
            running_on: AtomicUsize::new(0),
        }
    }
}

/// Calls `listener`, on a thread of its own, with each of these signals that comes.
pub fn listen(numbers: &[c_int], listener: impl FnMut(c_int) + Send + 'static) -> io::Result<()> {
    if OWNER.load(SeqCst) != process::id() {
        let (writer, mut reader) = UnixStream::pair()?;
        writer.set_nonblocking(true)?;
        thread::Builder::new().name("servery-signals".into()).spawn(move || {
            let mut number = [0];
            while reader.read_exact(&mut number).is_ok() {
                with_listener(|slot| {
                    slot.iter_mut().for_each(|(_, listener)| listener(number[0].into()))
                });
            }
        })?;
        PIPE.store(writer.into_raw_fd(), SeqCst);
        OWNER.store(process::id(), SeqCst);
    }
    with_listener(|slot| *slot = Some((numbers.to_vec(), Box::new(listener))));
    reclaim();
    Ok(())
}

/// Goes back in front of any handler that has been installed since [`listen`].
pub fn reclaim() {
    with_listener(|slot| slot.iter().flat_map(|(numbers, _)| numbers).copied().for_each(install));
}

/// Stops calling the listener. The caller puts its own handlers back.
pub fn release() {
    with_listener(|slot| *slot = None);
}

/// Runs `work` with these signals left to other threads. A process that it spawns starts with them
/// blocked.
pub fn blocking<T>(numbers: &[c_int], work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid, empty `sigset_t`, and the pointers are valid or null.
    unsafe {
        let [mut blocked, mut before]: [libc::sigset_t; 2] = mem::zeroed();
        numbers.iter().for_each(|number| _ = libc::sigaddset(&raw mut blocked, *number));
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
        result
    }
}

fn with_listener(work: impl FnOnce(&mut Option<(Vec<c_int>, Listener)>)) {
    work(&mut LISTENER.lock().unwrap_or_else(PoisonError::into_inner));
}

fn install(number: c_int) {
    let Some(displaced) = DISPLACED.get(number as usize) else { return };
    let ours = handle as *const () as sighandler_t;
    // SAFETY: all zeros is a valid `sigaction`, the pointers are valid or null, and `handle` has
    // the signature that SA_SIGINFO calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(number, ptr::null(), &raw mut action) != 0 || action.sa_sigaction == ours
        {
            return;
        }
        displaced.takes_info.store(action.sa_flags & libc::SA_SIGINFO != 0, SeqCst);
        displaced.handler.store(action.sa_sigaction, SeqCst);
        action.sa_sigaction = ours;
        action.sa_flags |= libc::SA_SIGINFO;
        libc::sigaction(number, &raw const action, ptr::null_mut());
    }
}

extern "C" fn handle(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let displaced = &DISPLACED[number as usize % SIGNALS];
    // SAFETY: `pthread_self` is async-signal-safe, and has no preconditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    let entry = displaced.running_on.compare_exchange(0, thread, SeqCst, SeqCst);
    if entry == Err(thread) {
        return;
    }
    let errno = errno::errno();
    // SAFETY: these calls are async-signal-safe, and the displaced handler is called with the
    // signature that its own flags declared.
    unsafe {
        if process::id() != OWNER.load(SeqCst) {
            // A child between its fork and its at-fork handler: the signal is not for the server.
            libc::signal(number, SIG_DFL);
            libc::raise(number);
        } else {
            libc::write(PIPE.load(SeqCst), [number as u8].as_ptr().cast(), 1);
            match (displaced.handler.load(SeqCst), displaced.takes_info.load(SeqCst)) {
                // Another thread is in it. This signal still counts, and that one speaks for both.
                _ if entry.is_err() => {}
                (SIG_DFL | SIG_IGN, _) => {}
                (next, false) => mem::transmute::<sighandler_t, extern "C" fn(c_int)>(next)(number),
                (next, true) => {
                    type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
                    mem::transmute::<sighandler_t, Handler>(next)(number, info, context);
                }
            }
        }
    }
    errno::set_errno(errno);
    if entry.is_ok() {
        displaced.running_on.store(0, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::mpsc::channel;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_signal_counts_while_another_thread_still_handles_the_last() {
        static MEETING: Barrier = Barrier::new(2);
        extern "C" fn slow(_: c_int) {
            MEETING.wait();
            MEETING.wait();
        }
        // SAFETY: the signal is raised only below, where a thread holds no lock.
        unsafe { libc::signal(libc::SIGUSR2, slow as *const () as sighandler_t) };
        // SAFETY: `raise` has no preconditions.
        let raise = || unsafe { libc::raise(libc::SIGUSR2) };
        let (heard, signals) = channel();
        listen(&[libc::SIGUSR2], move |number| _ = heard.send(number)).unwrap();

        let first = thread::spawn(raise);
        MEETING.wait();
        raise();
        MEETING.wait();
        first.join().unwrap();
        for _ in 0..2 {
            assert_eq!(signals.recv_timeout(Duration::from_secs(30)), Ok(libc::SIGUSR2));
        }
    }
}
