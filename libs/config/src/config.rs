//! A whole fleet, with every default filled in.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::access::{Oauth, OauthEntry, TunnelEntry, ngrok_domain};
use crate::chain::{Chains, Ipfs};
use crate::error::{ConfigError, ParseError, no_robot_named};
use crate::file::{Checked, FleetFile, LimitsEntry};
use crate::hosts::{self, Hosts};
use crate::launch::{Launch, resolve};
use crate::member::{Member, robot, time_or};
use crate::text::{read_fleet_file, read_text};
use crate::values::Name;
use crate::variables::{Variables, WALLET_KEY};
use crate::yaml::{Node, Value};
use crate::{catalog, deserializer, dotenv, notify, yaml};

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    /// The absolute path of the file.
    pub file: PathBuf,
    pub listen: SocketAddr,
    pub gateway: Gateway,
    /// `public_url`, or else the tunnel's domain; with no slash at its end.
    pub public_address: Option<String>,
    /// Set if the fleet is a hub.
    pub hosts: Option<Hosts>,
    /// Services first, then robots, each in the order of the file.
    pub members: Vec<Member>,
    /// One message for each catalog server that was renamed or left out.
    pub notes: Vec<String>,
}

/// What the proxy needs to know of the fleet as a whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gateway {
    pub bearer_token: Option<String>,
    /// Whether a key was ever made. Revoking the last one does not change it.
    pub has_keys: bool,
    pub oauth: Option<Oauth>,
    pub public_url: Option<String>,
    /// The origins of the web pages that may call the fleet, as browsers write them.
    pub allowed_origins: Vec<String>,
    pub limits: Limits,
    pub chains: Chains,
    pub ipfs: Ipfs,
}

impl Gateway {
    /// Whether every caller needs a credential.
    pub fn is_closed(&self) -> bool {
        self.bearer_token.is_some() || self.has_keys || self.oauth.is_some()
    }
}

/// Secrets that are given only to the commands that sign transactions and upload files.
pub struct Secrets {
    pub wallet_key: Option<String>,
    pub pinata_jwt: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub max_request: usize,
    pub max_reply: usize,
    pub max_depth: usize,
    pub header_timeout: Duration,
    pub max_connections: usize,
    pub max_open_calls: usize,
    pub max_queue: usize,
    pub restart_wait: Duration,
    pub max_audit: usize,
    pub max_recordings: usize,
}

/// What the command line and the state folder add to the file.
#[derive(Debug, Clone, Default)]
pub struct Overrides {
    pub port: Option<u16>,
    /// The only robots to run; empty for all.
    pub robots: Vec<String>,
    pub ngrok: bool,
    pub has_keys: bool,
}

impl Config {
    /// Reads `file`, and the `.env` beside it if there is one.
    pub fn load(file: &Path, variables: Variables, overrides: &Overrides) -> Result<Self, ConfigError> {
        let variables = with_dotenv(file, variables)?;
        let load = || {
            let (config, root) = Self::parse(&read_fleet_file(file)?, file, &variables, overrides)?;
            config.check_credential_required(&root)?;
            config.with_overrides(overrides)
        };
        load().map_err(|error| error.in_file(file))
    }

    /// Loads the configuration for the blockchain commands. They serve nothing, so no credential is
    /// required, and the file may be missing.
    pub fn load_unserved(file: &Path, variables: Variables) -> Result<(Self, Secrets), ConfigError> {
        let variables = with_dotenv(file, variables)?;
        let text = if file.exists() { read_fleet_file(file) } else { Ok("robots:".to_owned()) };
        let config = text.and_then(|text| Ok(Self::parse(&text, file, &variables, &Overrides::default())?.0));
        let [wallet_key, pinata_jwt] =
            [WALLET_KEY, "PINATA_JWT"].map(|name| variables.non_blank(name).map(str::to_owned));
        Ok((config.map_err(|error| error.in_file(file))?, Secrets { wallet_key, pinata_jwt }))
    }

    /// The servers of a catalog, as a fleet in `fleet_file`'s folder would run them.
    pub fn catalog_members(
        catalog: &Path,
        fleet_file: &Path,
        variables: Variables,
    ) -> Result<Vec<Member>, String> {
        let variables = with_dotenv(fleet_file, variables).map_err(|error| error.to_string())?;
        let (fleet_file, mut members) = (std::path::absolute(fleet_file).unwrap_or_default(), Vec::new());
        catalog::add(&mut members, catalog, fleet_file.parent().unwrap_or(&fleet_file), &variables)?;
        Ok(members)
    }

    fn parse(
        text: &str,
        file: &Path,
        variables: &Variables,
        overrides: &Overrides,
    ) -> Result<(Self, Node), ParseError> {
        let parsed =
            yaml::parse(text).and_then(|root| Ok((Self::read(&root, file, variables, overrides)?, root)));
        parsed.map_err(|error| match catalog::list_key_in(text) {
            Some(key) => error.with_message(format!(
                "unknown key {key:?}; fleet's own is \"robots\". If this is an MCP client's file, save it as \
                 servers.json, and put the one line `catalog: servers.json` here"
            )),
            None => error,
        })
    }

    fn read(
        root: &Node,
        file: &Path,
        variables: &Variables,
        overrides: &Overrides,
    ) -> Result<Self, ParseError> {
        let written: FleetFile = deserializer::from_node(root, Some(variables))?;
        let has_key =
            |key| matches!(&root.value, Value::Map(entries) if entries.iter().any(|entry| entry.key == key));
        if !has_key("robots") && !has_key("catalog") {
            return Err(serde::de::Error::missing_field("robots"));
        }
        let file = std::path::absolute(file).unwrap_or_else(|_| file.to_owned());
        let folder = file.parent().unwrap_or(&file);
        let chains = Chains::new(written.chain.map(|Checked(chain)| chain.0).unwrap_or_default(), variables);
        let configured_chain = chains.choose(None).ok().map(|chain| chain.id);
        let services = written.services.0.into_iter().map(|(name, Checked(mut entry))| Member {
            name,
            launch: Launch::new(entry.take_process(), folder, variables),
            robot: None,
            twin: None,
            tunnel: None,
        });
        let robots = written.robots.0.into_iter().map(|(name, Checked(mut entry))| {
            entry.agent_id.0 = entry.agent_id.0.map(|id| id.with_default_chain(configured_chain));
            robot(name, entry, folder, variables)
        });
        let public_url = written.public_url.0.map(|url| url.0);
        let agent = TunnelEntry::chosen(written.tunnel, overrides.ngrok)
            .map(|entry| entry.resolve(folder, variables));
        let agent = agent.transpose()?.map(|(tunnel, launch)| Member {
            name: Name::tunnel(),
            launch,
            robot: None,
            twin: None,
            tunnel: Some(tunnel),
        });
        let domain = match agent.as_ref().and_then(|agent| agent.tunnel.as_ref()) {
            Some(tunnel) => tunnel.domain.clone(),
            // For `fleet register`, beside a fleet that was started with --ngrok.
            None => ngrok_domain(variables).unwrap_or_default(),
        };
        let hosts =
            written.hosts.map(|Checked(entry)| entry).or_else(|| has_key("hosts").then(Default::default));
        let mut config = Self {
            notes: Vec::new(),
            hosts: hosts.map(|entry| entry.resolve(folder, variables)),
            members: agent.into_iter().chain(services).chain(robots).collect(),
            listen: written.listen.map_or((Ipv4Addr::LOCALHOST, 8000).into(), |listen| listen.0),
            public_address: public_url.clone().or(domain.map(|domain| format!("https://{domain}"))),
            gateway: Gateway {
                bearer_token: bearer_token(variables)?,
                has_keys: overrides.has_keys,
                oauth: written.oauth.and_then(OauthEntry::if_enabled),
                public_url,
                allowed_origins: written.allowed_origins,
                limits: written.limits.unwrap_or_default().into(),
                chains,
                ipfs: written.ipfs.map(|Checked(ipfs)| ipfs).unwrap_or_default().into(),
            },
            file: file.clone(),
        };
        config.check_names(root)?;
        config.check_agent_ids(root)?;
        config.members.splice(..0, config.hosts.iter().flat_map(|hosts| hosts.services(folder)));
        config.members.splice(..0, notify::service(&written.notify.unwrap_or_default(), folder, variables));
        if let Some(path) = written.catalog.0 {
            let notes =
                catalog::add(&mut config.members, &resolve(&path, folder, variables), folder, variables);
            config.notes = notes.map_err(|error| ParseError::at(line_of(root, &["catalog"]), error))?;
        }
        Ok(config)
    }

    fn with_overrides(mut self, overrides: &Overrides) -> Result<Self, ParseError> {
        self.listen.set_port(overrides.port.unwrap_or(self.listen.port()));
        let robots: Vec<&str> = self.robots().map(|member| member.name.as_str()).collect();
        if let Some(unknown) = overrides.robots.iter().find(|name| !robots.contains(&name.as_str())) {
            return Err(ParseError::new(no_robot_named(unknown, &robots)));
        }
        let is_chosen = |name: &Name| overrides.robots.iter().any(|chosen| chosen == name.as_str());
        self.members.retain(|member| {
            member.robot.is_none() || overrides.robots.is_empty() || is_chosen(&member.name)
        });
        Ok(self)
    }

    /// Gives a fleet that is no hub a relay while it has joined one.
    pub fn set_joined(&mut self, is_joined: bool) -> Result<(), String> {
        if self.hosts.is_none() {
            self.members.retain(|member| member.name != Name::relay());
            let folder = self.file.parent().unwrap_or(&self.file);
            self.members.splice(..0, is_joined.then(|| hosts::relay(folder)));
        } else if is_joined {
            return Err("a fleet cannot be a hub and also join one; remove `hosts` from its file, or run `fleet leave`".into());
        }
        Ok(())
    }

    pub fn robots(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.robot.is_some())
    }

    /// Refuses reserved and repeated names. Case is ignored, as names become the names of log files.
    fn check_names(&self, root: &Node) -> Result<(), ParseError> {
        let mut seen = std::collections::HashSet::new();
        for member in self.members.iter().filter(|member| member.tunnel.is_none()) {
            let name = member.name.as_str();
            let message = match Name::try_from(name.to_owned()) {
                Err(reserved) => reserved,
                Ok(_) if seen.insert(name.to_lowercase()) => continue,
                Ok(_) => format!("another robot or service is already named \"{name}\"; rename one"),
            };
            let section = if member.robot.is_some() { "robots" } else { "services" };
            return Err(ParseError::at(line_of(root, &[section, name]), message));
        }
        Ok(())
    }

    /// Refuses a repeated `agent_id`: the robots would overwrite each other's registration.
    fn check_agent_ids(&self, root: &Node) -> Result<(), ParseError> {
        let id_of = |member: &Member| member.robot.as_ref()?.agent_id.map(|id| (id.chain, id.number));
        let mut seen = std::collections::HashSet::new();
        match self.members.iter().find(|member| id_of(member).is_some_and(|id| !seen.insert(id))) {
            Some(again) => Err(ParseError::at(
                line_of(root, &["robots", again.name.as_str(), "agent_id"]),
                "another robot already has this agent_id; give each its own",
            )),
            None => Ok(()),
        }
    }

    /// Refuses a fleet that other machines could reach without a credential.
    fn check_credential_required(&self, root: &Node) -> Result<(), ParseError> {
        let (key, alternative) = match &self.gateway {
            gateway if gateway.is_closed() => return Ok(()),
            _ if !self.listen.ip().is_loopback() => ("listen", "listen on 127.0.0.1"),
            Gateway { public_url: Some(_), .. } => ("public_url", "remove public_url"),
            _ if self.members.iter().any(|member| member.tunnel.is_some()) => {
                ("tunnel", "run without a tunnel")
            }
            _ => return Ok(()),
        };
        let message = format!(
            "{key} would open the robots to other machines with no credential; \
             make one with `fleet key add NAME --role operator`, set MCP_BEARER_TOKEN, or {alternative}"
        );
        Err(ParseError::at(line_of(root, &[key]), message))
    }
}

/// The line of the key at `path`, or of the deepest node on that path that exists.
fn line_of(node: &Node, path: &[&str]) -> usize {
    let (Value::Map(entries), [key, deeper @ ..]) = (&node.value, path) else { return node.line };
    match entries.iter().find(|entry| entry.key == *key) {
        Some(entry) if deeper.is_empty() => entry.line,
        Some(entry) => line_of(&entry.node, deeper),
        None => node.line,
    }
}

fn with_dotenv(file: &Path, mut variables: Variables) -> Result<Variables, ConfigError> {
    let dotenv = file.with_file_name(".env");
    // A Python virtual environment is often a folder called .env.
    if dotenv.is_file() {
        let added = read_text(&dotenv).and_then(|text| dotenv::add(&text, &mut variables));
        added.map_err(|error| error.in_file(&dotenv))?;
    }
    Ok(variables)
}

fn bearer_token(variables: &Variables) -> Result<Option<String>, ParseError> {
    match variables.non_blank("MCP_BEARER_TOKEN") {
        None => Ok(None),
        Some(token) if token.chars().all(|c| matches!(c, ' '..='~')) => Ok(Some(token.to_owned())),
        Some(_) => {
            Err(ParseError::new("MCP_BEARER_TOKEN cannot be sent in a header; use printable ASCII only"))
        }
    }
}

impl From<LimitsEntry> for Limits {
    fn from(entry: LimitsEntry) -> Self {
        let count_or =
            |count: Option<NonZeroU32>, default| count.map_or(default, |count| count.get() as usize);
        Self {
            max_request: entry.max_request.map_or(16 << 20, |size| size.0),
            max_reply: entry.max_reply.map_or(64 << 20, |size| size.0),
            max_depth: count_or(entry.max_depth, 100),
            header_timeout: time_or(entry.header_timeout, 10),
            max_connections: count_or(entry.max_connections, 4096),
            max_open_calls: count_or(entry.max_open_calls, 1024),
            max_queue: entry.max_queue.map_or(1 << 20, |size| size.0),
            restart_wait: time_or(entry.restart_wait, 5),
            max_audit: entry.max_audit.map_or(256 << 20, |size| size.0),
            max_recordings: entry.max_recordings.map_or(1 << 30, |size| size.0),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        LimitsEntry::default().into()
    }
}
