//! Reading PEM files as people really save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use pem::{EncodeConfig, LineEnding, Pem};

use super::error::Flaw;

pub(super) const CERTIFICATE: &str = "CERTIFICATE";

/// Far above any CA bundle. It keeps a wrong path, such as a device, from filling memory.
const MAX_FILE_SIZE: u64 = 16 << 20;

/// Every section of the file; never none.
pub(super) fn read(path: &Path) -> Result<Vec<Pem>, Flaw> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE).read_to_end(&mut bytes)?;
    if bytes.trim_ascii().is_empty() {
        return Err(Flaw::Empty);
    }
    // PEM is ASCII, so dropping the rest removes byte order marks and decodes UTF-16.
    let ascii: String =
        bytes.into_iter().filter(|b| (1..128).contains(b)).map(char::from).collect();
    let mut text = String::new();
    for line in ascii.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()) {
        // The only blank line with a meaning ends the headers of an encrypted key.
        text.extend([line, if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" }]);
    }
    let sections = pem::parse_many(&text).map_err(Flaw::damaged)?;
    match text.matches("-----BEGIN ").count() {
        0 => Err(Flaw::NotPem),
        begun if begun > sections.len() => Err(Flaw::damaged("a section has no END line")),
        _ => Ok(sections),
    }
}

pub(super) fn encode_certificate(der: &[u8]) -> String {
    let style = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(CERTIFICATE, der), style)
}
