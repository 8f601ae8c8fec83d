//! Keeps other people's text from forging a line or steering a terminal.

use std::borrow::Cow;
use std::io::Write;

/// Control characters, and those that break a line or reorder one in a viewer.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Text for people. Further lines are indented, so that none can pass for an event of its own.
pub fn push_text(line: &mut Vec<u8>, text: &str) {
    for (index, part) in text.trim_end_matches(['\r', '\n']).lines().enumerate() {
        if index > 0 {
            line.extend_from_slice(b"\n  ");
        }
        for character in part.chars() {
            if is_unsafe(character) && character != '\t' {
                _ = write!(line, "{}", character.escape_default());
            } else {
                push_char(line, character);
            }
        }
    }
}

/// A JSON string. It escapes more than JSON demands, since people `tail` these files too.
pub fn push_json(line: &mut Vec<u8>, text: &str) {
    line.push(b'"');
    for character in text.chars() {
        match character {
            '"' | '\\' => line.extend_from_slice(&[b'\\', character as u8]),
            '\n' => line.extend_from_slice(b"\\n"),
            _ if is_unsafe(character) => _ = write!(line, "\\u{:04x}", u32::from(character)),
            _ => push_char(line, character),
        }
    }
    line.push(b'"');
}

/// A field of an access line, percent-encoded into ASCII that is safe inside quotes and in JSON.
#[inline]
pub fn field(text: &[u8]) -> Cow<'_, [u8]> {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) & (byte != b'"') & (byte != b'\\');
    // No early exit, so that the compiler checks many bytes at once.
    if text.iter().fold(true, |plain, &byte| plain & is_plain(byte)) {
        return text.into();
    }
    let mut escaped = Vec::new();
    for &byte in text {
        if is_plain(byte) {
            escaped.push(byte);
        } else {
            _ = write!(escaped, "%{byte:02X}");
        }
    }
    escaped.into()
}

fn push_char(line: &mut Vec<u8>, character: char) {
    line.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\"b\\\r\nINFO: forged\x1b[2J\u{9b}\u{2028}é\r!";

    fn escaped(push: fn(&mut Vec<u8>, &str)) -> String {
        let mut line = Vec::new();
        push(&mut line, HOSTILE);
        String::from_utf8(line).unwrap()
    }

    #[test]
    fn text_starts_no_line_and_has_no_controls() {
        assert_eq!(escaped(push_text), "a\"b\\\n  INFO: forged\\u{1b}[2J\\u{9b}\\u{2028}é\\r!");
    }

    #[test]
    fn json_reads_back_and_has_no_controls() {
        let json = escaped(push_json);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), HOSTILE);
        assert!(!json.contains(is_unsafe));
    }

    #[test]
    fn fields_are_percent_encoded() {
        let expected = "a%22b%5C%0D%0AINFO: forged%1B[2J%C2%9B%E2%80%A8%C3%A9%0D!";
        assert_eq!(field(HOSTILE.as_bytes()), expected.as_bytes());
    }
}
