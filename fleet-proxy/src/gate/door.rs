//! Closed by default. Only headers are read: a peer's address proves nothing, since a tunnel arrives
//! from loopback.

use std::net::IpAddr;
use std::time::SystemTime;

use fleet_config::Gateway;
use fleet_control::signer::Signer;
use hyper::header::{AUTHORIZATION, HOST, HeaderMap, ORIGIN};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Caller;

const FORWARDING_HEADERS: [&str; 7] = [
    "forwarded",
    "via",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "cf-connecting-ip",
];

pub struct Door {
    /// A digest, so that comparing takes the same time whatever the length.
    token: Option<[u8; 32]>,
    signer: Signer,
    public_host: Option<String>,
    machine_name: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Turned {
    ForeignHost,
    ForeignOrigin,
    Forwarded,
    WrongToken,
}

impl Door {
    pub fn new(gateway: &Gateway, signer: Signer, machine_name: &str) -> Self {
        let public_url = gateway.public_url.as_ref().and_then(|url| url.parse::<hyper::Uri>().ok());
        Self {
            token: gateway.bearer_token.as_ref().map(|token| Sha256::digest(token).into()),
            signer,
            public_host: public_url.and_then(|url| url.host().map(|host| host_of(host).to_owned())),
            machine_name: machine_name.to_owned(),
        }
    }

    /// `None` is a caller who brought no credential to a fleet that has one.
    pub fn identify(&self, headers: &HeaderMap) -> Result<Option<Caller>, Turned> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        if self.token.is_none() && headers.keys().any(|name| FORWARDING_HEADERS.contains(&name.as_str())) {
            return Err(Turned::Forwarded);
        }
        if !text(HOST).is_none_or(|host| self.answers_to(host_of(host))) {
            return Err(Turned::ForeignHost);
        }
        if !text(ORIGIN).is_none_or(|origin| self.trusts(origin, text(HOST))) {
            return Err(Turned::ForeignOrigin);
        }
        let credential = text(AUTHORIZATION).and_then(|value| value.split_once(' '));
        let presented = credential
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        match (presented, &self.token) {
            (Some(presented), Some(token)) if bool::from(Sha256::digest(presented).ct_eq(token)) => {
                Ok(Some(Caller::BEARER))
            }
            (Some(presented), _) if self.signer.is_admin_token(presented.as_bytes(), SystemTime::now()) => {
                Ok(Some(Caller::COMMAND_LINE))
            }
            (_, None) => Ok(Some(Caller::ANONYMOUS)),
            (Some(_), Some(_)) => Err(Turned::WrongToken),
            (None, Some(_)) => Ok(None),
        }
    }

    /// A name that a stranger's DNS could point here is refused.
    fn answers_to(&self, host: &str) -> bool {
        let is_this_machine = || {
            let name = host.strip_suffix(".local").unwrap_or(host);
            host.parse::<IpAddr>().is_ok()
                || (!name.is_empty() && name.eq_ignore_ascii_case(&self.machine_name))
        };
        is_loopback(host) || self.is_public(host) || (self.token.is_some() && is_this_machine())
    }

    fn trusts(&self, origin: &str, host: Option<&str>) -> bool {
        let Some(("http" | "https", authority)) = origin.split_once("://") else { return false };
        is_loopback(host_of(authority)) || self.is_public(host_of(authority)) || host == Some(authority)
    }

    fn is_public(&self, host: &str) -> bool {
        self.public_host.as_ref().is_some_and(|public| public.eq_ignore_ascii_case(host))
    }
}

fn host_of(authority: &str) -> &str {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identify(door: &Door, headers: &[(&'static str, &str)]) -> Result<Option<Caller>, Turned> {
        door.identify(
            &headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect(),
        )
    }

    #[test]
    fn without_a_credential_only_this_machine_gets_in() {
        let door = Door::new(&Gateway::default(), Signer::random().unwrap(), "pi");
        for (name, value, expected) in [
            ("host", "127.0.0.1:8000", Ok(Some(Caller::ANONYMOUS))),
            ("host", "[::1]", Ok(Some(Caller::ANONYMOUS))),
            ("origin", "http://LOCALHOST:6274", Ok(Some(Caller::ANONYMOUS))),
            ("host", "localhost.evil.example", Err(Turned::ForeignHost)),
            ("host", "localhost:1@evil.example", Err(Turned::ForeignHost)),
            ("host", "192.0.2.7:8000", Err(Turned::ForeignHost)),
            ("origin", "http://127.0.0.1.evil.example", Err(Turned::ForeignOrigin)),
            ("origin", "null", Err(Turned::ForeignOrigin)),
            ("x-forwarded-for", "192.0.2.7", Err(Turned::Forwarded)),
        ] {
            assert_eq!(identify(&door, &[(name, value)]), expected, "{name}: {value}");
        }
    }

    #[test]
    fn with_a_credential_the_token_decides() {
        let gateway = Gateway {
            bearer_token: Some("s3cret".into()),
            public_url: Some("https://lab.example/".into()),
            ..Gateway::default()
        };
        let signer = Signer::random().unwrap();
        let admin = format!("Bearer {}", signer.admin_token(SystemTime::now()));
        let door = Door::new(&gateway, signer, "pi");
        for (host, authorization, expected) in [
            ("lab.example", "bearer  s3cret", Ok(Some(Caller::BEARER))),
            ("pi.local:8000", "Bearer s3cret", Ok(Some(Caller::BEARER))),
            ("192.0.2.7:8000", &admin, Ok(Some(Caller::COMMAND_LINE))),
            ("localhost", "Bearer s3cre", Err(Turned::WrongToken)),
            ("localhost", "", Ok(None)),
            ("evil.example", "Bearer s3cret", Err(Turned::ForeignHost)),
        ] {
            assert_eq!(
                identify(&door, &[("host", host), ("authorization", authorization), ("via", "tunnel")]),
                expected
            );
        }
    }
}
