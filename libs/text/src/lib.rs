//! Text from a robot or a client, made safe to show or fit to compare.

mod name;

use std::borrow::Cow;

pub use name::fold;

/// One line that cannot drive a terminal: colours are dropped, and other controls are spelled out.
pub fn printable(text: &str) -> Cow<'_, str> {
    // Most text is plain ASCII, and a loop with no early exit can be vectorised.
    let is_plain = text.bytes().fold(true, |all, byte| all & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_control) {
        return text.into();
    }
    let (mut safe, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(next) = rest.chars().next() {
        let parameters = rest
            .strip_prefix("\x1b[")
            .map(|after| after.trim_start_matches(|c| matches!(c, '0'..='9' | ';')));
        if let Some(after_colour) = parameters.and_then(|after| after.strip_prefix('m')) {
            rest = after_colour;
            continue;
        }
        if is_control(next) {
            safe.extend(next.escape_default())
        } else {
            safe.push(next)
        }
        rest = &rest[next.len_utf8()..];
    }
    safe.into()
}

/// Like [`printable`], and also spells out the characters that take no space. For text that a person must judge.
pub fn visible(text: &str) -> String {
    let spell = |c: char| {
        if is_control(c) || is_invisible(c) { c.escape_default().to_string() } else { c.to_string() }
    };
    text.chars().map(spell).collect()
}

/// Unicode's default-ignorable code points, and its marks for annotations.
fn is_invisible(c: char) -> bool {
    matches!(u32::from(c),
        0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f | 0x2060..=0x206f
        | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfffb | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a
        | 0xe0000..=0xe0fff)
}

/// The start of some bytes, as printable text.
pub fn excerpt(bytes: &[u8], most: usize) -> Cow<'_, str> {
    let cut = if bytes.len() > most { "…" } else { "" };
    match String::from_utf8_lossy(&bytes[..bytes.len().min(most)]) {
        Cow::Borrowed(whole) if cut.is_empty() => printable(whole),
        start => (printable(&start).into_owned() + cut).into(),
    }
}

/// Whether `c` is a control character other than tab, a line separator, or a mark that reorders text.
pub fn is_control(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_spelled_out_and_colours_dropped() {
        assert_eq!(printable("\x1b[1;31mred\x1b[0m\té"), "red\té");
        assert_eq!(printable("\x1b]0;title\x07\r\n\u{9b}\u{202e}"), r"\u{1b}]0;title\u{7}\r\n\u{9b}\u{202e}");
        assert_eq!(visible("a\u{200b}\u{200f}\u{e0041}é"), r"a\u{200b}\u{200f}\u{e0041}é");
        assert_eq!(excerpt(b"ab\xffcdef", 4), "ab\u{fffd}c…");
    }
}
