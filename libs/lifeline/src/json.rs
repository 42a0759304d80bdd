//! Mends valid JSON that `serde_json` refuses, so that no message, and above all no stop, is lost for one odd value.
//! It is here since both fleet and the kit need it, and is not part of this crate's interface.

/// The deepest nesting that `serde_json` reads.
const MAX_DEPTH: usize = 127;

/// Half a surrogate pair is replaced, and a number such as 1e999 or a value that nests too deeply becomes a string.
pub fn readable(json: &str) -> String {
    let json = without_lone_surrogates(json);
    let (mut mended, mut rest, mut depth) = (String::with_capacity(json.len()), json.as_str(), 0_usize);
    while let Some(first) = rest.chars().next() {
        let length = match first {
            '"' => string_length(rest),
            '-' | '0'..='9' => rest.find(|c| !matches!(c, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')),
            _ => Some(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length.unwrap_or(rest.len()));
        depth += usize::from(matches!(first, '[' | '{'));
        match first {
            '[' | '{' if depth == MAX_DEPTH + 1 => mended += r#""[nested too deeply]""#,
            _ if depth > MAX_DEPTH => {}
            '-' | '0'..='9' if token.parse().is_ok_and(f64::is_infinite) => {
                mended.extend(["\"", token, "\""])
            }
            _ => mended += token,
        }
        depth = depth.saturating_sub(usize::from(matches!(first, ']' | '}')));
    }
    mended
}

/// The length of the string at the start of `json`, with its quotes.
fn string_length(json: &str) -> Option<usize> {
    let mut is_escaped = true;
    let end = json.bytes().position(|byte| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && byte == b'\\';
        !was_escaped && byte == b'"'
    });
    Some(end? + 1)
}

/// Replaces each escape of half a surrogate pair. JavaScript writes one when it cuts a text inside an emoji, and
/// Rust's JSON readers refuse it.
pub fn without_lone_surrogates(json: &str) -> String {
    let escape_at = |at: usize| u16::from_str_radix(json.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut from) = (json.to_owned(), 0);
    while let Some(at) = json
        .as_bytes()
        .get(from..)
        .and_then(|rest| rest.iter().position(|byte| *byte == b'\\'))
        .map(|it| from + it)
    {
        from = at + 2;
        match (escape_at(at), escape_at(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => from = at + 12,
            (Some(0xd800..=0xdfff), _) => mended.replace_range(at..at + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn half_a_surrogate_pair_is_replaced() {
        let mended = without_lone_surrogates(r#""\ud83d\ude00 \ud83d é\\ud83d \ude00""#);
        assert_eq!(serde_json::from_str::<String>(&mended).unwrap(), "😀 \u{fffd} é\\ud83d \u{fffd}");
    }

    #[test]
    fn only_what_cannot_be_read_is_changed() {
        let clean = r#"{"a\"": ["1e999 [{\\", -1.5e-999, 18446744073709551616, true, "é"]}"#;
        assert_eq!(readable(clean), clean);
        let read = |text: &str| readable(text).parse::<Value>().ok();
        assert_eq!(read(r#"{"\ud83d": [2, -1E+999]}"#), Some(json!({"\u{fffd}": [2, "-1E+999"]})));
        let nested = |depth| format!(r#"[{}"]"{}, 7]"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert_eq!(readable(&nested(MAX_DEPTH)), nested(MAX_DEPTH));
        for depth in [MAX_DEPTH, MAX_DEPTH + 1, 5000] {
            assert_eq!(read(&nested(depth)).unwrap()[1], 7);
        }
        for broken in [r#"{"a": 1"#, r#""\"#, r#"]]"\é"#, "-"] {
            assert_eq!(read(broken), None);
        }
    }
}
