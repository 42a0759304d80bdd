//! Scalar types that are validated when they are parsed.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use fleet_mcp::Revision;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of a robot or a service: safe in a URL, a file name and a terminal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct Name(String);

impl Name {
    const RESERVED: [&str; 9] =
        ["fleet", "proxy", "tunnel", "mcp", "tools", "health", "metrics", "console", "v0"];

    /// Turns a name from another tool's file into the closest valid name.
    pub fn fitting(name: &str) -> Self {
        Self::try_from(name.to_owned()).unwrap_or_else(|_| {
            let words =
                name.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
            let sanitized = format!("{:.32}", words.collect::<Vec<_>>().join("-"));
            Self::try_from(sanitized.clone())
                .unwrap_or_else(|_| Self(format!("my-{sanitized}").trim_end_matches('-').to_owned()))
        })
    }

    /// The name of the tunnel's service. It is reserved, so no entry in the file can have it.
    pub(crate) fn tunnel() -> Self {
        Self("tunnel".to_owned())
    }

    /// The service that links a hub and its hosts. No name in the file can have a dot.
    pub fn relay() -> Self {
        Self("fleet.relay".to_owned())
    }

    /// The service that is a hub's `nats-server`.
    pub fn nats() -> Self {
        Self("fleet.nats".to_owned())
    }

    /// The service that posts to the webhooks of `notify`.
    pub fn notifier() -> Self {
        Self("fleet.notify".to_owned())
    }

    /// Whether this names one of the services that link a hub and its hosts.
    pub fn is_link_service(&self) -> bool {
        [Self::relay(), Self::nats()].contains(self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = Self(String::deserialize(deserializer)?);
        match [Self::tunnel(), Self::relay(), Self::nats(), Self::notifier()].contains(&name) {
            true => Ok(name),
            false => name.0.try_into().map_err(serde::de::Error::custom),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if !(1..=32).contains(&name.len()) || !name.chars().all(allowed) || name.starts_with('-') {
            Err(format!("{name:?} cannot be a name; use 1 to 32 letters, digits, - and _, with no - first"))
        } else if Self::RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(&name)) {
            Err(format!(
                "the name {name:?} is reserved for fleet itself; choose another, such as \"my-{name}\""
            ))
        } else {
            Ok(Self(name))
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Makes a type that is written as one scalar, and read by its `FromStr`.
macro_rules! scalar {
    ($(#[$doc:meta])* $name:ident($inner:ty), $schema:tt) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.trim().parse()
            }
        }

        impl_json_schema!($name, $schema);
    };
}
pub(crate) use scalar;

macro_rules! impl_json_schema {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use impl_json_schema;

/// A value that may be left as `""`, which is also what `${VAR:-}` expands to when `VAR` is unset.
#[derive(Debug)]
pub(crate) struct OrBlank<T>(pub Option<T>);

impl<T> Default for OrBlank<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: FromStr> TryFrom<String> for OrBlank<T> {
    type Error = T::Err;

    fn try_from(text: String) -> Result<Self, T::Err> {
        Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose().map(Self)
    }
}

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for OrBlank<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::<String>::deserialize(deserializer)?
            .unwrap_or_default()
            .try_into()
            .map_err(serde::de::Error::custom)
    }
}

impl<T: JsonSchema> JsonSchema for OrBlank<T> {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        Option::<T>::schema_name()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        Option::<T>::json_schema(generator)
    }
}

scalar!(Time(Duration), {"type": ["string", "number"], "examples": ["30s", "500ms", "2m", 30]});

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const ALLOWED: std::ops::RangeInclusive<Duration> =
            Duration::from_millis(1)..=Duration::from_secs(365 * 86_400);
        let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        match seconds.or_else(|| parse_duration(text)) {
            Some(time) if ALLOWED.contains(&time) => Ok(Self(time)),
            _ => Err(format!("{text:?} is not a time from 1ms to 365d; write it like 30s, 500ms or 2m")),
        }
    }
}

/// Parses a duration such as `1m30s`. Very long numbers are refused first, as they overflow `humantime`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let is_short =
        text.len() <= 64 && text.split(|c: char| !c.is_ascii_digit() && c != ' ').all(|run| run.len() <= 10);
    is_short.then(|| humantime::parse_duration(text).ok()).flatten()
}

scalar!(Size(usize), {"type": ["string", "integer"], "examples": ["16MiB", "512kB", 4096]});

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_size(text, 1).map(Self)
    }
}

scalar!(DiskSize(usize), {"type": ["string", "integer"], "examples": ["1GiB", "500MB"]});

impl FromStr for DiskSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_size(text, 10_000).map(Self)
    }
}

fn parse_size(text: &str, most_gib: u32) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale: Option<u32> = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "k" | "ki" | "kib" => Some(1 << 10),
        "m" | "mi" | "mib" => Some(1 << 20),
        "g" | "gi" | "gib" => Some(1 << 30),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        _ => None,
    };
    match number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * f64::from(scale)) {
        Some(bytes) if (1e3..=f64::from(1 << 30) * f64::from(most_gib)).contains(&bytes) => {
            Ok(bytes as usize)
        }
        _ => Err(format!("{text:?} is not a size from 1kB to {most_gib}GiB; write it like 16MiB")),
    }
}

scalar!(Listen(SocketAddr), {"type": ["string", "integer"], "examples": ["127.0.0.1:8000"]});

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let port = text.strip_prefix("localhost:").unwrap_or(text).parse::<u16>();
        let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse());
        address
            .map(Self)
            .map_err(|_| format!("{text:?} is not an IP address and port; write it like 127.0.0.1:8000"))
    }
}

scalar!(Url(String), {"type": "string", "examples": ["https://lab.example"]});

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<http::Uri>() {
            Ok(url) if matches!(url.scheme_str(), Some("http" | "https")) => Ok(Self(text.to_owned())),
            _ => Err("this is not a web address; write it like https://lab.example".to_owned()),
        }
    }
}

scalar!(
    /// The gateway's published base URL, with no trailing slash.
    PublicUrl(String),
    {"type": "string", "examples": ["https://lab.example"]}
);

impl FromStr for PublicUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<Url>()? {
            Url(url) if url.contains(['@', '?', '#']) => {
                Err("this address is published; leave out any password, query or fragment".to_owned())
            }
            Url(url) => Ok(Self(url.trim_end_matches('/').to_owned())),
        }
    }
}

scalar!(
    /// The MCP revision to speak to a robot. `None` stands for `auto`.
    Protocol(Option<Revision>),
    {"enum": ["auto", "2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]}
);

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Revision::named(text) {
            None if !text.eq_ignore_ascii_case("auto") => {
                let known = Revision::NEWEST_FIRST.map(Revision::as_str).join(", ");
                Err(format!("{text:?} is not an MCP revision; choose from auto, {known}"))
            }
            revision => Ok(Self(revision)),
        }
    }
}
