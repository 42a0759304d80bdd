//! Signed tokens. Session ids and passes (credentials that expire) need no table, so they outlive a restart.

use std::io;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use fleet_os::random::random_word;
use fleet_os::time::unix_millis;
use hmac::{Hmac, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const TAG_BYTES: usize = 16;
/// Every credential that fleet makes starts with this, so that it can be kept out of logs.
pub const TOKEN_PREFIX: &str = "fleet_";
const PASS: &str = "pass";
/// The lifetimes of the passes that the supervisor issues over the control socket.
pub const ADMIN_PASS: Duration = Duration::from_secs(60);
pub const LINK_PASS: Duration = Duration::from_secs(300);
pub const CONSOLE_PASS: Duration = Duration::from_secs(12 * 3600);
pub const CONNECT_PASS: Duration = Duration::from_secs(24 * 3600);

/// Whom a pass lets in. A pass that names a run is valid only during that `fleet up`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Holder {
    CommandLine {
        run: String,
    },
    Connect {
        run: String,
    },
    Console {
        run: String,
    },
    /// A console sign-in link. It lets nobody in, and is traded once for a [`Holder::Console`].
    Link {
        nonce: String,
    },
    /// An OAuth client, by the id of its grant.
    Grant(String),
}

/// A credential that fleet signed.
#[derive(Debug, PartialEq)]
pub enum Pass {
    Good(Holder),
    Expired,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Signer {
    version: u32,
    key: String,
}

impl Signer {
    pub fn random() -> io::Result<Self> {
        Ok(Self { version: 1, key: random_word()? + &random_word()? })
    }

    /// A token that opens only for the same `purpose`. The payload is not secret.
    pub fn sign(&self, purpose: &str, payload: &[u8]) -> String {
        let tag = self.mac(purpose, payload).finalize().into_bytes();
        BASE64.encode([&tag[..TAG_BYTES], payload].concat())
    }

    pub fn open(&self, purpose: &str, token: &[u8]) -> Option<Vec<u8>> {
        let bytes = BASE64.decode(token).ok()?;
        let (tag, payload) = bytes.split_at_checked(TAG_BYTES)?;
        self.mac(purpose, payload).verify_truncated_left(tag).ok()?;
        Some(payload.to_vec())
    }

    /// Like [`Signer::sign`], for any value, and with [`TOKEN_PREFIX`].
    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> String {
        TOKEN_PREFIX.to_owned() + &self.sign(purpose, &serde_json::to_vec(value).unwrap_or_default())
    }

    pub fn unseal<T: DeserializeOwned>(&self, purpose: &str, token: &str) -> Option<T> {
        serde_json::from_slice(&self.open(purpose, token.strip_prefix(TOKEN_PREFIX)?.as_bytes())?).ok()
    }

    pub fn pass(&self, holder: &Holder, expiry: SystemTime) -> String {
        self.seal(PASS, &(holder, unix_millis(expiry)))
    }

    pub fn read_pass(&self, token: &str, now: SystemTime) -> Option<Pass> {
        let (holder, expiry) = self.unseal(PASS, token)?;
        Some(if unix_millis(now) < expiry { Pass::Good(holder) } else { Pass::Expired })
    }

    /// A key for this one purpose, which says nothing of the signer's own.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        self.mac("derive", purpose.as_bytes()).finalize().into_bytes().into()
    }

    fn mac(&self, purpose: &str, payload: &[u8]) -> Hmac<sha2::Sha256> {
        let mac = Hmac::new_from_slice(self.key.as_bytes()).expect("HMAC takes a key of any length");
        Mac::chain_update(mac, purpose).chain_update([0]).chain_update(payload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_with_its_key_and_purpose() {
        let signer = Signer::random().unwrap();
        let token = signer.sign("a", b"payload");
        assert_eq!(signer.open("a", token.as_bytes()).unwrap(), b"payload");
        assert_eq!(signer.open("b", token.as_bytes()), None);
        assert_eq!(signer.open("a", format!("{token}AA").as_bytes()), None);
        assert_eq!(Signer::random().unwrap().open("a", token.as_bytes()), None);
    }

    #[test]
    fn a_pass_expires() {
        let (signer, holder) = (Signer::random().unwrap(), Holder::Grant("id".into()));
        let (now, second) = (SystemTime::now(), Duration::from_secs(1));
        let token = signer.pass(&holder, now + second);
        assert_eq!(signer.read_pass(&token, now), Some(Pass::Good(holder)));
        assert_eq!(signer.read_pass(&token, now + second), Some(Pass::Expired));
    }
}
