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
    /// It may chain to the handler that it once displaced, which is ours.
    is_running: AtomicBool,
}

impl Displaced {
    const fn none() -> Self {
        Self {
            handler: AtomicUsize::new(SIG_DFL),
            takes_info: AtomicBool::new(false),
            is_running: AtomicBool::new(false),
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
    if displaced.is_running.swap(true, SeqCst) {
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
    displaced.is_running.store(false, SeqCst);
}
