//! OpenSSL cipher strings, applied to the six TLS 1.2 suites that rustls has.

use rustls::{CipherSuite, SupportedCipherSuite};

use super::error::Cause;

/// Words that select every suite. `TLSv1` was uvicorn's default for years.
const ANY: &str = "ALL DEFAULT HIGH TLSv1 TLSv1.2 ECDHE EECDH ECDH kECDHE kEECDH";

/// Each suite, with OpenSSL's name for it and the other words that select it.
const SUITES: [(CipherSuite, &str); 6] = [
    (
        CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
        "ECDHE-ECDSA-AES128-GCM-SHA256 ECDSA aECDSA AES AES128 AESGCM",
    ),
    (
        CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
        "ECDHE-ECDSA-AES256-GCM-SHA384 ECDSA aECDSA AES AES256 AESGCM",
    ),
    (
        CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
        "ECDHE-ECDSA-CHACHA20-POLY1305 ECDSA aECDSA CHACHA20",
    ),
    (
        CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
        "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AES128 AESGCM",
    ),
    (
        CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
        "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AES256 AESGCM",
    ),
    (
        CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
        "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20",
    ),
];

/// Drops the TLS 1.2 suites that `rules` leaves out. As in OpenSSL, TLS 1.3 is not affected.
pub(super) fn narrow(suites: &mut Vec<SupportedCipherSuite>, rules: &str) -> Result<(), Cause> {
    let dropped: Vec<_> = SUITES.iter().filter(|(_, words)| !selects(rules, words)).collect();
    if dropped.len() == SUITES.len() {
        return Err(Cause::NoCiphers(rules.into()));
    }
    suites.retain(|suite| dropped.iter().all(|(id, _)| *id != suite.suite()));
    Ok(())
}

fn selects(rules: &str, words: &str) -> bool {
    let is_known = |word| words.split(' ').chain(ANY.split(' ')).any(|known| known == word);
    let mut selected = false;
    for rule in rules.split([':', ',', ' ']) {
        // A rule that starts with `+` or `@` only reorders, and so matches nothing here.
        if rule.trim_start_matches(['!', '-']).split('+').all(is_known) {
            if rule.starts_with('!') {
                return false;
            }
            selected = !rule.starts_with('-');
        }
    }
    selected
}
