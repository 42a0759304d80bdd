//! Where a rosbridge server is.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

const DEFAULT_PORT: u16 = 9090;

/// `ws://HOST[:PORT][/PATH]`.
#[derive(Debug, Clone, PartialEq)]
pub struct BridgeUrl {
    /// The host and the port.
    pub authority: String,
    path: String,
}

impl FromStr for BridgeUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected ws://HOST:PORT, as in ws://127.0.0.1:9090; wss is not supported";
        let url: http::Uri = text.trim().to_owned().parse().map_err(|_| EXPECTED)?;
        let (Some("ws"), Some(authority)) = (url.scheme_str(), url.authority()) else { return Err(EXPECTED) };
        let (host, has_port) = (authority.host(), authority.as_str() != authority.host());
        match authority.port_u16().or((!has_port).then_some(DEFAULT_PORT)) {
            Some(port @ 1..) if !host.is_empty() && !authority.as_str().contains('@') => Ok(Self {
                authority: format!("{}:{port}", host.trim_end_matches('.').to_ascii_lowercase()),
                path: url.path().trim_end_matches('/').to_owned(),
            }),
            _ => Err(EXPECTED),
        }
    }
}

impl From<SocketAddr> for BridgeUrl {
    fn from(address: SocketAddr) -> Self {
        Self { authority: address.to_string(), path: String::new() }
    }
}

impl fmt::Display for BridgeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ws://{}{}", self.authority, self.path)
    }
}

impl BridgeUrl {
    /// The canonical form, as far as that can be told without a name lookup.
    pub fn device(&self) -> String {
        self.to_string().replacen("//localhost:", "//127.0.0.1:", 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bridge_is_one_device_however_it_is_spelt() {
        for text in [crate::DEFAULT_URL, "ws://LocalHost", " ws://localhost.:9090/ "] {
            assert_eq!(text.parse::<BridgeUrl>().unwrap().device(), "ws://127.0.0.1:9090");
        }
        for text in
            ["", "robot:9090", "wss://robot", "http://robot", "ws://robot:0", "ws://robot:70000", "ws://a@b"]
        {
            assert!(text.parse::<BridgeUrl>().is_err(), "{text}");
        }
    }
}
