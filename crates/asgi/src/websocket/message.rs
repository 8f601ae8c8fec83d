//! ASGI's WebSocket scope and messages, to and from the transport's types.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, SEC_WEBSOCKET_EXTENSIONS};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use pyo3::types::{PyBytes, PyDict, PyString};
use pyo3::{intern, prelude::*};
use servery_server::Peer;
use servery_server::websocket::{self, Close, Message as Data};

use crate::message::{self, Message, refuse, wrong_type};
use crate::scope::offer;

/// Turns the scope of a handshake's request into that of its socket.
pub fn adapt_scope(scope: &Bound<'_, PyDict>, head: &Parts, peer: &Peer) -> PyResult<()> {
    let py = scope.py();
    let scheme = if peer.secure { intern!(py, "wss") } else { intern!(py, "ws") };
    let subprotocols: Vec<_> = websocket::subprotocols(&head.headers).collect();
    scope.set_item(intern!(py, "type"), intern!(py, "websocket"))?;
    scope.set_item(intern!(py, "scheme"), scheme)?;
    scope.set_item(intern!(py, "subprotocols"), subprotocols)?;
    scope.del_item(intern!(py, "method"))?;
    // From 2.4, `send()` raises on a closed socket, which Starlette turns into a disconnect.
    let asgi = scope.as_any().get_item(intern!(py, "asgi"))?;
    asgi.set_item(intern!(py, "spec_version"), intern!(py, "2.4"))?;
    if let Some(extensions) = scope.get_item(intern!(py, "extensions"))? {
        extensions.call_method1("pop", (intern!(py, "http.response.pathsend"), py.None()))?;
    }
    offer(scope, intern!(py, "websocket.http.response"), PyDict::new(py))
}

pub fn connect(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
    event(intern!(py, "websocket.connect"))
}

/// Like uvicorn's, it has only the key of its kind, since apps ask `"text" in message`.
pub fn receive<'py>(py: Python<'py>, data: &Data) -> PyResult<Bound<'py, PyDict>> {
    let message = event(intern!(py, "websocket.receive"))?;
    match data {
        Data::Text(text) => message.set_item(intern!(py, "text"), text.as_str())?,
        Data::Binary(bytes) => message.set_item(intern!(py, "bytes"), PyBytes::new(py, bytes))?,
    }
    Ok(message)
}

pub fn disconnect<'py>(py: Python<'py>, close: &Close) -> PyResult<Bound<'py, PyDict>> {
    let message = event(intern!(py, "websocket.disconnect"))?;
    message.set_item(intern!(py, "code"), close.code)?;
    message.set_item(intern!(py, "reason"), close.reason.as_str())?;
    Ok(message)
}

fn event<'py>(kind: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyDict>> {
    let message = PyDict::new(kind.py());
    message.set_item(intern!(kind.py(), "type"), kind)?;
    Ok(message)
}

/// The subprotocol and the extra headers of `websocket.accept`.
pub fn acceptance(message: &Message<'_>) -> PyResult<(Option<HeaderValue>, HeaderMap)> {
    let mut headers = HeaderMap::new();
    message.headers(&mut headers)?;
    // They would describe a framing that the socket does not have.
    headers.remove(CONTENT_LENGTH);
    headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    let name = text(message, intern!(message.py(), "subprotocol"))?.filter(|name| !name.is_empty());
    match name.as_deref().map(HeaderValue::from_str).transpose() {
        Ok(subprotocol) => Ok((subprotocol, headers)),
        Err(_) => refuse("the subprotocol has a line break or a control character"),
    }
}

/// The content of `websocket.send`.
pub fn data(message: &Message<'_>) -> PyResult<Data> {
    if let Some(bytes) = message.get(intern!(message.py(), "bytes"))? {
        let bytes = message::bytes(bytes, "'bytes'")?;
        let copy = || Bytes::copy_from_slice(bytes.as_bytes());
        return Ok(Data::Binary(message::lend(&bytes).unwrap_or_else(copy)));
    }
    match text(message, intern!(message.py(), "text"))? {
        Some(text) => Ok(Data::Text(text.into())),
        None => refuse("'websocket.send' needs 'bytes' or 'text'"),
    }
}

/// The code and reason of `websocket.close`.
pub fn close(message: &Message<'_>) -> PyResult<Close> {
    let code = match message.get(intern!(message.py(), "code"))? {
        Some(code) => code.extract().map_err(|_| wrong_type("'code'", "an int", &code))?,
        None => i64::from(Close::NORMAL.code),
    };
    if !(1000..5000).contains(&code) {
        return refuse(format_args!("a close code must be from 1000 to 4999, not {code}"));
    }
    let reason = text(message, intern!(message.py(), "reason"))?.unwrap_or_default();
    Ok(Close { code: code as u16, reason: reason.into() })
}

fn text<'py>(message: &Message<'py>, key: &Bound<'py, PyString>) -> PyResult<Option<String>> {
    let Some(value) = message.get(key)? else { return Ok(None) };
    let text =
        value.cast::<PyString>().map_err(|_| wrong_type(&format!("'{key}'"), "str", &value))?;
    Ok(Some(text.to_str()?.to_owned()))
}
