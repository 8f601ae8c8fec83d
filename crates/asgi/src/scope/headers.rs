//! A scope's `headers`, made as far as possible of objects that earlier requests left behind.

use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::{HeaderName, Method, Version};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList, PyTuple};

/// A clash between two names only costs the objects that the cache would have saved.
const SLOTS: usize = 128;

/// Prefixes of headers that are the same for many requests and hold no secret. Others are neither
/// kept nor compared with another client's.
const COMMON: [&str; 11] = [
    "accept",
    "cache-control",
    "connection",
    "content-type",
    "host",
    "origin",
    "priority",
    "sec-ch-",
    "sec-fetch-",
    "user-agent",
    "x-forwarded-proto",
];

pub struct Headers {
    known: Box<[Option<Known>; SLOTS]>,
    /// Empty between requests. It lets the list be made at its final size.
    pairs: Vec<Py<PyTuple>>,
}

struct Known {
    name: HeaderName,
    object: Py<PyBytes>,
    is_common: bool,
    /// The value that it last had, and the pair made of that.
    last: Option<(Py<PyBytes>, Py<PyTuple>)>,
}

impl Headers {
    pub fn new() -> Self {
        Self { known: Box::new([const { None }; SLOTS]), pairs: Vec::new() }
    }

    #[inline]
    pub fn list<'py>(&mut self, py: Python<'py>, head: &Parts) -> PyResult<Bound<'py, PyList>> {
        self.pairs.clear();
        let is_http2 = head.version == Version::HTTP_2;
        // An absolute target, which is how HTTP/2's `:authority` arrives, outranks `host`.
        let authority = head.uri.authority().filter(|_| is_http2 || head.method != Method::CONNECT);
        if let Some(authority) = authority {
            let without_user = authority.as_str().as_bytes().rsplit(|byte| *byte == b'@').next();
            self.add(py, &HOST, without_user.unwrap_or_default())?;
        }
        let mut cookies = Vec::new();
        for (name, value) in &head.headers {
            if is_http2 && name == COOKIE {
                cookies.push(value.as_bytes());
            } else if !(authority.is_some() && name == HOST) {
                self.add(py, name, value.as_bytes())?;
            }
        }
        if !cookies.is_empty() {
            self.add(py, &COOKIE, &cookies.join(&b"; "[..]))?;
        }
        PyList::new(py, self.pairs.drain(..).map(|pair| pair.into_bound(py)))
    }

    #[inline]
    fn add(&mut self, py: Python<'_>, name: &HeaderName, value: &[u8]) -> PyResult<()> {
        let text = name.as_str().as_bytes();
        let hash = text.len() * 7 + usize::from(text[0]) + usize::from(text[text.len() - 1]) * 3;
        let known = match &mut self.known[hash % SLOTS] {
            Some(known) if known.name == name => known,
            slot => slot.insert(Known {
                name: name.clone(),
                object: PyBytes::new(py, text).unbind(),
                is_common: COMMON.iter().any(|prefix| name.as_str().starts_with(prefix)),
                last: None,
            }),
        };
        let pair = match &known.last {
            Some((last, pair)) if last.as_bytes(py) == value => pair.clone_ref(py),
            _ => {
                let value = PyBytes::new(py, value);
                let pair = (&known.object, &value).into_pyobject(py)?.unbind();
                known.last = known.is_common.then(|| (value.unbind(), pair.clone_ref(py)));
                pair
            }
        };
        self.pairs.push(pair);
        Ok(())
    }
}
