//! One reading of the TLS files, as a rustls configuration.

use std::path::Path;
use std::sync::Arc;

use pem::Pem;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{RootCertStore, ServerConfig};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{Decode, Encode};
use x509_cert::time::Time;

use super::error::{Cause, Flaw};
use super::{ClientAuth, TlsFiles, ciphers, key, pem_file};

#[derive(Clone)]
pub(super) struct Credentials {
    pub config: Arc<ServerConfig>,
    /// The leaf, as PEM.
    pub certificate: Arc<str>,
    pub expiry: Time,
}

impl Credentials {
    pub fn load(files: &TlsFiles, http2: bool) -> Result<Self, Cause> {
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, but builds far faster")]
        let mut provider = ring::default_provider();
        if let Some(rules) = &files.ciphers {
            ciphers::narrow(&mut provider.cipher_suites, rules)?;
        }
        let provider = Arc::new(provider);

        let in_certfile = |flaw: Flaw| flaw.at(&files.certfile);
        let sections = pem_file::read(&files.certfile).map_err(in_certfile)?;
        let chain = certificates(&sections).map_err(in_certfile)?;
        let leaf = parse_certificate(&chain[0]).map_err(in_certfile)?;
        let leaf = leaf.tbs_certificate();
        let key = signing_key(files, sections, &provider).map_err(|f| f.at(files.key_path()))?;
        // rustls's own check refuses version 1 certificates, which `openssl x509 -req` makes.
        if key.public_key().as_deref() != leaf.subject_public_key_info().to_der().ok().as_deref() {
            let (key, certificate) = (files.key_path().into(), files.certfile.clone());
            return Err(Cause::Mismatch { key, certificate });
        }

        let verifier = match (files.client_auth, &files.ca_certs) {
            (ClientAuth::None, None) => WebPkiClientVerifier::no_client_auth(),
            (_, None) => return Err(Cause::NoAuthorities),
            (auth, Some(path)) => verifier(auth, path, &provider).map_err(|f| f.at(path))?,
        };
        let certificate = pem_file::encode_certificate(&chain[0]).into();
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))));
        let protocols = http2.then_some("h2").into_iter().chain(["http/1.1", "http/1.0"]);
        config.alpn_protocols = protocols.map(Vec::from).collect();
        Ok(Self { config: Arc::new(config), certificate, expiry: leaf.validity().not_after })
    }
}

/// Parses without RFC 5280's extra rules, which private authorities often break.
pub(super) fn parse_certificate(der: &[u8]) -> Result<CertificateInner<Raw>, Flaw> {
    CertificateInner::from_der(der).map_err(Flaw::damaged)
}

/// The certificates among `sections`, in order; never none.
fn certificates(sections: &[Pem]) -> Result<Vec<CertificateDer<'static>>, Flaw> {
    let mut found = Vec::new();
    for section in sections.iter().filter(|section| section.tag() == pem_file::CERTIFICATE) {
        parse_certificate(section.contents())?;
        found.push(section.contents().to_vec().into());
    }
    if found.is_empty() { Err(Flaw::NoCertificate) } else { Ok(found) }
}

fn signing_key(
    files: &TlsFiles,
    certfile: Vec<Pem>,
    provider: &CryptoProvider,
) -> Result<Arc<dyn SigningKey>, Flaw> {
    let sections = files.keyfile.as_deref().map_or(Ok(certfile), pem_file::read)?;
    let key = key::find(&sections, files.password.as_deref())?;
    provider.key_provider.load_private_key(key).map_err(|_| Flaw::UnsupportedKey)
}

fn verifier(
    auth: ClientAuth,
    ca_certs: &Path,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, Flaw> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(&pem_file::read(ca_certs)?)? {
        roots.add(certificate).map_err(Flaw::damaged)?;
    }
    let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    match auth {
        ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
        ClientAuth::Optional => builder.allow_unauthenticated().build(),
        ClientAuth::Required => builder.build(),
    }
    .map_err(Flaw::damaged)
}
