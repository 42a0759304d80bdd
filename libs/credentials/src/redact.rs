//! What may be written down of a call: bounded, and without what looks like a secret.

use std::borrow::Cow;

use aho_corasick::AhoCorasick;
use fleet_mcp::wire::Json;
use serde_json::Value;

use crate::signer::TOKEN_PREFIX;

const MAX_ARGUMENTS: usize = 1024;
const MAX_TEXT: usize = 200;
/// Larger arguments that may hold a secret are hidden whole instead of parsed.
const MAX_SEARCHED: usize = 64 << 10;
/// This many characters after the token prefix make a token: no tool's name is as long, and no token shorter.
const TOKEN_LENGTH: usize = 40;
const HIDDEN: &str = "[hidden]";
/// An argument whose name ends in one of these is hidden, whatever its case, `_` and `-`.
const SECRET_NAMES: [&str; 10] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "privatekey",
    "accesskey",
    "authorization",
    "credential",
];

#[derive(Default)]
pub struct Redactor {
    bearer_token: Option<String>,
    /// Finds the few texts that need a closer look.
    suspects: Option<AhoCorasick>,
}

impl Redactor {
    pub fn new(bearer_token: Option<String>) -> Self {
        let names = ["pass", "secret", "token", "key", "authorization", "credential"];
        let words = names.into_iter().chain([TOKEN_PREFIX, "\\"]).chain(bearer_token.as_deref());
        Self { suspects: AhoCorasick::builder().ascii_case_insensitive(true).build(words).ok(), bearer_token }
    }

    /// The arguments as they may be recorded, and whether they may hold a secret. Long ones
    /// are cut to a string.
    pub fn arguments<'a>(&self, arguments: &'a Json) -> (Cow<'a, Json>, bool) {
        let bytes = arguments.as_bytes();
        let safe = match self.is_suspect(bytes, MAX_ARGUMENTS) {
            false => Cow::Borrowed(arguments),
            true => match Some(arguments).filter(|_| bytes.len() <= MAX_SEARCHED).and_then(Json::read) {
                Some(mut tree) => {
                    if self.hide_in(&mut tree) {
                        Cow::Owned(Json::of(&tree))
                    } else {
                        Cow::Borrowed(arguments)
                    }
                }
                None => Cow::Owned(Json::of(&format!("[{} bytes, hidden]", bytes.len()))),
            },
        };
        let has_secret = matches!(safe, Cow::Owned(_));
        match safe.as_bytes().split_at_checked(MAX_ARGUMENTS) {
            // What is cut off has not been searched.
            Some((start, [_, ..])) => (
                Cow::Owned(Json::of(&format!("{}… [{} bytes]", String::from_utf8_lossy(start), bytes.len()))),
                true,
            ),
            _ => (safe, has_secret),
        }
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let start = &text[..text.floor_char_boundary(MAX_SEARCHED)];
        let safe = if self.is_suspect(start.as_bytes(), MAX_SEARCHED) {
            self.without_tokens(start).into()
        } else {
            Cow::from(start)
        };
        if safe.len() > MAX_TEXT {
            format!("{}…", &safe[..safe.floor_char_boundary(MAX_TEXT)]).into()
        } else {
            safe
        }
    }

    /// A value of any length, without its secrets. One that is too long to search is hidden whole.
    pub fn value<'a>(&self, value: &'a Json) -> Cow<'a, Json> {
        let size = value.as_bytes().len();
        if size > MAX_SEARCHED {
            return Cow::Owned(Json::of(&format!("[{size} bytes, hidden]")));
        }
        if !self.is_suspect(value.as_bytes(), size) {
            return Cow::Borrowed(value);
        }
        let mut tree = value.tree();
        if self.hide_in(&mut tree) { Cow::Owned(Json::of(&tree)) } else { Cow::Borrowed(value) }
    }

    /// A line of a log, in which a robot may have repeated its arguments as JSON.
    pub fn line<'a>(&self, line: &'a str) -> Cow<'a, str> {
        if !self.is_suspect(line.as_bytes(), line.len()) {
            return line.into();
        }
        let (before, rest) = line.split_at(line.find('{').unwrap_or(line.len()));
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let safe = match values.next().and_then(Result::ok) {
            // What follows a secret, such as an error, may repeat it.
            Some(mut value) => self.hide_in(&mut value).then(|| format!("{before}{value}")),
            None => names_a_secret(rest).then(|| format!("{before}{HIDDEN}")),
        };
        self.without_tokens(safe.as_deref().unwrap_or(line)).into()
    }

    fn is_suspect(&self, bytes: &[u8], shown: usize) -> bool {
        // A token may begin within what is shown and end after it.
        let reach = shown + self.bearer_token.as_ref().map_or(0, String::len);
        self.suspects.as_ref().is_none_or(|suspects| suspects.is_match(&bytes[..bytes.len().min(reach)]))
    }

    /// Hides the secrets in `value`, and returns whether there were any.
    fn hide_in(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => {
                // Models sometimes send an object as its text.
                let inner = serde_json::from_str(text).ok().filter(Value::is_object);
                let hidden = inner.and_then(|mut inner| self.hide_in(&mut inner).then(|| inner.to_string()));
                let safe = hidden.unwrap_or_else(|| self.without_tokens(text));
                std::mem::replace(text, safe) != *text
            }
            Value::Array(items) => {
                items.iter_mut().map(|item| self.hide_in(item)).filter(|found| *found).count() > 0
            }
            Value::Object(members) if members.keys().any(|name| self.without_tokens(name) != *name) => {
                *value = HIDDEN.into();
                true
            }
            Value::Object(members) => {
                let hide = |(name, member): (&String, &mut Value)| match is_secret_name(name) {
                    true => std::mem::replace(member, HIDDEN.into()) != HIDDEN,
                    false => self.hide_in(member),
                };
                members.iter_mut().map(hide).filter(|found| *found).count() > 0
            }
            _ => false,
        }
    }

    fn without_tokens(&self, text: &str) -> String {
        let (mut safe, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once(TOKEN_PREFIX) {
            rest = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_');
            let word = &after[..after.len() - rest.len()];
            safe.extend(if word.len() >= TOKEN_LENGTH {
                [before, HIDDEN, ""]
            } else {
                [before, TOKEN_PREFIX, word]
            });
        }
        self.bearer_token.iter().fold(safe + rest, |safe, token| safe.replace(token, HIDDEN))
    }
}

fn names_a_secret(text: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-').any(is_secret_name)
}

fn is_secret_name(name: &str) -> bool {
    let plain = name.to_ascii_lowercase().replace(['_', '-'], "");
    SECRET_NAMES.iter().any(|secret| plain.ends_with(secret))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_hidden_and_all_else_stays_as_it_came() {
        let (redactor, key) = (Redactor::new(Some("s3cret".into())), crate::keys::new_token().unwrap());
        let given = json!({"wifi": {"Pass_Word": 7}, "notes": [format!("use {key}."), "s3cret"], "max_tokens": 5, "tool": "fleet_estop"});
        let shown = json!({"wifi": {"Pass_Word": HIDDEN}, "notes": ["use [hidden].", HIDDEN], "max_tokens": 5, "tool": "fleet_estop"});
        assert_eq!(redactor.arguments(&Json::of(&given)).0.tree(), shown);
        assert_eq!(
            redactor.arguments(&Json::literal(r#"{"\u0074oken":1}"#)).0.tree(),
            json!({"token": HIDDEN})
        );
        let harmless = Json::literal(r#"{"key": 1.10}"#);
        assert_eq!(redactor.arguments(&harmless), (Cow::Borrowed(&harmless), false));
        for given in [json!(r#"{"password": "hunter2"}"#), json!({&key: 1})] {
            assert!(redactor.arguments(&Json::of(&given)).1, "{given}");
        }
        assert_eq!(redactor.text(&format!("bad {key}")), "bad [hidden]");
    }

    #[test]
    fn a_cut_leaves_no_part_of_a_secret() {
        let redactor = Redactor::new(Some("zqzqzqzq".into()));
        for padding in MAX_ARGUMENTS - 20..MAX_ARGUMENTS + 5 {
            let given =
                Json::of(&json!({"a": format!("{}zqzqzqzq{}", "é".repeat(padding / 2), "-".repeat(99))}));
            let shown = format!("{:?}", redactor.arguments(&given).0);
            assert!(!shown.contains('z') && shown.len() < MAX_ARGUMENTS + 40, "{shown}");
        }
    }
}
