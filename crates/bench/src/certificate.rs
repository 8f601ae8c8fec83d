//! A throwaway certificate (ECDSA P-256) that servers present and clients verify.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

use crate::exchange::HOST;

pub struct Certificate(ClientConfig);

impl Certificate {
    /// Writes `cert.pem` and `key.pem` into `folder`.
    pub fn create(folder: &Path) -> Result<Self> {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = rcgen::CertificateParams::new([HOST.to_owned()])?.self_signed(&key)?;
        fs::write(folder.join("cert.pem"), certificate.pem())?;
        fs::write(folder.join("key.pem"), key.serialize_pem())?;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone())?;
        #[allow(deprecated, reason = "loopback traffic needs no post-quantum key exchange")]
        let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(config))
    }

    pub fn connector(&self, alpn: &str) -> TlsConnector {
        let mut config = self.0.clone();
        config.alpn_protocols = vec![alpn.into()];
        Arc::new(config).into()
    }
}
