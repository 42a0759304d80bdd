//! What a hub stores about its hosts, and a host about its hub. Each pair shares one secret, from which the
//! relay derives its keys.

use std::fs::File;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use fleet_config::Name;
use fleet_os::random::new_id;
use fleet_state::StateDir;
use serde::{Deserialize, Serialize};

use crate::signer::{Signer, TOKEN_PREFIX};

pub const ROSTER_FILE: &str = "hosts.json";
pub const MEMBERSHIP_FILE: &str = "hub.json";
const VERSION: i64 = 1;
/// A token is under 1 kB, or 3 kB with a NATS credentials file in it.
pub const MAX_TOKEN: usize = 16 << 10;
const CHECKSUM_LENGTH: usize = 8;

/// A hub's identity, and the hosts that may join it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Roster {
    version: i64,
    /// Keeps this hub's subjects apart from those of another on the same NATS server.
    pub hub: String,
    pub secret: Signer,
    pub hosts: Vec<Host>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    pub secret: Signer,
    pub created: String,
}

impl Host {
    pub fn new(name: Name) -> std::io::Result<Self> {
        let created = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        Ok(Self { name, secret: Signer::random()?, created })
    }
}

impl Roster {
    pub fn load(state: &StateDir) -> Result<Option<Self>, String> {
        state.load(ROSTER_FILE, VERSION)
    }

    /// Loads the roster, or makes an empty one. Nobody else changes it until the file is dropped.
    pub fn lock(state: &StateDir) -> Result<(Self, File), String> {
        let cannot = |error| format!("cannot use {}: {error}", state.path().display());
        let lock = state.wait_for_lock("hosts.lock").map_err(cannot)?;
        if let Some(roster) = Self::load(state)? {
            return Ok((roster, lock));
        }
        let secret = Signer::random().map_err(cannot)?;
        let roster = Self { version: VERSION, hub: new_id(), secret, hosts: Vec::new() };
        roster.store(state).map(|()| (roster, lock))
    }

    pub fn store(&self, state: &StateDir) -> Result<(), String> {
        state.store_durably(ROSTER_FILE, self)
    }
}

/// All that a host needs to reach its hub. It is what a token holds.
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    version: i64,
    pub hub: String,
    pub name: Name,
    pub secret: Signer,
    pub servers: Vec<String>,
    /// The one certificate to trust, as PEM, if the hub runs the server.
    pub certificate: Option<String>,
    /// The text of a NATS credentials file, for a server that does not take the key derived from `secret`.
    pub credentials: Option<String>,
}

/// A server's URL without its user and password.
pub fn without_user(url: &str) -> String {
    let Some((start, rest)) = url.rsplit_once('@') else { return url.to_owned() };
    start.split_once("://").map_or(rest.to_owned(), |(scheme, _)| format!("{scheme}://{rest}"))
}

impl Membership {
    /// Where the host dials, in a form that may be shown.
    pub fn addresses(&self) -> String {
        Vec::from_iter(self.servers.iter().map(|url| without_user(url))).join(" or ")
    }

    pub fn new(roster: &Roster, host: &Host, servers: Vec<String>) -> Self {
        let (hub, name, secret) = (roster.hub.clone(), host.name.clone(), host.secret.clone());
        Self { version: VERSION, hub, name, secret, servers, certificate: None, credentials: None }
    }

    pub fn load(state: &StateDir) -> Result<Option<Self>, String> {
        state.load(MEMBERSHIP_FILE, VERSION).map_err(|why| format!("{why}, or run `fleet leave`"))
    }

    pub fn store(&self, state: &StateDir) -> Result<(), String> {
        state.create().map_err(|error| format!("cannot use {}: {error}", state.path().display()))?;
        state.store_durably(MEMBERSHIP_FILE, self)
    }

    /// It ends in a checksum, so that a token that was mistyped is noticed.
    pub fn to_token(&self) -> String {
        let json = serde_json::json!(self);
        format!("{TOKEN_PREFIX}{}{}", BASE64.encode(json.to_string()), checksum_of(&self.secret, &json))
    }

    /// Ignores what copying adds: white space, invisible characters and quotes.
    pub fn from_token(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TOKEN {
            return Err("a token has at most 16 KiB; give only what `fleet host add` printed".to_owned());
        }
        let token: String = text.chars().filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c)).collect();
        let damaged = || {
            "this is not a whole token of `fleet host add`; copy all of it, or make another on the hub"
                .to_owned()
        };
        let body = token.strip_prefix(TOKEN_PREFIX).ok_or_else(damaged)?;
        let (payload, checksum) = body.split_at(body.len().saturating_sub(CHECKSUM_LENGTH));
        let json = BASE64.decode(payload).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let json: serde_json::Value = json.ok_or_else(damaged)?;
        if json["version"].as_i64() > Some(VERSION) {
            return Err("a later version of fleet made this token; upgrade this one".to_owned());
        }
        Self::deserialize(&json)
            .ok()
            .filter(|it| checksum_of(&it.secret, &json) == checksum)
            .ok_or_else(damaged)
    }
}

fn checksum_of(secret: &Signer, payload: &serde_json::Value) -> String {
    BASE64.encode(secret.derive(&payload.to_string()))[..CHECKSUM_LENGTH].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token() -> String {
        let host = Host::new("pi".to_owned().try_into().unwrap()).unwrap();
        let roster =
            Roster { version: 1, hub: "h".into(), secret: Signer::random().unwrap(), hosts: Vec::new() };
        Membership::new(&roster, &host, vec!["127.0.0.1:4222".into()]).to_token()
    }

    #[test]
    fn a_token_is_the_same_however_it_was_copied() {
        let token = token();
        let (start, end) = token.split_at(80);
        for copied in [format!("\u{feff}{token}\r\n"), format!("“{start}\n  {end}”"), format!("'{token}'")]
        {
            assert_eq!(Membership::from_token(&copied).unwrap().to_token(), token);
        }
    }

    #[test]
    fn a_token_that_is_cut_or_mistyped_anywhere_is_refused() {
        let token = token();
        for at in 0..token.len() {
            let mut mistyped = token.clone();
            mistyped.replace_range(at..=at, if &token[at..=at] == "A" { "B" } else { "A" });
            assert!(
                Membership::from_token(&mistyped).is_err() && Membership::from_token(&token[..at]).is_err()
            );
        }
    }
}
