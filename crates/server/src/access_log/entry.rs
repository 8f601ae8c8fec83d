//! What the access log knows of one request, and how it tells `tracing`.

use std::any::Any;
use std::borrow::Cow;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Version};

/// The `tracing` target of access lines.
pub const TARGET: &str = "servery::access";

/// Takes each entry of the access log. It runs on the serving thread, so it must not block.
pub type Writer = fn(&Entry);

/// A response extension that is passed on in its [`Entry`]. The ASGI bridge passes the request's
/// context variables this way.
#[derive(Clone, Debug)]
pub struct LogContext(pub Arc<dyn Any + Send + Sync>);

/// One request and its response. The path, the query and the headers are the client's own text.
#[derive(Debug)]
pub struct Entry {
    pub(super) client: Option<SocketAddr>,
    pub(super) prefix: Option<Arc<str>>,
    pub(super) target: Option<PathAndQuery>,
    pub(super) version: Version,
    /// The request's method.
    pub method: Method,
    /// The response's status, or 499 if the request ended before its response began.
    pub status: u16,
    /// Until the response's head was ready, so without a streamed body.
    pub duration: Duration,
    /// With [`Config::request_id`](crate::Config::request_id).
    pub request_id: Option<HeaderValue>,
    /// With [`Config::access_log_details`](crate::Config::access_log_details).
    pub details: Option<Box<Details>>,
    /// The response's extension of this type.
    pub context: Option<LogContext>,
}

/// The parts of an [`Entry`] that are collected only on request.
#[derive(Debug)]
pub struct Details {
    /// `Host`, or the authority of the target.
    pub host: Option<HeaderValue>,
    /// `Referer`.
    pub referer: Option<HeaderValue>,
    /// `User-Agent`.
    pub user_agent: Option<HeaderValue>,
    /// The length of the response's body, if it was known at its start.
    pub length: Option<u64>,
}

impl Entry {
    /// `host:port` in ASCII, with an IPv6 host left bare as uvicorn leaves it.
    #[inline]
    pub fn client<'a>(&self, buffer: &'a mut [u8; 64]) -> Option<&'a [u8]> {
        let address = match self.client? {
            SocketAddr::V4(address) => address,
            SocketAddr::V6(address) => {
                let mut rest = &mut buffer[..];
                _ = write!(rest, "{}:{}", address.ip(), address.port());
                let unused = rest.len();
                return Some(&buffer[..buffer.len() - unused]);
            }
        };
        // Backwards, a digit at a time. `Display` would cost as much as the rest of the line.
        let mut start = buffer.len();
        let mut prepend = |separator: u8, mut number: u32| {
            // The remainder spares a check of the bounds.
            let mut put = |byte| {
                start -= 1;
                buffer[start % 64] = byte;
            };
            while number >= 10 {
                put(b'0' + (number % 10) as u8);
                number /= 10;
            }
            put(b'0' + number as u8);
            put(separator);
        };
        prepend(b':', address.port().into());
        address.ip().octets().into_iter().rev().for_each(|octet| prepend(b'.', octet.into()));
        Some(&buffer[start + 1..])
    }

    /// The path, after [`Config::access_log_prefix`](crate::Config::access_log_prefix).
    #[inline]
    pub fn path(&self) -> Cow<'_, str> {
        let path = self.target.as_ref().map_or("", PathAndQuery::path);
        self.prefix.as_ref().map_or(path.into(), |prefix| [prefix, path].concat().into())
    }

    /// What follows the `?`.
    #[inline]
    pub fn query(&self) -> Option<&str> {
        self.target.as_ref()?.query()
    }

    /// `1.0`, `1.1` or `2`.
    #[inline]
    pub fn http_version(&self) -> &'static str {
        match self.version {
            Version::HTTP_10 => "1.0",
            Version::HTTP_2 => "2",
            _ => "1.1",
        }
    }
}

/// The default [`Writer`]: a `tracing` event with the target [`TARGET`].
pub fn trace(entry: &Entry) {
    fn text(value: Option<&HeaderValue>) -> Option<Cow<'_, str>> {
        value.map(|value| String::from_utf8_lossy(value.as_bytes()))
    }
    let details = entry.details.as_deref();
    tracing::info!(
        target: TARGET,
        client = entry.client(&mut [0; 64]).map(String::from_utf8_lossy).as_deref(),
        method = entry.method.as_str(),
        path = &*entry.path(),
        query = entry.query(),
        http_version = entry.http_version(),
        status = entry.status,
        duration_us = entry.duration.as_micros() as u64,
        length = details.and_then(|details| details.length),
        request_id = text(entry.request_id.as_ref()).as_deref(),
        host = text(details.and_then(|details| details.host.as_ref())).as_deref(),
        referer = text(details.and_then(|details| details.referer.as_ref())).as_deref(),
        user_agent = text(details.and_then(|details| details.user_agent.as_ref())).as_deref(),
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_reads_as_the_standard_library_shows_it() {
        let longest = "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff]:65535";
        for address in ["0.0.0.0:0", "9.10.99.100:10", "255.255.255.255:65535", "[::1]:80", longest]
        {
            let entry = Entry {
                client: address.parse().ok(),
                prefix: None,
                target: None,
                version: Version::HTTP_11,
                method: Method::GET,
                status: 200,
                duration: Duration::ZERO,
                request_id: None,
                details: None,
                context: None,
            };
            assert_eq!(
                entry.client(&mut [0; 64]).unwrap(),
                address.replace(['[', ']'], "").as_bytes()
            );
        }
    }
}
