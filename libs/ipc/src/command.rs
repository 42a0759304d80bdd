//! What the command line, and the admin tools, ask of the supervisor.

use std::fmt;

use fleet_config::{Name, OnLinkLoss};
use serde::{Deserialize, Serialize};

use crate::claim::{Claim, ClaimStatus};
use crate::health::{Alert, DeviceStatus, Waiting};

/// Rises whenever a command or an answer changes in a way that an older peer would misread. [`Command::Estop`]
/// never changes, and every earlier [`Reply::Halted`] stays readable, so that `fleet estop` stops any earlier fleet.
const PROTOCOL: u32 = 1;
const FIRST_RELEASE: &str = "0.1.0";

/// The supervisor's first line on every control connection. Its shape never changes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    pub version: String,
    pub pid: u32,
    pub file: String,
}

impl Greeting {
    pub fn new(file: &std::path::Path) -> Self {
        let version = env!("CARGO_PKG_VERSION").to_owned();
        Self { protocol: PROTOCOL, version, pid: std::process::id(), file: file.display().to_string() }
    }

    pub fn is_of_first_release(&self) -> bool {
        self.version == FIRST_RELEASE
    }

    /// The first release says [`HaltResult::Stopped`] of any robot whose stop has succeeded, at rest or not.
    pub fn interpret(&self, halt: HaltResult) -> HaltResult {
        if halt != HaltResult::Stopped || !self.is_of_first_release() {
            return halt;
        }
        let reply = format!("ok, says this fleet of version {FIRST_RELEASE}");
        HaltResult::Answered { tool: "its stop".to_owned(), reply }
    }

    pub fn check(&self) -> Result<(), String> {
        if self.protocol == PROTOCOL {
            return Ok(());
        }
        Err(format!(
            "the running supervisor is fleet {} (control protocol {}) and this executable is {} (protocol {PROTOCOL}); \
             stop the fleet with `kill {}`, install all of fleet's executables together, and run `fleet up`",
            self.version,
            self.protocol,
            env!("CARGO_PKG_VERSION"),
            self.pid,
        ))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Command {
    Status,
    /// Answered when the member is ready, or has failed to start.
    Start(String),
    Restart(String),
    /// Answered when none of the member's processes is left.
    Stop(String),
    Down,
    /// For one robot or all. Answered when each is at rest, or that cannot be confirmed.
    Estop(Option<String>),
    Resume(Option<String>),
    Reload {
        dry_run: bool,
    },
    /// Asks for the proxy's URL, and for short-lived tokens.
    Access,
    /// Answered with a link that signs a browser in to the console.
    MakeLink,
    /// Answered with a console token, if the link with this nonce has not been used.
    UseLink(String),
    /// The keys file has changed. Answered when the proxy uses the new keys.
    ReadKeys,
    /// A host was added or revoked, or this fleet has joined or left a hub. Answered when that is in force.
    ReadHosts,
    /// A mission's claim stands in for its caller's own, which returns when it ends.
    Claim {
        robot: String,
        claim: Claim,
    },
    /// Brings a robot to rest, and latches nothing. Answered when it is at rest, or that cannot be confirmed.
    Rest {
        robot: String,
        cause: String,
    },
    /// Asks how a robot's twin is started.
    Twin(String),
    /// Ends a claim. An admin may end another's.
    Release {
        robot: String,
        caller: String,
        is_admin: bool,
    },
    /// Answered when all that has happened so far is in the log files.
    FlushLogs,
    /// Asks for the status without its costly parts, and takes the alerts that have come since the last time.
    Health,
    /// Withdraws the key with this id for the rest of the run, although it is still on the disk.
    RevokeKey(String),
}

pub type Answer = Result<Reply, Refusal>;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Reply {
    Done(String),
    Status(Box<Status>),
    Health(Box<Status>, Vec<Alert>),
    Reloaded(Changes),
    Halted { robots: Vec<(Name, HaltResult)>, warning: Option<String> },
    Twin(Option<crate::mission::Twin>),
    Access { url: String, admin_token: String, operator_token: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Refusal {
    /// The command or the file is wrong, and nothing was done.
    #[serde(rename = "Mistaken")]
    Invalid(String),
    Failed(String),
    /// The command went to a host, which has not answered.
    Unknown(String),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Invalid(message) | Self::Failed(message) | Self::Unknown(message)) = self;
        f.write_str(message)
    }
}

/// What `fleet status --json` prints.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub url: String,
    /// The public URL that the tunnel's agent has reported, while it runs.
    pub tunnel_url: Option<String>,
    pub file: String,
    pub supervisor: ProcessStatus,
    pub proxy: ProcessStatus,
    pub robots: Vec<MemberStatus>,
    pub services: Vec<MemberStatus>,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub approvals: Vec<Waiting>,
    /// On a hub, its hosts.
    #[serde(default)]
    pub hosts: Vec<HostStatus>,
    /// On a host, its link to the hub.
    pub hub: Option<HubStatus>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostStatus {
    pub name: Name,
    pub connected: bool,
    /// When it went out of reach, if that was in this run.
    pub lost_at: Option<String>,
    pub version: Option<String>,
    pub robots: Vec<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HubStatus {
    /// This host's name at the hub.
    pub host: Name,
    pub connected: bool,
    /// Why it is not connected.
    pub detail: Option<String>,
    /// The robots that the hub's e-stop holds.
    pub estop: Vec<Name>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ProcessStatus {
    pub pid: Option<i32>,
    pub uptime_seconds: Option<u64>,
    /// Resident memory, of the whole process group.
    pub memory_bytes: Option<u64>,
    /// Starts that nobody asked for.
    pub restarts: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemberStatus {
    pub name: Name,
    pub state: State,
    #[serde(flatten)]
    pub process: ProcessStatus,
    #[serde(flatten)]
    pub device: DeviceStatus,
    pub estop: bool,
    /// For a far robot: an e-stop that was set on its host holds it, and is lifted there.
    #[serde(default)]
    pub estop_on_host: bool,
    /// Why its last stop is not confirmed, while that matters.
    pub unconfirmed: Option<String>,
    pub claim: Option<ClaimStatus>,
    pub endpoint: Option<String>,
    /// Why the member last ended, or could not start.
    pub last_exit: Option<String>,
    /// The last lines that its previous process wrote to stderr.
    pub last_stderr: Vec<String>,
    /// `None` for this computer.
    pub host: Option<Name>,
    #[serde(default)]
    pub on_link_loss: OnLinkLoss,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Starting,
    Ready,
    Backoff,
    Stopping,
    Stopped,
    Failed,
    /// The robot's host is out of reach.
    Unreachable,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What came of an e-stop, for one robot. It also travels from a host to its hub, so no variant may change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum HaltResult {
    /// A kit robot says that its device is at rest.
    Stopped,
    /// The robot's `rest_check`, the tool of this name, has shown it at rest.
    Checked(String),
    /// The robot answered its stop without an error, which does not prove that it is at rest.
    Answered {
        tool: String,
        reply: String,
    },
    Unconfirmed(String),
    NoStopTool,
}

impl HaltResult {
    pub fn is_stopped(&self) -> bool {
        matches!(self, Self::Stopped | Self::Checked(_) | Self::Answered { .. })
    }

    pub fn word(&self) -> &'static str {
        match self {
            Self::Stopped | Self::Checked(_) | Self::Answered { .. } => "stopped",
            Self::Unconfirmed(_) => "unconfirmed",
            Self::NoStopTool => "no_stop_tool",
        }
    }

    pub fn confirmed_by(&self) -> Option<&'static str> {
        match self {
            Self::Stopped => Some("robot"),
            Self::Checked(_) => Some("rest_check"),
            Self::Answered { .. } | Self::Unconfirmed(_) | Self::NoStopTool => None,
        }
    }

    pub fn detail(&self) -> String {
        match self {
            Self::Stopped => "it reports that it is at rest".to_owned(),
            Self::Checked(tool) => format!("its rest_check, {tool}, shows it at rest"),
            Self::Answered { tool, reply } => {
                format!("{tool} answered: {reply}; with no rest_check, nothing shows whether it is at rest")
            }
            Self::Unconfirmed(why) => why.clone(),
            Self::NoStopTool => {
                "its calls were cancelled, but it was not told to stop; give it a stop_tool".to_owned()
            }
        }
    }

    /// Cuts the texts of a result that came from another computer.
    pub fn shortened(self) -> Self {
        let cut = |text: String| format!("{text:.2000}");
        match self {
            Self::Checked(tool) => Self::Checked(cut(tool)),
            Self::Answered { tool, reply } => Self::Answered { tool: cut(tool), reply: cut(reply) },
            Self::Unconfirmed(why) => Self::Unconfirmed(cut(why)),
            Self::Stopped | Self::NoStopTool => self,
        }
    }

    /// The result as the directory and the console show it.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({"result": self.word(), "detail": self.detail(), "confirmed_by": self.confirmed_by()})
    }

    /// One line for an e-stop of these robots.
    pub fn summary(robots: &[(Name, Self)]) -> String {
        robots.iter().map(|(name, halt)| format!("{name}: {}", halt.word())).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for HaltResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.word(), self.detail())
    }
}

/// What a reload does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub added: Vec<Name>,
    pub removed: Vec<Name>,
    pub restarted: Vec<Name>,
    /// The members whose changes need no restart.
    pub updated: Vec<Name>,
    /// Whether any fleet-wide setting changed.
    pub settings: bool,
    /// The starts and stops that failed, each as a message.
    pub failures: Vec<String>,
}
