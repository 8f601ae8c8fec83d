//! One worker process, and the supervisor's end of its link.

use std::ffi::OsString;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::ExitStatus;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, sendmsg};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, oneshot};

use super::Input;
use crate::lines::{self, encode};
use crate::link::{MAX_DESCRIPTORS, Note, Order};
use crate::systemd;

type Letter = (Order, Vec<OwnedFd>);

/// Dropping this kills the process, if it is still there.
pub(super) struct Process {
    pub pid: u32,
    orders: mpsc::UnboundedSender<Letter>,
    alive: Option<oneshot::Sender<()>>,
}

impl Process {
    /// Runs `command` with the number of its link's descriptor as one more argument.
    pub fn spawn<R: Send + 'static>(
        command: &[OsString],
        inputs: mpsc::UnboundedSender<Input<R>>,
    ) -> io::Result<Self> {
        let (program, arguments) = command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        let mut command = Command::new(program);
        command.args(arguments).arg(theirs.as_raw_fd().to_string()).kill_on_drop(true);
        for variable in systemd::VARIABLES {
            command.env_remove(variable);
        }
        let child = command.spawn()?;
        let pid = child.id().expect("the child has not been waited for");
        let (orders, letters) = mpsc::unbounded_channel();
        let (alive, killed) = oneshot::channel();
        tokio::spawn(async move {
            let hear = |note| _ = inputs.send(Input::Note(pid, note));
            let status = attend(child, socket, letters, killed, hear).await;
            _ = inputs.send(Input::Exited(pid, status));
        });
        Ok(Self { pid, orders, alive: Some(alive) })
    }

    /// Never waits, so a frozen worker holds nothing up.
    pub fn send(&self, order: Order, descriptors: Vec<OwnedFd>) {
        _ = self.orders.send((order, descriptors));
    }

    pub fn kill(&mut self) {
        self.alive = None;
    }
}

/// Carries messages both ways until the process has ended and its last words are read.
async fn attend(
    mut child: Child,
    mut socket: UnixStream,
    mut letters: mpsc::UnboundedReceiver<Letter>,
    killed: oneshot::Receiver<()>,
    hear: impl Fn(Note),
) -> io::Result<ExitStatus> {
    let (reader, mut writer) = socket.split();
    let run = async {
        let speak = async {
            while let Some((order, descriptors)) = letters.recv().await {
                // A worker that cannot be written to is exiting, which `wait` will tell.
                _ = write(&mut writer, &encode(&order), &descriptors).await;
            }
        };
        tokio::select! {
            _ = child.wait() => {}
            () = speak => drop(child.start_kill()),
            _ = killed => drop(child.start_kill()),
        }
        let status = child.wait().await;
        // A process that the worker forked may hold the other end open.
        _ = rustix::net::shutdown(writer.as_ref(), Shutdown::Read);
        status
    };
    tokio::join!(listen(reader, hear), run).1
}

/// Reads on after a bad line, or the worker would block on its next message.
async fn listen(reader: ReadHalf<'_>, hear: impl Fn(Note)) {
    let (mut reader, mut has_complained) = (BufReader::new(reader), false);
    loop {
        match lines::read_async(&mut reader).await {
            Ok(Some(note)) => hear(note),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                if !std::mem::replace(&mut has_complained, true) {
                    tracing::warn!("Passing over what a worker sent: {error}");
                }
            }
            Ok(None) | Err(_) => return,
        }
    }
}

async fn write(writer: &mut WriteHalf<'_>, line: &[u8], descriptors: &[OwnedFd]) -> io::Result<()> {
    let socket: &UnixStream = writer.as_ref();
    let send = || {
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut extras = SendAncillaryBuffer::new(&mut space);
        extras.push(SendAncillaryMessage::ScmRights(&descriptors));
        // Linux counts all of this user's descriptors in flight, queued connections too, against
        // our limit on open files, and a worker may have raised its own.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let sent = sendmsg(socket, &[IoSlice::new(line)], &mut extras, SendFlags::empty());
        _ = setrlimit(Resource::Nofile, limit);
        Ok(sent?)
    };
    let sent = match descriptors {
        [] => 0,
        // A worker that gets the line without them says so.
        _ => socket.async_io(Interest::WRITABLE, send).await.unwrap_or(0),
    };
    writer.write_all(&line[sent..]).await
}
