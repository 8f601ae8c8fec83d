//! Finding the private key in a PEM file, and decrypting it.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit};
use md5::{Digest, Md5};
use pem::Pem;
use pkcs8::{EncryptedPrivateKeyInfoRef, pkcs5};
use rustls::pki_types::PrivateKeyDer;

use super::error::Flaw;

/// The first key among `sections`: PKCS#1, SEC1 or PKCS#8, encrypted or not.
pub(super) fn find(
    sections: &[Pem],
    password: Option<&str>,
) -> Result<PrivateKeyDer<'static>, Flaw> {
    let key = sections.iter().find(|s| s.tag().ends_with("PRIVATE KEY")).ok_or(Flaw::NoKey)?;
    let password = password.ok_or(Flaw::NoPassword);
    // The bytes say which format they are in, and the label is not always right.
    let (der, flaw) = match (key.tag(), key.headers().get("DEK-Info")) {
        ("ENCRYPTED PRIVATE KEY", _) => {
            (decrypt_pkcs8(key.contents(), password?)?, Flaw::WrongPassword)
        }
        (_, Some(scheme)) => {
            (decrypt_traditional(key.contents(), scheme, password?)?, Flaw::WrongPassword)
        }
        _ => (key.contents().to_vec(), Flaw::UnsupportedKey),
    };
    PrivateKeyDer::try_from(der).map_err(|_| flaw)
}

fn decrypt_pkcs8(der: &[u8], password: &str) -> Result<Vec<u8>, Flaw> {
    let key = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| Flaw::UnsupportedEncryption)?;
    match key.decrypt(password) {
        Ok(plain) => Ok(plain.as_bytes().to_vec()),
        Err(pkcs8::Error::EncryptedPrivateKey(
            pkcs5::Error::NoPbes1CryptSupport | pkcs5::Error::UnsupportedAlgorithm { .. },
        )) => Err(Flaw::UnsupportedEncryption),
        Err(_) => Err(Flaw::WrongPassword),
    }
}

/// OpenSSL's own scheme, which `openssl ec -aes256` still writes. `scheme` is `CIPHER,HEX-IV`.
fn decrypt_traditional(data: &[u8], scheme: &str, password: &str) -> Result<Vec<u8>, Flaw> {
    let (cipher, hex) = scheme.split_once(',').ok_or(Flaw::UnsupportedEncryption)?;
    let iv = u128::from_str_radix(hex, 16).map_err(Flaw::damaged)?.to_be_bytes();
    match cipher {
        "AES-128-CBC" => decrypt_cbc::<aes::Aes128>(data, &iv, password),
        "AES-192-CBC" => decrypt_cbc::<aes::Aes192>(data, &iv, password),
        "AES-256-CBC" => decrypt_cbc::<aes::Aes256>(data, &iv, password),
        "DES-EDE3-CBC" => decrypt_cbc::<des::TdesEde3>(data, &iv[8..], password),
        _ => Err(Flaw::UnsupportedEncryption),
    }
}

fn decrypt_cbc<C>(data: &[u8], iv: &[u8], password: &str) -> Result<Vec<u8>, Flaw>
where
    C: BlockCipherDecrypt + KeyInit,
{
    // `EVP_BytesToKey` with MD5 and one round, salted with the start of the IV.
    let digest = |seed: &[u8]| Md5::digest([seed, password.as_bytes(), &iv[..8]].concat());
    let first = digest(&[]);
    let key = [first, digest(&first)].concat();
    let cipher =
        cbc::Decryptor::<C>::new_from_slices(&key[..C::key_size()], iv).map_err(Flaw::damaged)?;
    let mut data = data.to_vec();
    Ok(cipher.decrypt_padded::<Pkcs7>(&mut data).map_err(|_| Flaw::WrongPassword)?.to_vec())
}
