//! The conversation between the proxy and a mission's runner, which opens with a
//! [`Greeting`](crate::command::Greeting) and a [`Job`].
//!
//! The runner has no credential. The proxy makes each of its calls, with the name and the rights of its caller.

use std::ffi::OsString;
use std::time::Duration;

use fleet_config::Launch;
use fleet_credentials::Caller;
use fleet_credentials::keys::Role;
use fleet_mcp::wire::Json;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// How often a runner says that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
/// The most bytes of a mission's text.
pub const MAX_MISSION: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub verb: Verb,
    /// The tool's arguments, as JSON text.
    pub arguments: String,
    pub caller: Requester,
    pub state_dir: OsString,
    pub max_recordings: usize,
    /// To be kept out of the journal and the recording.
    pub bearer_token: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Check,
    Run,
    Get,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Requester {
    pub name: String,
    pub role: Role,
    /// The hash of the key, which tells it from an earlier key of that name.
    pub key: Option<String>,
    /// The robots that the key reaches, or `None` for all.
    pub robots: Option<Vec<String>>,
}

impl Requester {
    pub fn of(caller: &Caller) -> Self {
        let key = caller.key.as_ref();
        let robots = key.and_then(|key| Some(key.robots.as_ref()?.iter().map(ToString::to_string).collect()));
        Self { name: caller.name.clone(), role: caller.role, key: key.map(|key| key.sha256.clone()), robots }
    }
}

#[derive(Serialize, Deserialize)]
pub enum FromRunner {
    Alive,
    /// Answered with [`ToRunner::Answer`] under the same number.
    Ask(u64, Question),
    /// The result of the tool. A mission goes on after it.
    Result(Json),
    Progress(Overview),
}

/// How far a mission has come, for those who watch it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    pub name: String,
    pub step_count: usize,
    pub steps_ok: usize,
    /// The steps that are running, by number, without their arguments.
    pub running: std::collections::BTreeMap<usize, String>,
}

#[derive(Serialize, Deserialize)]
pub enum ToRunner {
    Answer(u64, Result<Json, String>),
    /// The proxy has ended the mission's calls, and takes no more but those of `finally`.
    Interrupted(Interruption),
    /// What has happened to the mission's robots, for its recording.
    Events(Json),
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    /// Answered with a [`Judgement`], or with why the call would be refused.
    Judge(Call),
    /// Answered with the tool's `inputSchema`.
    Schema { robot: String, tool: String },
    /// Answered with an [`Original`].
    Original(String),
    /// Claims those of the mission's robots that it will move, all or none.
    Begin { id: String, robots: Vec<String>, claimed: Vec<String> },
    /// Shows admins these arguments, and is answered with the name of the one who approves.
    Approve { id: String, arguments: Value },
    /// Answered with a [`Called`].
    Call { step: usize, call: Call, is_final: bool },
    /// Ends the open calls, and stops what may be moving. Answered with the failures of that, as a list of texts.
    Halt,
    /// Answered when the waits of `finally` are to end.
    Hurry,
    /// Releases the robots.
    End { outcome: Outcome, detail: String },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub robot: String,
    pub action: Action,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Tool {
        name: String,
        arguments: Map<String, Value>,
    },
    /// With no place, only the robot's ability to go anywhere is judged.
    GoTo(Option<String>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Judgement {
    /// The robot's own name for the tool.
    pub tool: String,
    /// For a `go_to` whose place was found, the arguments of that tool.
    pub goal: Option<Map<String, Value>>,
    pub is_action: bool,
    pub moves: bool,
    pub needs_approval: bool,
    /// False if the robot cannot judge arguments itself.
    pub is_checked: bool,
}

/// What a twin needs of its robot.
#[derive(Serialize, Deserialize)]
pub struct Original {
    pub twin: Option<Twin>,
    pub state: Value,
    pub is_simulated: bool,
    pub call_timeout: std::time::Duration,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Twin {
    /// From `rehearse` in `fleet.yaml`.
    Configured(Launch),
    /// With the names of the variables that its robot has, and it lacks.
    Declared(Launch, Vec<String>),
    /// The command that a far robot has declared. It is another computer's word.
    Far(Vec<String>),
}

#[derive(Serialize, Deserialize)]
pub struct Called {
    pub ending: Ending,
    /// The tool's result, without the data of its pictures.
    pub result: Json,
    /// Set if the mission has been interrupted, which may be why the call failed.
    pub interruption: Option<Interruption>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Ok,
    Error(String),
    NotSent(String),
    Unknown(String),
    /// A step of `finally`, for a robot that it does not apply to.
    Skipped(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Interruption {
    pub why: String,
    /// Whether something broke. Otherwise someone has ended the mission.
    pub is_fault: bool,
    /// The step of its own whose failure this is.
    pub step: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Failed,
    Cancelled,
    Unknown,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
