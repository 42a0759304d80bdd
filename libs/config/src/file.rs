//! `fleet.yaml` as it is written. The comments on these types are what editors show, through the
//! JSON Schema.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use crate::access::{OauthEntry, TunnelEntry, origins};
use crate::chain::{AgentId, ChainSection, IpfsEntry};
use crate::conditions::Conditions;
use crate::forms::{Assignments, Names, Ordered, Words};
use crate::hosts::{HostsEntry, OnLinkLoss};
use crate::notify::Receiver;
use crate::safety::{RestCheck, StopTool, allowed_tools, exact_tool_names, tool_names};
use crate::values::{DiskSize, Listen, Name, OrBlank, Protocol, PublicUrl, Size, Time, Url};
use crate::variables::{WALLET_KEY, WALLET_KEY_REFUSED};

/// The JSON Schema of `fleet.yaml`.
pub fn json_schema() -> String {
    let allow_extension_keys = |schema: &mut schemars::Schema| {
        if schema.get("properties").is_some() {
            schema.insert("patternProperties".into(), serde_json::json!({"^x-": true}));
        }
    };
    let settings = schemars::generate::SchemaSettings::draft07()
        .with_transform(schemars::transform::RecursiveTransform(allow_extension_keys));
    format!("{:#}\n", settings.into_generator().into_root_schema_for::<FleetFile>().to_value())
}

/// A fleet of robots, each a stdio MCP server, served on one port.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "fleet.yaml")]
pub(crate) struct FleetFile {
    /// Where to serve. Default 127.0.0.1:8000; port 0 picks a free one. Beyond loopback needs a credential.
    pub listen: Option<Listen>,
    /// How the world reaches this gateway. Needs a credential: a key, or MCP_BEARER_TOKEN.
    #[serde(default)]
    pub public_url: OrBlank<PublicUrl>,
    /// The web pages that may call the fleet from a browser, such as http://localhost:6274.
    #[serde(default, deserialize_with = "origins")]
    #[schemars(with = "Option<Vec<String>>")]
    pub allowed_origins: Vec<String>,
    /// The MCP servers to run, by name. Each is served at /NAME/mcp.
    #[schemars(with = "Option<BTreeMap<String, RobotEntry>>")]
    #[serde(default)]
    pub robots: Ordered<Name, Checked<RobotEntry>>,
    /// Programs that are supervised like robots but speak no MCP, such as a simulator.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, ServiceEntry>>")]
    pub services: Ordered<Name, Checked<ServiceEntry>>,
    /// More servers: a file from `fleet catalog build`, or an MCP client's list of servers.
    #[serde(default)]
    pub catalog: OrBlank<String>,
    /// The chain that robots are registered on and discovered from. Default eth-sepolia.
    #[schemars(with = "Option<ChainSection>")]
    pub chain: Option<Checked<ChainSection>>,
    /// Where registration files are stored and read.
    #[schemars(with = "Option<IpfsEntry>")]
    pub ipfs: Option<Checked<IpfsEntry>>,
    /// An ngrok or cloudflared agent that makes the fleet reachable from outside. Needs a credential.
    pub tunnel: Option<TunnelEntry>,
    /// Sign-in for clients that cannot send a fixed token.
    pub oauth: Option<OauthEntry>,
    /// Lets other computers join this fleet, which is then their hub.
    #[schemars(with = "Option<HostsEntry>")]
    pub hosts: Option<Checked<HostsEntry>>,
    /// The webhooks that are told when something needs a person.
    pub notify: Option<Vec<Receiver>>,
    /// Bounds on what clients and robots may send.
    pub limits: Option<LimitsEntry>,
}

/// Declares a struct with the keys that robots and services share. `#[serde(flatten)]` would lose the
/// errors for unknown keys.
macro_rules! entry_with_process_keys {
    ($(#[$doc:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$doc])*
        #[derive(Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            /// The program: a path, or a name that is looked for beside `fleet` and then on PATH.
            pub command: Words,
            /// Its arguments.
            pub args: Words,
            /// Variables to set for it.
            pub env: Assignments,
            /// Variables to pass on beyond the base set; `true` passes all but fleet's own secrets.
            inherit_env: Names,
            /// Its working folder. Default: the folder of this file.
            pub cwd: Option<String>,
            /// When to start it again after it exits. Default always.
            restart: Option<Restart>,
            /// How long it may take to stop before it is killed. Default 20s.
            stop_timeout: Option<Time>,
            $($own)*
        }

        impl $name {
            fn check_no_wallet_key(&self) -> Result<(), String> {
                let passed_on = self.env.0.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name);
                let mut names = passed_on.chain(self.inherit_env.0.iter().flatten());
                let is_requested = names.any(|name| name == WALLET_KEY);
                if is_requested { Err(WALLET_KEY_REFUSED.to_owned()) } else { Ok(()) }
            }

            pub fn take_process(&mut self) -> ProcessKeys {
                ProcessKeys {
                    command: std::mem::take(&mut self.command),
                    args: std::mem::take(&mut self.args),
                    env: std::mem::take(&mut self.env),
                    inherit_env: std::mem::take(&mut self.inherit_env),
                    cwd: self.cwd.take(),
                    restart: self.restart.take(),
                    stop_timeout: self.stop_timeout.take(),
                }
            }
        }
    };
}

#[derive(Default)]
pub(crate) struct ProcessKeys {
    pub command: Words,
    pub args: Words,
    pub env: Assignments,
    pub inherit_env: Names,
    pub cwd: Option<String>,
    pub restart: Option<Restart>,
    pub stop_timeout: Option<Time>,
}

entry_with_process_keys! {
    /// A program that speaks no MCP.
    struct ServiceEntry {}
}

entry_with_process_keys! {
    /// An MCP server: a `command` that speaks stdio, or the `url` of a remote one.
    struct RobotEntry {
        /// A remote Streamable HTTP server, instead of `command`.
        pub url: Option<Url>,
        /// HTTP headers to send to `url`.
        pub headers: Option<BTreeMap<String, String>>,
        /// How long it may take to answer for the first time. Default 30s.
        pub start_timeout: Option<Time>,
        /// How long a call may take; each progress report restarts the clock. Default 120s.
        pub call_timeout: Option<Time>,
        /// How long it may stay silent, with no call to work on, before it is replaced. Default 18s.
        pub health_timeout: Option<Time>,
        /// The MCP revision to speak to it. Default auto, which asks.
        pub protocol: Option<Protocol>,
        /// For older servers that sample or elicit: run one call at a time, and ask its caller.
        pub relay_requests: Option<bool>,
        /// The tools that clients may see and call. Absent: all. Empty: none. Stops always pass.
        #[serde(deserialize_with = "allowed_tools")]
        #[schemars(with = "Option<Vec<String>>")]
        pub allowed_tools: Option<Vec<String>>,
        /// Tools whose calls wait for `fleet approve`. Stops never wait.
        #[serde(deserialize_with = "exact_tool_names")]
        #[schemars(with = "Option<Vec<String>>")]
        pub require_approval: Vec<String>,
        /// Bounds on arguments, by tool, such as {wind: {speed: {maximum: 3}}}. They never bind a stop.
        pub argument_limits: Option<BTreeMap<String, Conditions>>,
        /// Tools that only read, for a server that does not say so itself.
        #[serde(deserialize_with = "tool_names")]
        pub read_only_tools: Names,
        /// The call that brings it to rest, for a server that does not say so itself.
        pub stop_tool: Option<StopTool>,
        /// A call that shows whether it is at rest. After an e-stop it is repeated until it does.
        #[schemars(with = "Option<RestCheck>")]
        pub rest_check: Option<Checked<RestCheck>>,
        /// Actions that an operator may still call during an e-stop, such as a landing. fleet never calls them.
        #[serde(deserialize_with = "exact_tool_names")]
        #[schemars(with = "Option<Vec<String>>")]
        pub allowed_in_estop: Vec<String>,
        /// Whether an action waits until the one before it has ended. Default false.
        pub one_action_at_a_time: Option<bool>,
        /// Whether its stop follows an action that was cancelled or timed out. Default false.
        pub stop_on_cancel: Option<bool>,
        /// False for a server that moves nothing, which an e-stop then passes over. Default: what it says, or true.
        pub moves: Option<bool>,
        /// On a host that loses its hub: whether to stop it if the hub set it moving. Default stop.
        pub on_link_loss: Option<OnLinkLoss>,
        /// Starts its simulated twin, on which missions are rehearsed. A robot on a kit declares its own.
        #[schemars(with = "Option<TwinEntry>")]
        pub rehearse: Option<Checked<TwinEntry>>,
        /// Overrides what the robot says about itself.
        pub metadata: Option<Metadata>,
        /// An ERC-8004 identity that it already has, for `fleet register` to adopt.
        pub agent_id: OrBlank<AgentId>,
    }
}

/// A stdio MCP server that has the robot's tools, and reaches no device.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TwinEntry {
    pub command: Words,
    pub args: Words,
    /// Variables to set for it. It gets none of the robot's.
    pub env: Assignments,
    /// Default: the robot's.
    pub cwd: Option<String>,
}

impl Check for TwinEntry {
    fn check(&self) -> Result<(), String> {
        match self.env.0.iter().any(|(name, value)| name == WALLET_KEY && value.is_none()) {
            true => Err(WALLET_KEY_REFUSED.to_owned()),
            false => check_program(&self.command),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    #[default]
    #[serde(alias = "unless-stopped")]
    Always,
    OnFailure,
    #[serde(alias = "no")]
    Never,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    #[serde(default, deserialize_with = "none_if_blank")]
    pub name: Option<String>,
    #[serde(default, deserialize_with = "none_if_blank")]
    pub description: Option<String>,
    #[serde(default, deserialize_with = "none_if_blank")]
    pub robot_type: Option<String>,
    #[serde(default, deserialize_with = "none_if_blank")]
    pub fleet_provider: Option<String>,
    #[serde(default, deserialize_with = "none_if_blank")]
    pub fleet_domain: Option<String>,
    #[serde(default, deserialize_with = "none_if_blank")]
    pub image: Option<String>,
}

fn none_if_blank<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    OrBlank::deserialize(deserializer).map(|text| text.0)
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct LimitsEntry {
    /// The largest request body. Default 16MiB.
    pub max_request: Option<Size>,
    /// The largest message from a robot. Default 64MiB.
    pub max_reply: Option<Size>,
    /// How deeply a request's JSON may nest. Default 100.
    pub max_depth: Option<NonZeroU32>,
    /// How long a client may take to send its headers, or pause within its body. Default 10s.
    pub header_timeout: Option<Time>,
    /// Open HTTP connections. Default 4096.
    pub max_connections: Option<NonZeroU32>,
    /// Open calls for each robot. Stops are not counted. Default 1024.
    pub max_open_calls: Option<NonZeroU32>,
    /// Notifications held for a client that is not reading them. Default 1MiB.
    pub max_queue: Option<Size>,
    /// How long a call waits for a robot that is starting, before it fails as not sent. Default 5s.
    pub restart_wait: Option<Time>,
    /// The disk space for the record of calls; past it the oldest are dropped. Default 256MiB.
    pub max_audit: Option<DiskSize>,
    /// The disk space for the recordings of missions; past it the oldest are deleted. Default 1GiB.
    pub max_recordings: Option<DiskSize>,
}

/// An entry that passed its [`Check`]. The check runs during deserialization, so its error has a line.
pub(crate) struct Checked<T>(pub T);

pub(crate) trait Check {
    fn check(&self) -> Result<(), String>;
}

impl<'de, T: Deserialize<'de> + Check> Deserialize<'de> for Checked<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entry = T::deserialize(deserializer)?;
        entry.check().map(|()| Self(entry)).map_err(D::Error::custom)
    }
}

impl Check for ServiceEntry {
    fn check(&self) -> Result<(), String> {
        self.check_no_wallet_key()?;
        check_program(&self.command)
    }
}

impl Check for RobotEntry {
    fn check(&self) -> Result<(), String> {
        self.check_no_wallet_key()?;
        if self.url.is_none() {
            return match self.headers {
                Some(_) => Err("\"headers\" go with \"url\"; give a command its secrets in \"env\"".into()),
                None => check_program(&self.command),
            };
        }
        if !self.command.words.is_empty() || !self.args.words.is_empty() {
            return Err("\"url\" stands instead of \"command\" and \"args\"; keep one or the other".into());
        }
        let is_valid = |name: &str, value: &str| {
            http::HeaderName::try_from(name).is_ok() && http::HeaderValue::try_from(value).is_ok()
        };
        match self.headers.iter().flatten().find(|(name, value)| !is_valid(name, value)) {
            Some((name, _)) => Err(format!(
                "the header {name:?} cannot be sent; remove spaces from its name and line breaks from its value"
            )),
            None => Ok(()),
        }
    }
}

fn check_program(command: &Words) -> Result<(), String> {
    match command.words.first() {
        Some(program) if !program.is_empty() => Ok(()),
        _ => {
            Err("the key \"command\" is missing or empty; add the program to run, indented under the name"
                .into())
        }
    }
}
