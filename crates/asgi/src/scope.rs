//! Building the scope of a request.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::OnceLock;

use http::header::{COOKIE, HOST};
use http::request::Parts;
use http::{HeaderName, Method, Version};
use percent_encoding::percent_decode_str;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyList, PyString, PyTuple};
use pyo3::{intern, prelude::*};
use servery_cli::Settings;
use servery_server::listen::Address;
use servery_server::{Peer, State};

use crate::tls::TlsExtension;

/// The lifespan's state dict. It stays empty for an app that has no lifespan.
#[derive(Default)]
pub struct LifespanState(pub OnceLock<Py<PyDict>>);

/// Slots in each cache. A clash only costs the object that the cache would have saved.
const SLOTS: usize = 64;

/// Objects that many requests have in common, all of them immutable.
pub struct Scopes {
    /// A plain HTTP/1.1 GET. Copying it is faster than filling a new dict.
    template: Py<PyDict>,
    asgi: Py<PyDict>,
    /// What goes before each path: `--root-path`, unless the proxy leaves that in.
    prefix: String,
    offers_pathsend: bool,
    names: Cache<HeaderName, PyBytes>,
    hosts: Cache<IpAddr, PyString>,
    server: Option<Address>,
    tls: TlsExtension,
}

struct Cache<K, V>([Option<(K, Py<V>)>; SLOTS]);

impl<K: Clone + PartialEq, V> Cache<K, V> {
    fn new() -> Self {
        Self([const { None }; SLOTS])
    }

    #[inline]
    fn get<'py>(
        &mut self,
        py: Python<'py>,
        key: &K,
        hash: usize,
        make: impl FnOnce() -> Bound<'py, V>,
    ) -> Bound<'py, V> {
        match &mut self.0[hash % SLOTS] {
            Some((known, value)) if known == key => value.bind(py).clone(),
            slot => slot.insert((key.clone(), make().unbind())).1.bind(py).clone(),
        }
    }
}

impl Scopes {
    pub fn new(py: Python<'_>, settings: &Settings) -> PyResult<Self> {
        // From 2.4, Starlette stops listening for disconnects, so an idle stream would never end.
        let asgi = [(intern!(py, "version"), "3.0"), (intern!(py, "spec_version"), "2.3")]
            .into_py_dict(py)?;
        let template = PyDict::new(py);
        let keys = [
            "type",
            "asgi",
            "http_version",
            "server",
            "client",
            "scheme",
            "method",
            "root_path",
            "path",
            "raw_path",
            "query_string",
            "headers",
        ];
        for key in keys {
            template.set_item(PyString::intern(py, key), py.None())?;
        }
        for (key, value) in [
            ("type", "http"),
            ("http_version", "1.1"),
            ("scheme", "http"),
            ("method", "GET"),
            ("root_path", &settings.root_path),
        ] {
            template.set_item(key, PyString::intern(py, value))?;
        }
        template.set_item("query_string", PyBytes::new(py, b""))?;
        Ok(Self {
            template: template.unbind(),
            asgi: asgi.unbind(),
            prefix: if settings.prepend_root_path {
                settings.root_path.clone()
            } else {
                String::new()
            },
            offers_pathsend: settings.pathsend,
            names: Cache::new(),
            hosts: Cache::new(),
            server: None,
            tls: TlsExtension::default(),
        })
    }

    /// Every container in it is new, since apps write to them.
    #[inline]
    pub fn http<'py>(&mut self, py: Python<'py>, head: &Parts) -> PyResult<Bound<'py, PyDict>> {
        let peer = head.extensions.get::<Peer>().expect("the server names every request's peer");
        self.set_server(py, &peer.connection.local)?;
        let scope = self.template.bind(py).copy()?;
        scope.set_item(intern!(py, "asgi"), self.asgi.bind(py).copy()?)?;
        match head.version {
            Version::HTTP_11 => {}
            Version::HTTP_10 => scope.set_item(intern!(py, "http_version"), intern!(py, "1.0"))?,
            _ => scope.set_item(intern!(py, "http_version"), intern!(py, "2"))?,
        }
        match head.method {
            Method::GET => {}
            Method::POST => scope.set_item(intern!(py, "method"), intern!(py, "POST"))?,
            _ => {
                scope.set_item(intern!(py, "method"), head.method.as_str().to_ascii_uppercase())?
            }
        }
        if peer.secure {
            scope.set_item(intern!(py, "scheme"), intern!(py, "https"))?;
        }
        if let Some(client) = peer.client {
            scope.set_item(intern!(py, "client"), self.address(py, client)?)?;
        }

        let path = head.uri.path();
        scope.set_item(intern!(py, "path"), &*self.prefixed(decode(path)))?;
        scope.set_item(
            intern!(py, "raw_path"),
            PyBytes::new(py, self.prefixed(path.into()).as_bytes()),
        )?;
        if let Some(query) = head.uri.query() {
            scope.set_item(intern!(py, "query_string"), PyBytes::new(py, query.as_bytes()))?;
        }
        scope.set_item(intern!(py, "headers"), self.headers(py, head)?)?;

        if let Some(state) =
            head.extensions.get::<State<LifespanState>>().and_then(|state| state.0.get())
        {
            scope.set_item(intern!(py, "state"), state.bind(py).copy()?)?;
        }
        if head.version == Version::HTTP_2 {
            offer(&scope, intern!(py, "http.response.trailers"), PyDict::new(py))?;
        }
        if let Some(tls) = &peer.connection.tls {
            offer(&scope, intern!(py, "tls"), self.tls.describe(py, tls)?)?;
        }
        if self.offers_pathsend {
            offer(&scope, intern!(py, "http.response.pathsend"), PyDict::new(py))?;
        }
        Ok(scope)
    }

    #[inline]
    fn prefixed<'a>(&self, path: Cow<'a, str>) -> Cow<'a, str> {
        if self.prefix.is_empty() { path } else { [&self.prefix, &*path].concat().into() }
    }

    /// The address seldom changes, so it is kept in the template.
    #[inline]
    fn set_server(&mut self, py: Python<'_>, local: &Address) -> PyResult<()> {
        if self.server.as_ref() == Some(local) {
            return Ok(());
        }
        let server = match local {
            Address::Tcp(address) => self.address(py, *address)?,
            Address::Unix(path) => (path.as_os_str(), py.None()).into_pyobject(py)?,
        };
        self.template.bind(py).set_item(intern!(py, "server"), &server)?;
        self.server = Some(local.clone());
        Ok(())
    }

    #[inline]
    fn address<'py>(
        &mut self,
        py: Python<'py>,
        address: SocketAddr,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let ip = address.ip();
        let hash = match ip {
            IpAddr::V4(ip) => ip.to_bits() as usize,
            IpAddr::V6(ip) => ip.to_bits() as usize,
        };
        let host = self.hosts.get(py, &ip, hash, || PyString::new(py, &ip.to_string()));
        (host, address.port()).into_pyobject(py)
    }

    #[inline]
    fn headers<'py>(&mut self, py: Python<'py>, head: &Parts) -> PyResult<Bound<'py, PyList>> {
        let list = PyList::empty(py);
        let mut add = |name: &HeaderName, value: &[u8]| {
            let text = name.as_str().as_bytes();
            let hash =
                text.len() * 7 + usize::from(text[0]) + usize::from(text[text.len() - 1]) * 3;
            let name = self.names.get(py, name, hash, || PyBytes::new(py, text));
            list.append((name, PyBytes::new(py, value)))
        };
        // An absolute target, which is how HTTP/2's `:authority` arrives, outranks `host`.
        let authority = head
            .uri
            .authority()
            .filter(|_| head.method != Method::CONNECT || head.version == Version::HTTP_2);
        if let Some(authority) = authority {
            add(&HOST, authority.as_str().as_bytes())?;
        }
        let mut cookies = Vec::new();
        for (name, value) in &head.headers {
            if head.version == Version::HTTP_2 && name == COOKIE {
                cookies.push(value.as_bytes());
            } else if !(authority.is_some() && name == HOST) {
                add(name, value.as_bytes())?;
            }
        }
        if !cookies.is_empty() {
            add(&COOKIE, &cookies.join(&b"; "[..]))?;
        }
        Ok(list)
    }
}

/// Lists an extension in a scope.
pub fn offer<'py>(
    scope: &Bound<'py, PyDict>,
    name: &Bound<'py, PyString>,
    details: Bound<'py, PyDict>,
) -> PyResult<()> {
    let key = intern!(scope.py(), "extensions");
    match scope.get_item(key)? {
        Some(extensions) => extensions.set_item(name, details),
        None => scope.set_item(key, [(name, details)].into_py_dict(scope.py())?),
    }
}

#[inline]
fn decode(path: &str) -> Cow<'_, str> {
    if path.contains('%') { percent_decode_str(path).decode_utf8_lossy() } else { path.into() }
}
