//! Building the scope of a request.

mod headers;
mod recycled;

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};

use http::request::Parts;
use http::{Method, Version};
use percent_encoding::percent_decode_str;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString, PyTuple};
use pyo3::{intern, prelude::*};
use servery_cli::Settings;
use servery_server::Peer;
use servery_server::listen::Address;

use self::headers::Headers;
use self::recycled::Recycled;
use crate::tls::TlsExtension;

/// The lifespan's state dict. It stays empty for an app that has no lifespan.
#[derive(Default)]
pub struct LifespanState(pub OnceLock<Py<PyDict>>);

/// Clients whose `(host, port)` is kept.
const CLIENT_SLOTS: usize = 256;
const HOST_SLOTS: usize = 64;

/// In the order that apps are used to seeing them.
const KEYS: [&str; 12] = [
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

/// Makes scopes by copying a template, which is faster than filling a new dict.
pub struct Scopes {
    /// It keeps those objects of the last request that tend to repeat. All but two are immutable.
    template: Py<PyDict>,
    last: Last,
    state: Arc<LifespanState>,
    asgi: Recycled,
    http2_extensions: Recycled,
    /// What goes before each path: `--root-path`, unless the proxy leaves that in.
    prefix: String,
    offers_pathsend: bool,
    headers: Headers,
    clients: Cache<SocketAddr, PyTuple>,
    hosts: Cache<IpAddr, PyString>,
    tls: TlsExtension,
}

/// What the template's values were made from.
#[derive(Default)]
struct Last {
    protocol: Option<(Version, bool)>,
    method: Option<Method>,
    path: Option<String>,
    server: Option<Address>,
    client: Option<SocketAddr>,
}

/// A clash between two keys only costs the object that the cache would have saved.
struct Cache<K, V>(Vec<Option<(K, Py<V>)>>);

impl<K: PartialEq, V> Cache<K, V> {
    fn new(slots: usize) -> Self {
        Self(std::iter::repeat_with(|| None).take(slots.next_power_of_two()).collect())
    }

    #[inline]
    fn get<'py>(
        &mut self,
        py: Python<'py>,
        key: K,
        hash: usize,
        make: impl FnOnce() -> PyResult<Bound<'py, V>>,
    ) -> PyResult<&Bound<'py, V>> {
        let mask = self.0.len() - 1;
        let slot = &mut self.0[hash & mask];
        let entry = match slot.take() {
            Some(entry) if entry.0 == key => entry,
            _ => (key, make()?.unbind()),
        };
        Ok(slot.insert(entry).1.bind(py))
    }
}

impl Scopes {
    pub fn new(py: Python<'_>, settings: &Settings, state: Arc<LifespanState>) -> PyResult<Self> {
        // From 2.4, Starlette stops listening for disconnects, so an idle stream would never end.
        let asgi = [("version", Some("3.0")), ("spec_version", Some("2.3"))];
        let template = KEYS.map(|key| (PyString::intern(py, key), py.None())).into_py_dict(py)?;
        template.set_item("type", intern!(py, "http"))?;
        template.set_item("root_path", &settings.root_path)?;
        template.set_item("query_string", PyBytes::new(py, b""))?;
        Ok(Self {
            template: template.unbind(),
            last: Last::default(),
            state,
            asgi: Recycled::new(py, "asgi", &asgi),
            http2_extensions: Recycled::new(py, "extensions", &[("http.response.trailers", None)]),
            prefix: settings.path_prefix().into(),
            offers_pathsend: settings.pathsend,
            headers: Headers::new(),
            clients: Cache::new(CLIENT_SLOTS),
            hosts: Cache::new(HOST_SLOTS),
            tls: TlsExtension::default(),
        })
    }

    /// No other request has any container that is in it, since apps write to them.
    #[inline]
    pub fn http<'py>(
        &mut self,
        py: Python<'py>,
        head: &Parts,
        peer: &Peer,
    ) -> PyResult<Bound<'py, PyDict>> {
        self.update_template(py, head, peer)?;
        let scope = self.template.bind(py).copy()?;
        scope.set_item(intern!(py, "headers"), self.headers.list(py, head)?)?;
        if let Some(query) = head.uri.query() {
            scope.set_item(intern!(py, "query_string"), PyBytes::new(py, query.as_bytes()))?;
        }
        if let Some(state) = self.state.0.get() {
            scope.set_item(intern!(py, "state"), state.bind(py).copy()?)?;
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
    fn update_template(&mut self, py: Python<'_>, head: &Parts, peer: &Peer) -> PyResult<()> {
        let template = self.template.bind(py).clone();
        self.asgi.place(&template)?;
        match head.version {
            Version::HTTP_2 => self.http2_extensions.place(&template)?,
            _ => self.http2_extensions.remove(&template)?,
        }
        if self.last.protocol != Some((head.version, peer.secure)) {
            self.last.protocol = None;
            let version = match head.version {
                Version::HTTP_10 => intern!(py, "1.0"),
                Version::HTTP_11 => intern!(py, "1.1"),
                _ => intern!(py, "2"),
            };
            let scheme = if peer.secure { intern!(py, "https") } else { intern!(py, "http") };
            template.set_item(intern!(py, "http_version"), version)?;
            template.set_item(intern!(py, "scheme"), scheme)?;
            self.last.protocol = Some((head.version, peer.secure));
        }
        if self.last.method.as_ref() != Some(&head.method) {
            let method = match head.method {
                Method::GET => intern!(py, "GET"),
                Method::POST => intern!(py, "POST"),
                _ => &PyString::new(py, &head.method.as_str().to_ascii_uppercase()),
            };
            template.set_item(intern!(py, "method"), method)?;
            self.last.method = Some(head.method.clone());
        }
        let path = head.uri.path();
        if self.last.path.as_deref() != Some(path) {
            let mut last = self.last.path.take().unwrap_or_default();
            template.set_item(intern!(py, "path"), &*self.prefixed(decode(path)))?;
            let raw_path = PyBytes::new(py, self.prefixed(path.into()).as_bytes());
            template.set_item(intern!(py, "raw_path"), raw_path)?;
            path.clone_into(&mut last);
            self.last.path = Some(last);
        }
        if self.last.client != peer.client {
            let client = peer.client.map(|client| self.address(py, client)).transpose()?;
            template.set_item(intern!(py, "client"), client)?;
            self.last.client = peer.client;
        }
        let local = &peer.connection.local;
        if self.last.server.as_ref() != Some(local) {
            let server = match local {
                Address::Tcp(address) => self.address(py, *address)?,
                Address::Unix(path) => &(path.as_os_str(), py.None()).into_pyobject(py)?,
            };
            template.set_item(intern!(py, "server"), server)?;
            self.last.server = Some(local.clone());
        }
        Ok(())
    }

    #[inline]
    fn prefixed<'a>(&self, path: Cow<'a, str>) -> Cow<'a, str> {
        if self.prefix.is_empty() { path } else { [&self.prefix, &*path].concat().into() }
    }

    #[inline]
    fn address<'py>(
        &mut self,
        py: Python<'py>,
        address: SocketAddr,
    ) -> PyResult<&Bound<'py, PyTuple>> {
        let (ip, port) = (address.ip(), address.port());
        let hash = match ip {
            IpAddr::V4(ip) => ip.to_bits() as usize,
            IpAddr::V6(ip) => ip.to_bits() as usize,
        };
        // Linux gives its clients even ports.
        self.clients.get(py, address, hash ^ usize::from(port / 2), || {
            let host = self.hosts.get(py, ip, hash, || Ok(PyString::new(py, &ip.to_string())))?;
            (host, port).into_pyobject(py)
        })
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
