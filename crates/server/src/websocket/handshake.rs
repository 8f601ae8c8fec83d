//! The opening handshake (RFC 6455, section 4.2).

use http::header::{
    CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::alarm::Alarm;
use super::deflate::Deflate;
use super::{Config, WebSocket};

/// Whether a request asks for a WebSocket. It may still be a bad handshake.
pub fn is_upgrade(headers: &HeaderMap) -> bool {
    let has = |name, token| list(headers, name).any(|item| item.eq_ignore_ascii_case(token));
    headers.contains_key(UPGRADE) && has(UPGRADE, "websocket") && has(CONNECTION, "upgrade")
}

/// The subprotocols that a request offers, in its order of preference.
pub fn subprotocols(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    list(headers, SEC_WEBSOCKET_PROTOCOL)
}

/// The items of a comma-separated header, over all its lines.
fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// A valid request for a WebSocket. To deny it, drop it and send any other response.
#[derive(Debug)]
pub struct Handshake {
    accept: HeaderValue,
    deflate: Option<Deflate>,
    upgrade: OnUpgrade,
    config: Config,
}

/// What is wrong with a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("a WebSocket handshake needs `Upgrade: websocket` and `Connection: upgrade`")]
    NoUpgrade,
    #[error("a WebSocket handshake must be a GET request over HTTP/1.1")]
    RequestLine,
    #[error("a WebSocket handshake needs one `Sec-WebSocket-Key` of 16 bytes in base64")]
    Key,
    #[error("a WebSocket handshake needs `Sec-WebSocket-Version: 13`")]
    Version,
}

impl Handshake {
    /// Checks the request, and takes hyper's upgrade out of its extensions.
    pub fn from_request(request: &mut Parts, config: &Config) -> Result<Self, Rejection> {
        let headers = &request.headers;
        if !is_upgrade(headers) {
            return Err(Rejection::NoUpgrade);
        }
        if request.method != Method::GET || request.version != Version::HTTP_11 {
            return Err(Rejection::RequestLine);
        }
        if !list(headers, SEC_WEBSOCKET_VERSION).eq(["13"]) {
            return Err(Rejection::Version);
        }
        let mut keys = list(headers, SEC_WEBSOCKET_KEY);
        let key = keys.next().filter(|key| is_key(key) && keys.next().is_none());
        let accept =
            tungstenite::handshake::derive_accept_key(key.ok_or(Rejection::Key)?.as_bytes());
        let mut offers = list(headers, SEC_WEBSOCKET_EXTENSIONS).filter(|_| config.deflate);
        Ok(Self {
            accept: accept.try_into().expect("base64 is a valid header value"),
            deflate: offers.find_map(Deflate::from_offer),
            upgrade: request.extensions.remove().ok_or(Rejection::NoUpgrade)?,
            config: *config,
        })
    }

    /// The 101 that accepts the request.
    pub fn response<B: Default>(&self, subprotocol: Option<HeaderValue>) -> Response<B> {
        let mut response = Response::new(B::default());
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let headers = response.headers_mut();
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(SEC_WEBSOCKET_ACCEPT, self.accept.clone());
        headers.extend(subprotocol.map(|name| (SEC_WEBSOCKET_PROTOCOL, name)));
        headers.extend(self.deflate.map(|deflate| (SEC_WEBSOCKET_EXTENSIONS, deflate.answer())));
        response
    }

    /// Waits until the 101 has been written. Once `stop` resolves, the socket closes with 1012.
    pub fn upgrade(
        self,
        stop: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = hyper::Result<WebSocket>> + Send {
        let Self { upgrade, deflate, config, .. } = self;
        let stop = Alarm::new(stop);
        async move { Ok(WebSocket::new(TokioIo::new(upgrade.await?), &config, deflate, stop)) }
    }
}

fn is_key(key: &str) -> bool {
    let is_base64 = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/';
    key.strip_suffix("==").is_some_and(|digits| digits.len() == 22 && digits.bytes().all(is_base64))
}

impl Rejection {
    /// A 400, or a 426 that names the version we speak, with the cause as its text.
    pub fn response<B: From<String>>(self) -> Response<B> {
        let mut response = Response::new(B::from(format!("{self}\n")));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        *response.status_mut() = if self == Self::Version {
            headers.insert(SEC_WEBSOCKET_VERSION, HeaderValue::from(13));
            StatusCode::UPGRADE_REQUIRED
        } else {
            StatusCode::BAD_REQUEST
        };
        response
    }
}
