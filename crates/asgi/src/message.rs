//! Reading the messages that an app sends.

use std::cell::Cell;
use std::fmt::Display;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyDict, PyList, PyMapping, PyMemoryView, PyString, PyTuple};
use pyo3::{intern, prelude::*};

use crate::cursor::Cursor;

/// Larger bodies are lent to the connection instead of copied.
const COPY_LIMIT: usize = 16 * 1024;
/// Most responses have one of these, which need neither a check nor a copy.
static USUAL_TYPES: [HeaderValue; 4] = [
    HeaderValue::from_static("application/json"),
    HeaderValue::from_static("text/html; charset=utf-8"),
    HeaderValue::from_static("text/plain"),
    HeaderValue::from_static("text/plain; charset=utf-8"),
];

pub struct Message<'py> {
    fields: Bound<'py, PyDict>,
    kind: Bound<'py, PyString>,
    /// Keys that have not been read. At zero, any other key is known to be missing.
    unread: Cell<usize>,
    cursor: Cursor,
}

/// The error for a message that is wrong at this point, or wrong in itself.
#[cold]
pub fn refuse<T>(reason: impl Display) -> PyResult<T> {
    Err(PyRuntimeError::new_err(reason.to_string()))
}

#[cold]
pub fn wrong_type(what: &str, expected: &str, value: &Bound<'_, PyAny>) -> PyErr {
    let found = value.get_type().name().map(|name| name.to_string()).unwrap_or_default();
    PyTypeError::new_err(format!("{what} must be {expected}, not {found}"))
}

impl<'py> Message<'py> {
    #[inline]
    pub fn new(message: &Bound<'py, PyAny>) -> PyResult<Self> {
        let fields = match message.cast::<PyDict>() {
            Ok(fields) => fields.clone(),
            Err(_) => {
                let mapping = message
                    .cast::<PyMapping>()
                    .map_err(|_| wrong_type("an ASGI message", "a dict", message))?;
                let fields = PyDict::new(message.py());
                fields.update(mapping)?;
                fields
            }
        };
        let cursor = Cursor::default();
        let Some(kind) = find(&fields, &cursor, intern!(message.py(), "type"))? else {
            return refuse("an ASGI message needs a 'type'");
        };
        let kind = kind
            .cast_into()
            .map_err(|error| wrong_type("a message's type", "str", &error.into_inner()))?;
        Ok(Self { unread: Cell::new(fields.len() - 1), fields, kind, cursor })
    }

    #[inline]
    pub fn py(&self) -> Python<'py> {
        self.fields.py()
    }

    #[inline]
    pub fn kind(&self) -> PyResult<&str> {
        self.kind.to_str()
    }

    /// `None` for a key that is missing, or is `None`. Ask for each key once.
    #[inline]
    pub fn get(&self, key: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
        if self.unread.get() == 0 {
            return Ok(None);
        }
        let value = find(&self.fields, &self.cursor, key)?;
        self.unread.set(self.unread.get() - usize::from(value.is_some()));
        Ok(value.filter(|value| !value.is_none()))
    }

    pub fn require(&self, key: &Bound<'py, PyString>) -> PyResult<Bound<'py, PyAny>> {
        self.get(key)?.map_or_else(|| refuse(format_args!("'{}' needs a '{key}'", self.kind)), Ok)
    }

    #[inline]
    pub fn flag(&self, key: &Bound<'py, PyString>) -> PyResult<bool> {
        self.get(key)?.map_or(Ok(false), |flag| flag.is_truthy())
    }

    #[inline]
    pub fn status(&self) -> PyResult<StatusCode> {
        let status = self.require(intern!(self.py(), "status"))?;
        let number: i64 = status.extract().map_err(|_| wrong_type("status", "an int", &status))?;
        match number.try_into().map(StatusCode::from_u16) {
            Ok(Ok(status)) if number >= 200 => Ok(status),
            _ => refuse(format_args!("status must be from 200 to 999, not {number}")),
        }
    }

    /// Adds the message's `headers` to `map`, and returns their `content-length`.
    #[inline]
    pub fn headers(&self, map: &mut HeaderMap) -> PyResult<Option<u64>> {
        let mut length = None;
        let Some(headers) = self.get(intern!(self.py(), "headers"))? else { return Ok(None) };
        let mut add = |pair: Bound<'py, PyAny>| {
            let (name, value) = header(&pair)?;
            if name == CONTENT_LENGTH {
                match (whole_number(value.as_bytes()), length) {
                    (Some(number), None) => length = Some(number),
                    (Some(number), Some(earlier)) if number == earlier => return Ok(()),
                    _ => {
                        return refuse(format_args!(
                            "content-length must be one whole number, not {value:?}"
                        ));
                    }
                }
            }
            // Framing is the server's business.
            if name != TRANSFER_ENCODING && map.try_append(name, value).is_err() {
                return refuse("the message has too many headers");
            }
            Ok(())
        };
        match headers.cast_exact::<PyList>() {
            Ok(list) => list.iter().try_for_each(add)?,
            Err(_) => headers.try_iter()?.try_for_each(|pair| add(pair?))?,
        }
        Ok(length)
    }
}

/// Apps write their keys as literals, in the order in which they are read.
#[inline(always)]
fn find<'py>(
    fields: &Bound<'py, PyDict>,
    cursor: &Cursor,
    key: &Bound<'py, PyString>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    cursor.next_if(fields, key).map_or_else(|| fields.get_item(key), |value| Ok(Some(value)))
}

#[inline]
fn header(pair: &Bound<'_, PyAny>) -> PyResult<(HeaderName, HeaderValue)> {
    if let Ok([name, value]) = pair.cast::<PyTuple>().map(|pair| pair.as_slice())
        && let (Ok(name), Ok(value)) = (name.cast_exact(), value.cast_exact())
    {
        return checked_header(name, value);
    }
    let [name, value] =
        pair.extract().map_err(|_| wrong_type("a header", "a pair of bytes", pair))?;
    checked_header(&bytes(name, "a header's name")?, &bytes(value, "a header's value")?)
}

#[inline(always)]
fn checked_header(
    name: &Bound<'_, PyBytes>,
    value: &Bound<'_, PyBytes>,
) -> PyResult<(HeaderName, HeaderValue)> {
    let name = match name.as_bytes() {
        // Nearly every response has these two, which spares most of the parsing.
        b"content-length" => CONTENT_LENGTH,
        b"content-type" => CONTENT_TYPE,
        other => HeaderName::from_bytes(other)
            .or_else(|_| refuse(format_args!("{name:?} is no valid header name")))?,
    };
    if let Some(known) = USUAL_TYPES.iter().find(|known| known.as_bytes() == value.as_bytes()) {
        return Ok((name, known.clone()));
    }
    match HeaderValue::from_bytes(trim_blanks(value.as_bytes())) {
        Ok(value) => Ok((name, value)),
        Err(_) => refuse(format_args!(
            "the value of the header {name} has a line break or a control character"
        )),
    }
}

#[inline]
fn whole_number(digits: &[u8]) -> Option<u64> {
    digits.first()?;
    digits.iter().try_fold(0u64, |number, digit| {
        number.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    })
}

/// HTTP/2 forbids them at the ends of a value.
#[inline]
fn trim_blanks(mut value: &[u8]) -> &[u8] {
    while let [b' ' | b'\t', rest @ ..] | [rest @ .., b' ' | b'\t'] = value {
        value = rest;
    }
    value
}

/// Exactly `bytes`. Any other buffer is copied, since the app may change it once `send()` returns.
#[inline]
pub fn bytes<'py>(value: Bound<'py, PyAny>, what: &str) -> PyResult<Bound<'py, PyBytes>> {
    value.cast_into_exact().or_else(|error| {
        let value = error.into_inner();
        let view = PyMemoryView::from(&value).map_err(|_| wrong_type(what, "bytes", &value))?;
        Ok(view.call_method0(intern!(value.py(), "tobytes"))?.cast_into()?)
    })
}

/// The same bytes without a copy, if there are enough of them to pay for that.
#[inline]
pub fn lend(bytes: &Bound<'_, PyBytes>) -> Option<Bytes> {
    (bytes.as_bytes().len() > COPY_LIMIT)
        .then(|| Bytes::from_owner(PyBackedBytes::from(bytes.clone())))
}
