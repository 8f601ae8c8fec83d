//! permessage-deflate (RFC 7692), with no context takeover in either direction.
//!
//! Each message then stands alone, so all the sockets of a thread share one compressor and one
//! decompressor, and an idle socket holds neither.

use std::cell::RefCell;

use http::HeaderValue;
use zlib_rs::{DeflateFlush, Inflate, InflateFlush, Status};

use super::Close;

/// Shorter messages are sent as they are: alone, they hardly shrink.
const MIN_SIZE: usize = 256;
/// The fastest level that builds Huffman tables.
const LEVEL: i32 = 2;
const MAX_WINDOW_BITS: u8 = 15;
/// Ends every flushed block. The sender removes it and the receiver puts it back.
const TRAILER: [u8; 4] = [0, 0, 0xff, 0xff];

thread_local! {
    /// With the window size that it was made for.
    static COMPRESSOR: RefCell<Option<(u8, zlib_rs::Deflate)>> = const { RefCell::new(None) };
    static DECOMPRESSOR: RefCell<Inflate> = RefCell::new(Inflate::new(false, MAX_WINDOW_BITS));
}

/// What was agreed for one socket.
#[derive(Clone, Copy, Debug)]
pub(super) struct Deflate {
    /// The client's limit on our window.
    window_bits: Option<u8>,
}

impl Deflate {
    /// Agrees to one item of `Sec-WebSocket-Extensions`, if it is a valid offer of this extension.
    pub fn from_offer(offer: &str) -> Option<Self> {
        let mut parameters = offer.split(';').map(str::trim);
        parameters.next().filter(|name| name.eq_ignore_ascii_case("permessage-deflate"))?;
        let bits = |value: &str| {
            let bits = value.trim().trim_matches('"').parse().ok();
            bits.filter(|bits| (8..=MAX_WINDOW_BITS).contains(bits))
        };
        let (mut seen, mut window_bits) = (Vec::new(), None);
        for parameter in parameters {
            let (name, value) = match parameter.split_once('=') {
                Some((name, value)) => (name.trim(), Some(bits(value)?)),
                None => (parameter, None),
            };
            match (name, value) {
                _ if seen.contains(&name) => return None,
                ("server_max_window_bits", Some(_)) => window_bits = value,
                ("client_max_window_bits", _)
                | ("server_no_context_takeover" | "client_no_context_takeover", None) => {}
                _ => return None,
            }
            seen.push(name);
        }
        Some(Self { window_bits })
    }

    pub fn answer(self) -> HeaderValue {
        const BASE: &str =
            "permessage-deflate; server_no_context_takeover; client_no_context_takeover";
        self.window_bits.map_or(HeaderValue::from_static(BASE), |bits| {
            let answer = format!("{BASE}; server_max_window_bits={bits}");
            answer.try_into().expect("it is visible ASCII")
        })
    }

    /// The compressed message, unless it is better sent as it is.
    pub fn compress(self, message: &[u8]) -> Option<Vec<u8>> {
        let bits = self.window_bits.unwrap_or(MAX_WINDOW_BITS);
        // zlib cannot keep to a window of 8 bits.
        if message.len() < MIN_SIZE || bits == 8 {
            return None;
        }
        COMPRESSOR.with_borrow_mut(|slot| {
            slot.take_if(|(made_for, _)| *made_for != bits);
            let (_, compressor) =
                slot.get_or_insert_with(|| (bits, zlib_rs::Deflate::new(LEVEL, false, bits)));
            compressor.reset();
            let mut output = vec![0; message.len()];
            compressor.compress(message, &mut output, DeflateFlush::SyncFlush).ok()?;
            // A full buffer means that the message did not shrink.
            let length = compressor.total_out() as usize;
            (length < output.len()).then(|| {
                output.truncate(length - TRAILER.len());
                output.shrink_to_fit();
                output
            })
        })
    }
}

/// The most that a message of `size` bytes can take when compressed: 9 bits for each byte.
pub(super) fn bound(size: usize) -> usize {
    size.saturating_add(size / 8).saturating_add(64)
}

/// Inflates a message, giving up at the first byte past `max_size`.
pub(super) fn inflate(mut input: Vec<u8>, max_size: usize) -> Result<Vec<u8>, Close> {
    input.extend(TRAILER);
    DECOMPRESSOR.with_borrow_mut(|decompressor| {
        decompressor.reset(false);
        let mut output = Vec::new();
        loop {
            let (read, written) = (decompressor.total_in() as usize, output.len());
            output.resize((2 * written.max(input.len())).min(max_size.saturating_add(1)), 0);
            let status = decompressor
                .decompress(&input[read..], &mut output[written..], InflateFlush::SyncFlush)
                .map_err(|_| Close::BAD_DEFLATE)?;
            let length = decompressor.total_out() as usize;
            if length > max_size {
                return Err(Close::TOO_BIG);
            }
            if length < output.len() || status == Status::StreamEnd {
                output.truncate(length);
                return Ok(output);
            }
        }
    })
}
