//! A server that only writes canned bytes. What it cannot exceed, the client and the kernel cap.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::exchange::Exchange;

pub async fn serve(listener: TcpListener, exchange: Exchange) -> io::Result<()> {
    let Exchange { status, content_type, reply, .. } = &exchange;
    let head = format!(
        "HTTP/1.1 {status} OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n",
        reply.len()
    );
    let response = Bytes::from([head.as_bytes(), reply].concat());
    loop {
        let (stream, _) = listener.accept().await?;
        tokio::spawn(answer(stream, exchange.clone(), response.clone()));
    }
}

async fn answer(mut stream: TcpStream, exchange: Exchange, response: Bytes) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut unread = BytesMut::new();
    // What is left of a request whose head has been seen.
    let mut left = None;
    loop {
        unread.reserve((exchange.body.len() + 2048).min(256 * 1024));
        if stream.read_buf(&mut unread).await? == 0 {
            return Ok(());
        }
        let blank_line = || unread.windows(4).position(|bytes| bytes == b"\r\n\r\n");
        let Some(wanted) = left.or_else(|| Some(blank_line()? + 4 + exchange.body.len())) else {
            continue;
        };
        let taken = unread.len().min(wanted);
        unread.advance(taken);
        left = (taken < wanted).then_some(wanted - taken);
        if left.is_none() {
            stream.write_all(&response).await?;
            if exchange.closes() {
                return Ok(());
            }
        }
    }
}
