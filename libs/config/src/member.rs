//! One robot or service of a fleet, with every default filled in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use fleet_mcp::Revision;
use serde::{Deserialize, Serialize};

use crate::access::Tunnel;
use crate::chain::AgentId;
use crate::conditions::Conditions;
use crate::file::{Checked, Metadata, ProcessKeys, RobotEntry, TwinEntry};
use crate::hosts::{OnLinkLoss, locate_nats_server};
use crate::launch::{Launch, REMOTE_HEADERS_VARIABLE};
use crate::safety::{RestCheck, StopTool};
use crate::values::{Name, Time};
use crate::variables::Variables;

/// A supervised process: a robot, or a service.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub name: Name,
    pub launch: Launch,
    /// `None` for a service.
    pub robot: Option<Robot>,
    /// What `rehearse` names.
    pub twin: Option<Launch>,
    /// Set for the service that is the tunnel's agent.
    pub tunnel: Option<Tunnel>,
}

impl Member {
    /// The executable to run now, or why there is none and what to do.
    pub fn locate(&self) -> Result<PathBuf, String> {
        if self.name == Name::nats() {
            locate_nats_server()?;
        }
        self.launch.locate()
    }
}

/// A robot's MCP and safety settings. `docs/configuration.md` describes each field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Robot {
    pub start_timeout: Duration,
    pub call_timeout: Duration,
    pub health_timeout: Duration,
    pub protocol: Option<Revision>,
    pub relay_requests: bool,
    pub allowed_tools: Option<Vec<String>>,
    /// The tools that a client's file, read as a catalog, has switched off.
    pub denied_tools: Vec<DeniedTool>,
    pub require_approval: Vec<String>,
    pub argument_limits: BTreeMap<String, Conditions>,
    pub read_only_tools: Vec<String>,
    pub stop_tool: Option<StopTool>,
    pub rest_check: Option<RestCheck>,
    pub allowed_in_estop: Vec<String>,
    pub one_action_at_a_time: bool,
    pub stop_on_cancel: bool,
    pub moves: Option<bool>,
    pub on_link_loss: OnLinkLoss,
    pub metadata: Metadata,
    pub agent_id: Option<AgentId>,
    /// Set at a hub, for a robot that runs on one of its hosts.
    pub far: Option<Far>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Far {
    pub host: Name,
    /// How far the host's time of day is ahead of the hub's.
    pub clock_ahead_ms: i64,
    /// The tools whose calls the host holds for approval.
    pub require_approval: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeniedTool {
    /// The names that the rule may mean: as it is written, and less the server's name.
    pub names: Vec<String>,
    /// Whether the rule is for all servers, so that this one need not have the tool.
    pub is_for_any_server: bool,
}

/// How a key of `fleet.yaml` may name a tool. Each way includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub enum Naming {
    Own,
    /// As `/mcp` lists it.
    Combined,
    /// Without the robot's prefix.
    Bare,
}

impl Robot {
    /// Each tool that its entry names, after the key that names it.
    pub fn named_tools(&self) -> impl Iterator<Item = (&'static str, &String, Naming)> {
        let under = |key, naming| move |tool| (key, tool, naming);
        (self.stop_tool.iter().map(|stop| &stop.name).map(under("stop_tool", Naming::Own)))
            .chain(self.rest_check.iter().map(|check| &check.name).map(under("rest_check", Naming::Own)))
            .chain(self.allowed_tools.iter().flatten().map(under("allowed_tools", Naming::Own)))
            .chain(self.read_only_tools.iter().map(under("read_only_tools", Naming::Own)))
            .chain(self.require_approval.iter().map(under("require_approval", Naming::Combined)))
            .chain(self.allowed_in_estop.iter().map(under("allowed_in_estop", Naming::Combined)))
            .chain(self.argument_limits.keys().map(under("argument_limits", Naming::Bare)))
    }

    pub fn denies(&self, tool: &str) -> bool {
        self.denied_tools.iter().flat_map(|denied| &denied.names).any(|name| name == tool)
    }

    /// Whether the tool is denied by its own name, or by that name without the robot's `prefix`.
    pub fn denies_either_name(&self, tool: &str, prefix: &str) -> bool {
        self.denies(tool) || tool.strip_prefix(prefix).is_some_and(|short| self.denies(short))
    }

    /// Whether clients may see and call the tool. A stop passes even if not.
    pub fn offers(&self, tool: &str) -> bool {
        self.allowed_tools.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == tool))
            && !self.denies(tool)
    }

    pub fn offers_all(&self) -> bool {
        self.allowed_tools.is_none() && self.denied_tools.is_empty()
    }
}

pub(crate) fn robot(name: Name, mut entry: RobotEntry, folder: &Path, variables: &Variables) -> Member {
    let twin = entry.rehearse.take().map(|Checked(TwinEntry { command, args, env, cwd })| {
        let cwd = cwd.or_else(|| entry.cwd.clone());
        Launch::new(ProcessKeys { command, args, env, cwd, ..ProcessKeys::default() }, folder, variables)
    });
    let mut launch = Launch::new(entry.take_process(), folder, variables);
    if let Some(url) = entry.url.take() {
        // A remote robot runs as a `fleet connect` child process, which forwards its stdio to the URL.
        let headers = serde_json::json!(entry.headers.take().unwrap_or_default());
        launch.env.insert(REMOTE_HEADERS_VARIABLE.to_owned(), headers.to_string());
        launch.program = "fleet".into();
        launch.args = vec!["connect".to_owned(), "--supervised".to_owned(), url.0];
    }
    Member { name, launch, robot: Some(entry.into()), twin, tunnel: None }
}

pub(crate) fn time_or(time: Option<Time>, default_seconds: u64) -> Duration {
    time.map_or(Duration::from_secs(default_seconds), |time| time.0)
}

impl From<RobotEntry> for Robot {
    fn from(entry: RobotEntry) -> Self {
        Self {
            start_timeout: time_or(entry.start_timeout, 30),
            call_timeout: time_or(entry.call_timeout, 120),
            health_timeout: time_or(entry.health_timeout, 18),
            protocol: entry.protocol.and_then(|protocol| protocol.0),
            relay_requests: entry.relay_requests.unwrap_or(false),
            allowed_tools: entry.allowed_tools,
            denied_tools: Vec::new(),
            require_approval: entry.require_approval,
            argument_limits: entry.argument_limits.unwrap_or_default(),
            read_only_tools: entry.read_only_tools.0.unwrap_or_default(),
            stop_tool: entry.stop_tool,
            rest_check: entry.rest_check.map(|Checked(check)| check),
            allowed_in_estop: entry.allowed_in_estop,
            one_action_at_a_time: entry.one_action_at_a_time.unwrap_or(false),
            stop_on_cancel: entry.stop_on_cancel.unwrap_or(false),
            moves: entry.moves,
            on_link_loss: entry.on_link_loss.unwrap_or_default(),
            metadata: entry.metadata.unwrap_or_default(),
            agent_id: entry.agent_id.0,
            far: None,
        }
    }
}

impl Default for Robot {
    fn default() -> Self {
        RobotEntry::default().into()
    }
}
