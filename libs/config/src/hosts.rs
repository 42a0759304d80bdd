//! `hosts`, which makes a fleet the hub of others, and the two services that link a hub with its hosts.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::file::{Check, ProcessKeys};
use crate::forms::{Names, Words};
use crate::launch::{Launch, is_executable, resolve};
use crate::member::{Member, time_or};
use crate::values::{Listen, Name, OrBlank, Time};
use crate::variables::Variables;

/// Carries a hub's [`Hosts`] to its relay as JSON. As an argument, a URL's password would show in `ps`.
pub const HOSTS_VARIABLE: &str = "FLEET_HOSTS";
pub const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(60);
const NATS_PORT: u16 = 4222;

/// Lets other computers join this fleet, which is then their hub.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HostsEntry {
    /// Where the nats-server that fleet runs listens for hosts. Default 0.0.0.0:4222.
    listen: Option<Listen>,
    /// How long a host trusts a silent hub, before it stops what the hub set moving. From 1s to 60s; default 3s.
    lease: Option<Time>,
    /// A NATS server of your own, or the servers of a cluster, instead of `listen`.
    url: Names,
    /// The file with the hub's credential for `url`: a NATS .creds file, or an nkey seed.
    credentials: OrBlank<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hosts {
    pub server: Server,
    pub lease: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Server {
    /// fleet runs `nats-server` at this address.
    Supervised(SocketAddr),
    External {
        urls: Vec<String>,
        credentials: Option<PathBuf>,
    },
}

/// What a host does about a robot that its hub has set moving, when the link to the hub is lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnLinkLoss {
    #[default]
    Stop,
    Continue,
}

impl HostsEntry {
    fn urls(&self) -> Vec<String> {
        let written = self.url.0.iter().flatten().flat_map(|urls| urls.split(','));
        written.map(str::trim).filter(|url| !url.is_empty()).map(String::from).collect()
    }

    pub fn resolve(self, folder: &Path, variables: &Variables) -> Hosts {
        let urls = self.urls();
        let server = match urls.is_empty() {
            true => {
                Server::Supervised(self.listen.map_or((Ipv4Addr::UNSPECIFIED, NATS_PORT).into(), |it| it.0))
            }
            false => {
                let credentials = self.credentials.0.map(|path| resolve(&path, folder, variables));
                Server::External { urls, credentials }
            }
        };
        Hosts { server, lease: time_or(self.lease, 3) }
    }
}

impl Check for HostsEntry {
    fn check(&self) -> Result<(), String> {
        let urls = self.urls();
        let mistake = match &self.listen {
            Some(_) if !urls.is_empty() => "\"url\" stands instead of \"listen\"; keep one or the other",
            Some(listen) if listen.0.port() == 0 => "hosts must find the hub again, so its port cannot be 0",
            _ if urls.is_empty() && self.credentials.0.is_some() => {
                "\"credentials\" go with \"url\"; fleet makes those of the server that it runs"
            }
            _ if self.lease.as_ref().is_some_and(|lease| !LEASES.contains(&lease.0)) => {
                "the lease may be from 1s to 60s"
            }
            _ => return urls.iter().try_for_each(|url| check_nats_url(url)),
        };
        Err(mistake.to_owned())
    }
}

/// Accepts `HOST`, `HOST:PORT`, and those behind `nats://` or `tls://`. The error never repeats the URL, which
/// may hold a password.
pub fn check_nats_url(url: &str) -> Result<(), String> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("nats", url));
    let has_valid_port = |authority: http::uri::Authority| {
        authority.port_u16().map_or(authority.as_str().ends_with(authority.host()), |port| port > 0)
    };
    match ["nats", "tls"].contains(&scheme) && rest.trim_end_matches('/').parse().is_ok_and(has_valid_port) {
        true => Ok(()),
        false => {
            Err("this is not a NATS server's address; write it like hub.example:4222 or tls://hub.example"
                .into())
        }
    }
}

impl Hosts {
    pub(crate) fn services(&self, folder: &Path) -> impl Iterator<Item = Member> + use<> {
        let mut relay = relay(folder);
        relay.launch.env.insert(HOSTS_VARIABLE.to_owned(), serde_json::json!(self).to_string());
        let server = match &self.server {
            Server::Supervised(address) => {
                Some(service(Name::nats(), &["--nats", &address.to_string()], folder))
            }
            Server::External { .. } => None,
        };
        server.into_iter().chain([relay])
    }
}

pub(crate) fn relay(folder: &Path) -> Member {
    service(Name::relay(), &[], folder)
}

/// Like the proxy, these get the supervisor's environment, less its secrets.
fn service(name: Name, arguments: &[&str], folder: &Path) -> Member {
    let words = ["fleet", "relay"].iter().chain(arguments).map(|word| (*word).to_owned()).collect();
    let keys = ProcessKeys {
        command: Words { words, line: None },
        inherit_env: Names(Some(vec!["true".to_owned()])),
        ..ProcessKeys::default()
    };
    let mut launch = Launch::new(keys, folder, &Variables::of_this_process());
    launch.stop_timeout = Duration::from_secs(3);
    Member { name, launch, robot: None, twin: None, tunnel: None }
}

/// Finds `nats-server`. Debian puts it in a folder that is not on an ordinary user's PATH.
pub fn locate_nats_server() -> Result<PathBuf, String> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/local/sbin", "/usr/sbin"].map(PathBuf::from));
    let found = folders.map(|folder| folder.join("nats-server")).find(|file| is_executable(file));
    found.and_then(|file| std::path::absolute(file).ok()).ok_or_else(|| {
        "hosts need nats-server, which is not on PATH; install it (on Debian and Ubuntu: `sudo apt install \
         nats-server`), or set hosts.url to a server of your own"
            .to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hub_listens_everywhere_with_a_lease_of_three_seconds() {
        let hosts = HostsEntry::default().resolve(Path::new("/"), &Variables::default());
        assert_eq!(hosts.server, Server::Supervised("0.0.0.0:4222".parse().unwrap()));
        assert_eq!(hosts.lease, Duration::from_secs(3));
    }

    #[test]
    fn an_address_is_a_host_with_an_optional_port() {
        for good in ["hub", "10.0.0.1:4222", "[::1]:4222", "tls://hub.example/", "nats://ada:pw@hub:1"] {
            assert_eq!(check_nats_url(good), Ok(()), "{good}");
        }
        for bad in ["", "hub:0", "hub:99999", "hub:port", "http://hub", "two words", "hub/path"] {
            assert!(check_nats_url(bad).is_err(), "{bad}");
        }
    }
}
