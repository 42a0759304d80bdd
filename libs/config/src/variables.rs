//! The variables that `${VAR}` can name: the environment first, then `.env`.

use std::cell::Cell;
use std::collections::BTreeMap;

use crate::error::ParseError;

/// Linux's limit on the length of one argument or environment variable.
const MAX_VALUE_BYTES: usize = 128 << 10;
const MAX_ADDED_BYTES: usize = 4 << 20;

pub const WALLET_KEY: &str = "SIGNER_PVT_KEY";
pub(crate) const WALLET_KEY_REFUSED: &str = "SIGNER_PVT_KEY is the fleet's wallet, and is passed to nothing; give this program a key under another name";

/// Fleet's own secrets. A child process gets one only if its entry names it, and never the wallet key.
pub const SECRETS: [&str; 8] = [
    "MCP_BEARER_TOKEN",
    WALLET_KEY,
    "PINATA_JWT",
    "NGROK_AUTHTOKEN",
    "TUNNEL_TOKEN",
    "RPC_URL",
    "FLEET_KEY",
    "MQTT_PASSWORD",
];

/// Fleet's folder under the one that an XDG variable names, or under `fallback` in the home folder.
pub fn user_folder(variable: &str, fallback: &str) -> Option<std::path::PathBuf> {
    let named = std::env::var_os(variable).map(std::path::PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(fallback)))?.join("fleet"))
}

#[derive(Clone, Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// How many bytes all references have added so far.
    added: Cell<usize>,
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self {
            values: pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            added: Cell::new(0),
        }
    }
}

impl Variables {
    pub fn of_this_process() -> Self {
        std::env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()))
            .collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The trimmed value, or `None` if it is unset or blank, as in a `.env` copied from an example.
    pub(crate) fn non_blank(&self, name: &str) -> Option<&str> {
        self.get(name).map(str::trim).filter(|value| !value.is_empty())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.values.iter()
    }

    pub(crate) fn set_if_unset(&mut self, name: &str, value: String) {
        self.values.entry(name.to_owned()).or_insert(value);
    }

    /// Replaces `${VAR}`, `${VAR:-default}` and `$$`. A bare `$VAR` stays, for `sh -c` to read.
    pub(crate) fn expand(&self, text: &str) -> Result<String, ParseError> {
        let (mut expanded, mut rest) = (String::new(), text);
        // Defaults nest. Each open one is copied to `expanded`, and cut off again if its variable is set.
        let mut open_defaults: Vec<(usize, Option<&str>)> = Vec::new();
        while let Some(next) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix("$$") {
                expanded.push('$');
                rest = after;
            } else if let Some(after) = rest.strip_prefix("${") {
                let (name, after) = after.split_at(after.find(|c| !is_name_char(c)).unwrap_or(after.len()));
                if name == WALLET_KEY {
                    return Err(ParseError::new(WALLET_KEY_REFUSED));
                } else if let Some(after) = after.strip_prefix(":-") {
                    open_defaults.push((expanded.len(), self.get(name).filter(|value| !value.is_empty())));
                    rest = after;
                } else {
                    rest = after.strip_prefix('}').filter(|_| !name.is_empty()).ok_or_else(malformed)?;
                    if open_defaults.iter().all(|(_, value)| value.is_none()) {
                        expanded.push_str(self.get(name).ok_or_else(|| unset(name))?);
                    }
                }
            } else {
                rest = &rest[next.len_utf8()..];
                match open_defaults.pop_if(|_| next == '}') {
                    Some((start, Some(value))) => expanded.replace_range(start.., value),
                    Some((_, None)) => {}
                    None => expanded.push(next),
                }
            }
            if expanded.len() > MAX_VALUE_BYTES || open_defaults.len() > 16 {
                return Err(ParseError::new(
                    "this value is over 128 KiB or nests over 16 defaults; shorten it",
                ));
            }
        }
        self.added.update(|added| added + expanded.len().saturating_sub(text.len()));
        if self.added.get() > MAX_ADDED_BYTES {
            return Err(ParseError::new(
                "the references to variables up to here add over 4 MiB; use fewer, or shorter values",
            ));
        }
        if open_defaults.is_empty() { Ok(expanded) } else { Err(malformed()) }
    }
}

pub(crate) fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn malformed() -> ParseError {
    ParseError::new("a variable is written ${VAR} or ${VAR:-default}; write $$ for a plain $")
}

fn unset(name: &str) -> ParseError {
    ParseError::new(format!(
        "the variable {name} is not set; export it, add it to .env, or write ${{{name}:-default}}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_references_together_have_a_limit() {
        let variables = Variables::from_iter([("A", "x".repeat(100_000))]);
        assert_eq!((0..1000).take_while(|_| variables.expand("${A}").is_ok()).count(), 41);
    }

    #[test]
    fn expands_variables_defaults_and_dollars() {
        let variables = Variables::from_iter([("A", "1"), ("EMPTY", ""), ("RAW", "${A}")]);
        for (text, expected) in [
            ("x${A}y", "x1y"),
            ("${B:-two words}", "two words"),
            ("${EMPTY:-d}|${EMPTY}", "d|"),
            ("${B:-${A}}", "1"),
            ("${A:-${UNSET}}", "1"),
            ("$${A} $A {é} $", "${A} $A {é} $"),
            ("${RAW}", "${A}"),
        ] {
            assert_eq!(variables.expand(text).unwrap(), expected);
        }
        assert_eq!(variables.expand("${B}"), Err(unset("B")));
        for broken in ["${A", "${}", "${A:?x}", "${A:-x"] {
            assert_eq!(variables.expand(broken), Err(malformed()));
        }
    }
}
