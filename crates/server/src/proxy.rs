//! `X-Forwarded-For` and `X-Forwarded-Proto`, read as uvicorn reads them.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Peer, TrustedProxies};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

impl TrustedProxies {
    pub(crate) fn trusts(&self, peer: Option<SocketAddr>) -> bool {
        match self {
            Self::All => true,
            Self::Networks(networks) => peer.is_some_and(|peer| {
                networks.iter().any(|network| network.contains(&peer.ip().to_canonical()))
            }),
        }
    }

    /// The peer that a trusted proxy speaks for, unless the request has no such headers.
    #[inline]
    pub(crate) fn apply(&self, headers: &HeaderMap, proxy: &Peer) -> Option<Peer> {
        // Most requests have neither header, and this is cheaper than hashing the two names.
        if !headers.keys().any(|name| name.as_str().starts_with("x-forwarded-")) {
            return None;
        }
        let mut peer = proxy.clone();
        let proto = headers.get_all(&FORWARDED_PROTO).iter().next_back();
        match proto.map(HeaderValue::as_bytes) {
            Some(b"https" | b"wss") => peer.secure = true,
            Some(b"http" | b"ws") => peer.secure = false,
            _ => {}
        }
        // Each proxy appends its own peer, so whatever is left of an untrusted entry may be forged.
        let lines = headers.get_all(&FORWARDED_FOR).into_iter();
        let mut client = &b""[..];
        for entry in lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).rev() {
            client = entry.trim_ascii();
            if !self.trusts(address(client)) {
                break;
            }
        }
        if !client.is_empty() {
            peer.client = address(client);
        }
        Some(peer)
    }
}

/// `None` for an entry such as `unknown`: the client is then not the proxy, but has no address.
fn address(entry: &[u8]) -> Option<SocketAddr> {
    let text = str::from_utf8(entry).ok()?;
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    bare.parse().map(|ip: IpAddr| (ip, 0).into()).or_else(|_| text.parse()).ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::ConnectionInfo;
    use crate::listen::Address;

    fn client(proxies: &TrustedProxies, lines: &[&[u8]]) -> Option<String> {
        let proxy = SocketAddr::from(([127, 0, 0, 1], 9));
        let connection = Arc::new(ConnectionInfo::new(Address::Tcp(proxy), None));
        let peer = Peer { client: Some(proxy), secure: false, connection };
        let values = lines.iter().filter_map(|line| HeaderValue::from_bytes(line).ok());
        let headers = values.map(|value| (FORWARDED_FOR.clone(), value)).collect();
        proxies.apply(&headers, &peer).unwrap_or(peer).client.map(|client| client.to_string())
    }

    #[test]
    fn the_client_is_the_rightmost_untrusted_entry() {
        let check = |lines: &[&[u8]]| client(&TrustedProxies::default(), lines);
        assert_eq!(check(&[b"192.0.2.1, 192.0.2.2", b"::1"]).unwrap(), "192.0.2.2:0");
        assert_eq!(check(&[b"192.0.2.7:5000, 127.0.0.1:80"]).unwrap(), "192.0.2.7:5000");
        assert_eq!(check(&[b"[2001:db8::1]:5000"]).unwrap(), "[2001:db8::1]:5000");
        assert_eq!(check(&[b"::1, 127.0.0.1"]).unwrap(), "[::1]:0");
        assert_eq!(check(&[b""]).unwrap(), "127.0.0.1:9");
        assert_eq!(check(&[b"192.0.2.1, unknown"]), None);
        assert_eq!(client(&TrustedProxies::All, &[b"192.0.2.1, x"]).unwrap(), "192.0.2.1:0");
    }

    #[test]
    fn nothing_left_of_an_untrusted_entry_matters() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let alphabet = b"0123456789af.:[],% \t\xff";
            let mut line: Vec<u8> =
                (0..rng.usize(..40)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
            client(&TrustedProxies::All, &[&line]);
            line.extend(b",192.0.2.9");
            assert_eq!(client(&TrustedProxies::default(), &[&line]).unwrap(), "192.0.2.9:0");
        }
    }
}
