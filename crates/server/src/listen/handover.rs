//! Passing idle connections from a server that is being replaced to those that stay.
//!
//! However long a server waits before it closes an idle connection, a request may be on its way.
//! A connection that moves to another process is never closed, so it has no such moment.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use coarsetime::Duration;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use socket2::Socket;

#[cfg(not(target_vendor = "apple"))]
const CLOEXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;
/// There it can only be set afterwards.
#[cfg(target_vendor = "apple")]
const CLOEXEC: RecvFlags = RecvFlags::empty();

/// A queue of open connections, kept by the kernel. Every server on a listener has both its ends.
///
/// What waits in it is closed with the last copy of `receiver`, as a listener's backlog is.
#[derive(Debug)]
pub struct Handover {
    /// The end that takes connections.
    pub sender: OwnedFd,
    /// The end that gives them out.
    pub receiver: OwnedFd,
}

impl Handover {
    /// An empty queue.
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = UnixDatagram::pair()?;
        Ok(Self { sender: sender.into(), receiver: receiver.into() })
    }
}

/// What a connection takes along, so that moving extends none of its deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Past {
    pub(crate) was_used: bool,
    pub(crate) idle: Duration,
    pub(crate) age: Duration,
}

/// Queues a copy of `connection`. It fails at once if the queue is full.
pub(crate) fn send(sender: &OwnedFd, connection: BorrowedFd<'_>, past: Past) -> Result<(), Errno> {
    let words = [past.was_used.into(), past.idle.as_ticks(), past.age.as_ticks()];
    let (message, connections) = (words.map(u64::to_ne_bytes), [connection]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&connections));
    let parts = [IoSlice::new(message.as_flattened())];
    sendmsg(sender, &parts, &mut extras, SendFlags::DONTWAIT).map(drop)
}

/// On Linux, whether the queue is at most a quarter full.
pub(crate) fn is_nearly_empty(sender: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(sender, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

pub(super) fn receive(receiver: &Socket) -> io::Result<(Socket, Past)> {
    // The kernel would close a connection that we have no descriptor for. So ask for one first.
    drop(receiver.try_clone()?);
    let mut message = [[0; 8]; 3];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    recvmsg(receiver, &mut [IoSliceMut::new(message.as_flattened_mut())], &mut extras, CLOEXEC)?;
    let connection = extras.drain().find_map(|extra| match extra {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let connection = Socket::from(connection.ok_or(Errno::MFILE)?);
    #[cfg(target_vendor = "apple")]
    connection.set_cloexec(true)?;
    let [was_used, idle, age] = message.map(u64::from_ne_bytes);
    let [idle, age] = [idle, age].map(Duration::from_ticks);
    Ok((connection, Past { was_used: was_used != 0, idle, age }))
}
