//! Reading into a buffer on the stack, so that a waiting connection holds none.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

/// Bytes asked for in one read.
pub(crate) const READ_SIZE: usize = 16 << 10;

/// Gives `take` what one read brings, and returns its length. The end of the input is an error.
#[inline(never)]
pub(crate) fn poll_read_with(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    take: impl FnOnce(&[u8]),
) -> Poll<io::Result<usize>> {
    let mut space = [MaybeUninit::uninit(); READ_SIZE];
    let mut buffer = ReadBuf::uninit(&mut space);
    ready!(Pin::new(stream).poll_read(cx, &mut buffer))?;
    if buffer.filled().is_empty() {
        return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
    }
    take(buffer.filled());
    Poll::Ready(Ok(buffer.filled().len()))
}
