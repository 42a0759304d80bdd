//! Signed tokens: session ids and admin tokens need no table, so they outlive any restart.

use std::io;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};

const TAG_BYTES: usize = 16;
const ADMIN: &str = "admin";

#[derive(Clone, Serialize, Deserialize)]
pub struct Signer {
    version: u32,
    key: String,
}

/// 128 random bits, as text that is safe anywhere.
pub fn random_word() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(format!("no random numbers: {error}")))?;
    Ok(BASE64.encode(bytes))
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

    pub fn admin_token(&self, now: SystemTime) -> String {
        const LIFETIME: Duration = Duration::from_secs(60);
        self.sign(ADMIN, &unix_seconds(now + LIFETIME).to_be_bytes())
    }

    pub fn is_admin_token(&self, token: &[u8], now: SystemTime) -> bool {
        let expiry = self.open(ADMIN, token).and_then(|payload| payload.try_into().ok());
        expiry.is_some_and(|expiry| unix_seconds(now) < u64::from_be_bytes(expiry))
    }

    fn mac(&self, purpose: &str, payload: &[u8]) -> Hmac<sha2::Sha256> {
        let mac = Hmac::new_from_slice(self.key.as_bytes()).expect("HMAC takes a key of any length");
        Mac::chain_update(mac, purpose).chain_update([0]).chain_update(payload)
    }
}

fn unix_seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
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
    fn an_admin_token_expires() {
        let (signer, now) = (Signer::random().unwrap(), SystemTime::now());
        let token = signer.admin_token(now);
        assert!(signer.is_admin_token(token.as_bytes(), now + Duration::from_secs(58)));
        assert!(!signer.is_admin_token(token.as_bytes(), now + Duration::from_secs(61)));
    }
}
