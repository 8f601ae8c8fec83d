//! Why the TLS files cannot be used, and what to do about it.

use std::io;
use std::path::{Path, PathBuf};

/// Unusable TLS settings. It displays the cause, and [`help`](Self::help) gives the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct TlsError(#[from] Cause);

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("the TLS file {0:?} {1}")]
    File(PathBuf, Flaw),
    #[error("the private key in {key:?} does not match the first certificate in {certificate:?}")]
    Mismatch { key: PathBuf, certificate: PathBuf },
    #[error("client certificates are asked for, but there is no CA file to verify them with")]
    NoAuthorities,
    #[error("the cipher string {0:?} selects no supported cipher")]
    NoCiphers(String),
    #[error("cannot set up TLS: {0}")]
    Rustls(#[from] rustls::Error),
}

/// What is wrong with one file.
#[derive(Debug, thiserror::Error)]
pub(super) enum Flaw {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is empty")]
    Empty,
    #[error("is not in PEM format")]
    NotPem,
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("holds no certificate")]
    NoCertificate,
    #[error("holds no private key")]
    NoKey,
    #[error("holds an encrypted key, and no password was given")]
    NoPassword,
    #[error("holds an encrypted key that the password does not open")]
    WrongPassword,
    #[error("holds a key encrypted with an unsupported scheme")]
    UnsupportedEncryption,
    #[error("holds a key that is damaged or of an unsupported kind")]
    UnsupportedKey,
}

impl Flaw {
    pub(super) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(super) fn at(self, path: &Path) -> Cause {
        Cause::File(path.into(), self)
    }

    fn help(&self) -> &'static str {
        match self {
            Self::Unreadable(_) => "check the path, and that this user may read the file",
            Self::NotPem => {
                "convert it, with `openssl x509 -inform der`, `openssl pkey -inform der` or \
                 `openssl pkcs12 -nodes`"
            }
            Self::Empty | Self::Damaged(_) => "copy or export the file again, whole",
            Self::NoCertificate => "give a file with a `BEGIN CERTIFICATE` section",
            Self::NoKey => "give the file with the `PRIVATE KEY` section as --ssl-keyfile",
            Self::NoPassword | Self::WrongPassword => {
                "give the key's password as --ssl-keyfile-password"
            }
            Self::UnsupportedEncryption => {
                "convert it with `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`"
            }
            Self::UnsupportedKey => {
                "use an RSA key of 2048 to 4096 bits, or a P-256, P-384 or Ed25519 key"
            }
        }
    }
}

impl TlsError {
    /// What the user can do about it.
    pub fn help(&self) -> &'static str {
        match &self.0 {
            Cause::File(_, flaw) => flaw.help(),
            Cause::Mismatch { .. } => {
                "give the key that the certificate was issued for, and put the server's own \
                 certificate first in the chain"
            }
            Cause::NoAuthorities => "give the clients' CA certificate as --ssl-ca-certs",
            Cause::NoCiphers(_) | Cause::Rustls(_) => {
                "leave --ssl-ciphers out, or include `ECDHE+AESGCM` or `ECDHE+CHACHA20`"
            }
        }
    }
}
