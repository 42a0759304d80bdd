//! Reads any JSON text. A message must not be dropped for a value that `serde_json::Value` cannot hold.

use fleet_mcp::wire::{Json, without_lone_surrogates};
use serde_json::Value;

/// Each level reads its whole text again, so this bounds the work.
const MAX_LEVELS: usize = 8;

/// Half a surrogate pair is replaced, and a number such as 1e999 or a very deep value is given as its text.
pub fn parse(text: &str) -> Option<Value> {
    serde_json::from_str(text).ok().or_else(|| {
        let json = serde_json::from_str(&without_lone_surrogates(text)).ok()?;
        Some(by_parts(&json, MAX_LEVELS))
    })
}

fn by_parts(json: &Json, levels: usize) -> Value {
    let parts = |levels| {
        let member = |(key, value): (&[u8], &Json)| {
            (String::from_utf8_lossy(key).into_owned(), by_parts(value, levels))
        };
        match json.object() {
            Some(object) => Some(object.iter().map(member).collect()),
            None => Some(json.items()?.iter().map(|item| by_parts(item, levels)).collect()),
        }
    };
    let whole = serde_json::from_slice(json.as_bytes()).ok();
    whole.or_else(|| parts(levels.checked_sub(1)?)).unwrap_or_else(|| json.to_string().into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_not_json_is_refused() {
        let odd = r#"{"id": 1, "result": {"cut": "a\ud83d", "far": [2, 1e999]}}"#;
        assert_eq!(parse(odd), Some(json!({"id": 1, "result": {"cut": "a\u{fffd}", "far": [2, "1e999"]}})));
        let deep = format!(r#"{{"id": 1, "result": {}{}}}"#, "[".repeat(500), "]".repeat(500));
        assert_eq!(parse(&deep).unwrap()["id"], 1);
        assert_eq!(parse(r#"{"id": 1"#), None);
    }
}
