//! TLS on rustls: loading the files, handshakes, and picking up renewals.
//!
//! ```no_run
//! use servery_server::tls::{Tls, TlsFiles};
//!
//! let files = TlsFiles { certfile: "server.pem".into(), ..TlsFiles::default() };
//! let tls = Tls::load(files, true)?;
//! # Ok::<(), servery_server::tls::TlsError>(())
//! ```

mod ciphers;
mod credentials;
mod error;
mod key;
mod pem_file;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fmt, fs, io};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsAcceptor;
pub use tokio_rustls::server::TlsStream;

use self::credentials::{Credentials, parse_certificate};
pub use self::error::TlsError;

/// How often the files are looked at. A renewal must also stay unchanged for this long, so that
/// a new certificate is not read together with the old key.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// The PEM files that TLS needs, and how to use them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// The server's certificate, followed by its intermediates.
    pub certfile: PathBuf,
    /// Its private key. `None` looks in `certfile`.
    pub keyfile: Option<PathBuf>,
    /// The password of an encrypted key.
    pub password: Option<String>,
    /// Whether clients are asked for a certificate.
    pub client_auth: ClientAuth,
    /// The authorities that client certificates must chain to.
    pub ca_certs: Option<PathBuf>,
    /// An OpenSSL cipher string that narrows the TLS 1.2 suites. `None` allows them all.
    pub ciphers: Option<String>,
}

/// Whether clients are asked for a certificate. One that is sent is always verified.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    /// They are not asked.
    #[default]
    None,
    /// They are asked, and may decline.
    Optional,
    /// A client without a certificate fails the handshake.
    Required,
}

/// What a handshake settled.
#[derive(Clone, Debug)]
pub struct TlsInfo {
    /// Whether ALPN chose `h2`.
    pub http2: bool,
    /// The protocol's number, such as `0x0304` for TLS 1.3.
    pub version: Option<u16>,
    /// The suite's IANA number, such as `0x1301`.
    pub cipher_suite: Option<u16>,
    /// The certificate we presented, as PEM.
    pub server_cert: Arc<str>,
    /// The client's verified chain as PEM, leaf first; empty if it sent none.
    pub client_cert_chain: Vec<String>,
    /// The subject of the client's certificate, as in RFC 4514.
    pub client_cert_name: Option<String>,
}

/// A loaded TLS configuration. Clones share it, so all of them see a renewal.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    files: TlsFiles,
    http2: bool,
    first_stamps: Vec<Stamp>,
    credentials: Mutex<Credentials>,
}

/// A file's inode, size and time of last change. `None` is a missing file, or a pipe.
type Stamp = Option<(u64, u64, i64, i64)>;

impl Tls {
    /// Reads and checks the files. `http2` offers `h2` through ALPN.
    pub fn load(mut files: TlsFiles, http2: bool) -> Result<Self, TlsError> {
        // The app may change directory before a renewal.
        let paths = [Some(&mut files.certfile), files.keyfile.as_mut(), files.ca_certs.as_mut()];
        for path in paths.into_iter().flatten() {
            if let Ok(absolute) = std::path::absolute(&*path) {
                *path = absolute;
            }
        }
        let first_stamps = files.stamps();
        let credentials = Mutex::new(Credentials::load(&files, http2)?);
        Ok(Self(Arc::new(Shared { files, http2, first_stamps, credentials })))
    }

    /// Performs the server's side of a handshake. The caller sets the deadline.
    pub async fn accept<IO>(&self, io: IO) -> io::Result<(TlsStream<IO>, TlsInfo)>
    where
        IO: AsyncRead + AsyncWrite + Unpin,
    {
        let Credentials { config, certificate, .. } = self.0.credentials.lock().clone();
        let stream = TlsAcceptor::from(config).accept(io).await?;
        let (_, session) = stream.get_ref();
        let chain = session.peer_certificates().unwrap_or_default();
        let leaf = chain.first().and_then(|der| parse_certificate(der).ok());
        let info = TlsInfo {
            http2: session.alpn_protocol() == Some(b"h2"),
            version: session.protocol_version().map(u16::from),
            cipher_suite: session.negotiated_cipher_suite().map(|suite| suite.suite().into()),
            server_cert: certificate,
            client_cert_chain: chain.iter().map(|der| pem_file::encode_certificate(der)).collect(),
            client_cert_name: leaf.map(|leaf| leaf.tbs_certificate().subject().to_string()),
        };
        Ok((stream, info))
    }

    /// Reloads the files whenever they change, until it is dropped. Open connections are kept.
    pub async fn watch(self) {
        self.warn_if_expired();
        let mut loaded = self.0.first_stamps.clone();
        let mut previous = loaded.clone();
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let stamps = self.0.files.stamps();
            if stamps != loaded && stamps == previous {
                loaded.clone_from(&stamps);
                let tls = self.clone();
                // Decrypting a key is slow on purpose.
                let _ = tokio::task::spawn_blocking(move || tls.reload()).await;
            }
            previous = stamps;
        }
    }

    fn reload(&self) {
        match Credentials::load(&self.0.files, self.0.http2).map_err(TlsError::from) {
            Ok(credentials) => {
                *self.0.credentials.lock() = credentials;
                tracing::info!("Reloaded the TLS certificate {:?}", self.0.files.certfile);
                self.warn_if_expired();
            }
            Err(error) => tracing::error!(
                help = error.help(),
                "Keeping the old TLS certificate and key: {error}"
            ),
        }
    }

    fn warn_if_expired(&self) {
        let expiry = self.0.credentials.lock().expiry;
        if expiry.to_system_time() < SystemTime::now() {
            tracing::warn!(
                help = "renew it; the new files are picked up without a restart",
                "The TLS certificate {:?} expired at {expiry}",
                self.0.files.certfile
            );
        }
    }
}

impl TlsFiles {
    fn key_path(&self) -> &Path {
        self.keyfile.as_ref().unwrap_or(&self.certfile)
    }

    /// Follows links, since certbot and Kubernetes renew by pointing a link elsewhere.
    fn stamps(&self) -> Vec<Stamp> {
        let paths = [Some(&self.certfile), self.keyfile.as_ref(), self.ca_certs.as_ref()];
        let stamp = |path| {
            let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        paths.into_iter().flatten().map(stamp).collect()
    }
}

/// Leaves the password out.
impl fmt::Debug for TlsFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsFiles")
            .field("certfile", &self.certfile)
            .field("keyfile", &self.keyfile)
            .field("client_auth", &self.client_auth)
            .field("ca_certs", &self.ca_certs)
            .field("ciphers", &self.ciphers)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tls").field(&self.0.files).finish()
    }
}
