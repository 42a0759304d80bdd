//! Keys as they are stored. A token is 256 random bits, so a plain hash is enough to hide it.

use std::str::FromStr;
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use fleet_config::Name;
use fleet_os::random::random_word;
use fleet_state::StateDir;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Bounds;
use crate::signer::TOKEN_PREFIX;

const FILE: &str = "keys.json";
const VERSION: i64 = 1;
/// The file of OAuth grants: what keys' holders have let clients do.
pub const GRANTS_FILE: &str = "grants.json";

/// The names of callers that have no key. No key may have one.
pub mod builtin {
    /// A caller on loopback, in a fleet that has no credential.
    pub const ANONYMOUS: &str = "anonymous";
    /// A caller with `MCP_BEARER_TOKEN`.
    pub const BEARER: &str = "bearer";
    pub const COMMAND_LINE: &str = "cli";
    /// A client behind `fleet connect`.
    pub const CONNECT: &str = "connect";
    /// A browser that followed a link of `fleet console`.
    pub const CONSOLE: &str = "console";
    /// One that did so before the last `fleet up`. No key's name can have a dot.
    pub const EARLIER_CONSOLE: &str = "console.earlier";
    /// The audit's name for a request without a valid credential.
    pub const STRANGER: &str = "stranger";
    /// On a host, this ends the name of each of the hub's callers. No key's name can have an `@`.
    pub const AT_HUB: &str = "@hub";
    pub const ALL: [&str; 6] = [ANONYMOUS, BEARER, COMMAND_LINE, CONNECT, CONSOLE, STRANGER];

    /// Whether this is the person at the fleet's own machine, on the command line or in the console.
    pub fn is_local_admin(name: &str) -> bool {
        [COMMAND_LINE, CONSOLE].contains(&name)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        ["viewer", "operator", "admin"][self as usize]
    }
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |role: &Self| role.as_str().eq_ignore_ascii_case(text.trim());
        [Self::Viewer, Self::Operator, Self::Admin]
            .into_iter()
            .find(is_named)
            .ok_or("choose viewer, operator or admin")
    }
}

/// So many calls in a period. All of them may come at once.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate {
    pub calls: u32,
    pub period: Duration,
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (calls, unit) = text.split_once('/').unwrap_or((text, "s"));
        let seconds = match unit.trim().to_ascii_lowercase().as_str() {
            "s" | "sec" | "second" => Some(1),
            "m" | "min" | "minute" => Some(60),
            "h" | "hour" => Some(3600),
            _ => None,
        };
        match (calls.trim().parse(), seconds) {
            (Ok(calls @ 1..=1_000_000), Some(seconds)) => {
                Ok(Self { calls, period: Duration::from_secs(seconds) })
            }
            _ => Err("write a whole number from 1 to 1000000 and a unit, like 5/s, 30/min or 100/h"),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.period.as_secs() {
            3600 => "h",
            60 => "min",
            _ => "s",
        };
        write!(f, "{}/{unit}", self.calls)
    }
}

impl TryFrom<String> for Rate {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

/// A stored key. A list that is `None` sets no bound.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: Name,
    pub role: Role,
    pub robots: Option<Vec<Name>>,
    pub tools: Option<Vec<String>>,
    pub topics: Option<Vec<String>>,
    pub rate: Option<Rate>,
    pub created: String,
    /// The hash of the key's token; see [`hash_of`].
    pub sha256: String,
    #[serde(default, skip_serializing_if = "Bounds::is_empty")]
    pub bounds: Bounds,
}

impl Key {
    /// A key with no bounds, whose token is `token`.
    pub fn new(name: Name, role: Role, token: &str) -> Self {
        let created = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
        Self {
            name,
            role,
            robots: None,
            tools: None,
            topics: None,
            rate: None,
            created,
            sha256: hash_of(token),
            bounds: Bounds::default(),
        }
    }

    /// When it was made, to the second.
    pub fn created_second(&self) -> String {
        self.created.split_once('.').map_or_else(|| self.created.clone(), |(whole, _)| format!("{whole}Z"))
    }

    /// Tells this key from any other that has had its name.
    pub fn id(&self) -> String {
        format!("{}#{:.12}", self.name, self.sha256)
    }

    /// Whether the key may command the robot at this time.
    pub fn commands(&self, robot: &Name, now: SystemTime) -> bool {
        self.robots.as_ref().is_none_or(|robots| robots.contains(robot))
            && *self.bounds.roles.get(robot).unwrap_or(&self.role) >= Role::Operator
            && self.bounds.why_not_now(now).is_none()
    }
}

pub fn new_token() -> io::Result<String> {
    Ok([TOKEN_PREFIX, &random_word()?, &random_word()?].concat())
}

pub fn hash_of(token: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(token))
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: i64,
    keys: Vec<Key>,
    /// The keys that have [`Bounds`]. The first release would ignore those, so it must not find these keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    narrowed_keys: Vec<Key>,
}

/// Whether the keys file exists; it stays when its last key goes. True also if that cannot be checked.
pub fn were_ever_made(state: &StateDir) -> bool {
    !matches!(state.path().join(FILE).try_exists(), Ok(false))
}

pub fn load(state: &StateDir) -> Result<Vec<Key>, String> {
    Ok(state
        .load(FILE, VERSION)?
        .map(|stored: Stored| [stored.keys, stored.narrowed_keys].concat())
        .unwrap_or_default())
}

/// The keys as the supervisor has read them for the proxy.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Loaded {
    pub keys: Vec<Key>,
    /// Why the file could not be read, in which case `keys` is empty.
    pub error: Option<String>,
}

impl From<Result<Vec<Key>, String>> for Loaded {
    fn from(read: Result<Vec<Key>, String>) -> Self {
        Self { error: read.as_ref().err().cloned(), keys: read.unwrap_or_default() }
    }
}

pub fn store(state: &StateDir, keys: Vec<Key>) -> Result<(), String> {
    let (keys, narrowed_keys) = keys.into_iter().partition(|key| key.bounds.is_empty());
    state.store_durably(FILE, &Stored { version: VERSION, keys, narrowed_keys })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_read_as_people_type_them() {
        for (typed, clean) in [("5/s", "5/s"), ("5", "5/s"), (" 30 / Minute", "30/min"), ("100/h", "100/h")] {
            assert_eq!(typed.parse::<Rate>().unwrap().to_string(), clean);
        }
        for wrong in ["0/s", "0.5/s", "5/day", "-1", "", "9999999/s"] {
            assert!(wrong.parse::<Rate>().is_err(), "{wrong}");
        }
    }
}
