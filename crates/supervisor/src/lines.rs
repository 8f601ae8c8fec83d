//! How messages travel between processes: one line of JSON each.

use std::io::{self, BufRead, ErrorKind, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// Far more than any traceback or list of edited files. It only bounds a peer that has gone wrong.
const LONGEST: u64 = 64 << 20;

pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("messages hold only text, numbers and JSON");
    line.push(b'\n');
    line
}

/// The next message, or `None` at the end. A line that is no message is `InvalidData`.
pub(crate) fn read<T: DeserializeOwned>(reader: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    reader.take(LONGEST).read_until(b'\n', &mut line)?;
    decode(&line)
}

/// As [`read`].
pub(crate) async fn read_async<T: DeserializeOwned>(
    reader: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    reader.take(LONGEST).read_until(b'\n', &mut line).await?;
    decode(&line)
}

fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<Option<T>> {
    let invalid = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
    match line {
        [] => Ok(None),
        [json @ .., b'\n'] => serde_json::from_slice(json)
            .map(Some)
            .map_err(|error| invalid(format!("a message cannot be read: {error}"))),
        _ => Err(invalid(format!("a message is cut short, or is over {} MiB", LONGEST >> 20))),
    }
}

#[cfg(test)]
mod tests;
