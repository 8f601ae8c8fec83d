//! Passing idle connections from a server that is being replaced to those that stay.
//!
//! However long a server waits before it closes an idle connection, a request may be on its way.
//! A connection that moves to another process is never closed, so it has no such moment.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use socket2::Socket;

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

/// Queues a copy of `connection`. It fails at once if the queue is full.
pub(crate) fn send(sender: &OwnedFd, connection: BorrowedFd<'_>, was_used: bool) -> io::Result<()> {
    let connections = [connection];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&connections));
    sendmsg(sender, &[IoSlice::new(&[was_used.into()])], &mut extras, SendFlags::DONTWAIT)?;
    Ok(())
}

/// The next connection, and whether it has carried a request.
pub(super) fn receive(receiver: &Socket) -> io::Result<(Socket, bool)> {
    let mut was_used = [0];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    recvmsg(receiver, &mut [IoSliceMut::new(&mut was_used)], &mut extras, RecvFlags::empty())?;
    let connection = extras.drain().find_map(|extra| match extra {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    // The kernel closes a descriptor that the receiver has no room for.
    let connection = connection.ok_or(rustix::io::Errno::MFILE)?;
    fcntl_setfd(&connection, FdFlags::CLOEXEC)?;
    Ok((connection.into(), was_used != [0]))
}
