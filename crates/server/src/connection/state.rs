//! What the parts of one connection share.

use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::Waker;
use std::time::Duration;

use http::HeaderMap;
use hyper::body::Incoming;
use parking_lot::Mutex;
use socket2::SockRef;

use super::response_body::ChunkSizes;

/// How often to look at output that the kernel has not sent, since no event says when it has.
pub(super) const UNSENT_CHECK: Duration = Duration::from_millis(20);

/// What a connection's socket, requests and timer tell each other.
#[derive(Debug, Default)]
pub(crate) struct Connection {
    pub(super) fd: RawFd,
    /// For every response. With these two here, a response needs no handle to its server.
    pub(super) headers: Arc<HeaderMap>,
    /// A stop has begun.
    pub(super) has_order: Flag,
    waker: Mutex<Option<Waker>>,
    pub(super) holds: AtomicBool,
    pub(super) is_unlisted: Flag,
    /// Live [`Open`] guards.
    pub(super) open: AtomicU32,
    /// HTTP/2 responses with data that the peer's window has not let out.
    pub(super) sending: AtomicU32,
    /// Changes when a request begins, and when HTTP/2 data goes out.
    pub(super) advances: Beat,
    pub(super) reads: Beat,
    pub(super) chunks: ChunkSizes,
    /// HTTP/1 is being polled, and will look for a disconnect before it rests.
    pub(super) is_polled: Flag,
    /// hyper copies what it is given of an HTTP/1 response.
    pub(super) is_copying: Flag,
    /// Bytes have come that belong to no request yet.
    pub(super) has_partial_head: Flag,
    pub(super) is_write_blocked: Flag,
    /// A response has ended since hyper last said that it has written everything.
    pub(super) is_unflushed: Flag,
    /// The response under way ends with the connection, so only a reset can say that it was cut.
    pub(super) is_unframed: Flag,
    /// A response has said that it is the last.
    pub(super) is_closing: Flag,
    pub(super) is_draining: Flag,
    pub(super) is_upgraded: Flag,
    /// An HTTP/1 request's body is with its service, and hyper may hold more of it.
    has_large_upload: Flag,
    has_small_upload: Flag,
    /// The peer may still be sending something that nobody will read.
    pub(super) has_unread_input: Flag,
    /// A request body that its service dropped, to be read to its end and thrown away.
    pub(super) unread_body: Mutex<Option<Incoming>>,
}

impl Connection {
    pub(super) fn new(fd: RawFd, headers: Arc<HeaderMap>) -> Self {
        Self { fd, headers, ..Self::default() }
    }

    pub(super) fn set_waker(&self, waker: &Waker) {
        self.waker.lock().get_or_insert_with(|| waker.clone()).clone_from(waker);
    }

    /// Whether an HTTP/1 connection has written all its responses, and may take another request.
    #[inline]
    pub(super) fn is_between_requests(&self) -> bool {
        self.open.load(Acquire) == 0
            && !(self.is_unflushed.get()
                || self.is_write_blocked.get()
                || self.has_partial_head.get()
                || self.has_unread_input.get()
                || self.is_closing.get()
                || self.is_upgraded.get())
    }

    pub(super) fn upload_flag(&self, is_small: bool) -> &Flag {
        if is_small { &self.has_small_upload } else { &self.has_large_upload }
    }

    /// Whether an HTTP/1 response is under way, and the end of the input would cut off no upload.
    #[inline]
    pub(super) fn awaits_only_its_response(&self) -> bool {
        self.is_polled.get()
            && self.open.load(Relaxed) == 1 + u32::from(self.has_small_upload.get())
            && !(self.has_large_upload.get() || self.has_unread_input.get())
    }

    /// Whether the kernel holds output that it has not sent yet. If we closed now, the next thing
    /// that the peer sends would be answered with a reset, and that output would be lost.
    pub(super) fn has_unsent_output(&self) -> bool {
        #[cfg(target_os = "linux")]
        let unsent = self.kernel_queue(libc::SIOCOUTQNSD as _);
        #[cfg(not(target_os = "linux"))]
        let unsent = 0;
        // The count stays after a reset, but the address does not.
        unsent > 0 && SockRef::from(&self.socket()).peer_addr().is_ok()
    }

    pub(super) fn unacknowledged_output(&self) -> libc::c_int {
        self.kernel_queue(libc::TIOCOUTQ as _)
    }

    /// Zero where the system cannot tell.
    fn kernel_queue(&self, request: libc::c_ulong) -> libc::c_int {
        let mut length: libc::c_int = 0;
        // SAFETY: both requests that come here write one int through the pointer, or fail.
        unsafe { libc::ioctl(self.fd, request as _, &raw mut length) };
        length
    }

    /// Whether the kernel holds input, which a busy runtime may not have heard of yet.
    pub(super) fn has_waiting_input(&self) -> bool {
        matches!(SockRef::from(&self.socket()).peek(&mut [MaybeUninit::uninit()]), Ok(1..))
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        // SAFETY: only the socket's owner asks about it, so the descriptor is open.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    pub(super) fn wake(&self) {
        self.waker.lock().iter().for_each(Waker::wake_by_ref);
    }

    #[inline]
    pub(super) fn open(self: &Arc<Self>) -> Open {
        self.open.fetch_add(1, Relaxed);
        Open(self.clone())
    }
}

/// Keeps a connection from counting as idle: a response, or a request body, is under way.
#[derive(Debug)]
pub(super) struct Open(pub(super) Arc<Connection>);

impl Drop for Open {
    #[inline]
    fn drop(&mut self) {
        self.0.is_unflushed.set(true);
        if self.0.open.fetch_sub(1, Release) == 1 && self.0.is_draining.get() {
            self.0.wake();
        }
    }
}

/// A flag that guards no other data.
#[derive(Debug, Default)]
pub(super) struct Flag(AtomicBool);

impl Flag {
    #[inline]
    pub(super) fn get(&self) -> bool {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }
}

/// A sign of life. Only its changing matters, so a lost update is harmless.
#[derive(Debug, Default)]
pub(super) struct Beat(AtomicU32);

impl Beat {
    #[inline]
    pub(super) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn beat(&self) {
        self.0.store(self.get().wrapping_add(1), Relaxed);
    }
}
