//! The conversation between the supervisor and its proxy, which opens with a
//! [`Greeting`](crate::command::Greeting). A new proxy is told everything; it assumes nothing.

use std::ffi::OsString;
use std::time::Duration;

use fleet_config::{Gateway, Name, Robot, StopTool};
use fleet_credentials::keys;
use fleet_credentials::signer::Signer;
use fleet_os::processes::Group;
use fleet_state::running::Address;
use serde::{Deserialize, Serialize};

use crate::claim::Claim;
use crate::command::{Answer, Command, HaltResult, State};
use crate::health::{Alert, Device, Waiting};
use crate::relay::Lease;

/// The first message after the greeting. It holds what is stored, so that no file can delay a new proxy.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub gateway: Gateway,
    pub keys: keys::Loaded,
    /// The OAuth grants, as a proxy last gave them in [`FromProxy::Grants`] or as they were on disk.
    pub grants: Option<serde_json::Value>,
    /// Where the proxy listens for `fleet estop`, in case the supervisor does not answer.
    pub address: Address,
    pub signer: Signer,
    pub state_dir: OsString,
    /// How many proxies came before, so that this one's request ids cannot repeat theirs.
    pub generation: u64,
    /// See [`Run::mark`](fleet_os::processes::Run::mark).
    pub mark: String,
    /// What earlier proxies asked to [`FromProxy::Keep`].
    pub kept: Vec<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub enum ToProxy {
    /// Comes with the listening socket, once the proxy knows every robot.
    Serve,
    Configure(Box<Gateway>, keys::Loaded),
    /// The robot is being brought to rest, since the key with this id has ended.
    KeyEnded {
        name: Name,
        key: String,
    },
    /// The tunnel's public URL, or `None` while it has none.
    Tunnel(Option<String>),
    Claim {
        name: Name,
        claim: Option<Claim>,
    },
    /// Adds a robot or changes its settings. `profile` is what a proxy last reported of it.
    Declare {
        name: Name,
        robot: Box<Robot>,
        profile: Option<String>,
    },
    /// What the last proxy left unfinished, and how long ago the robot was last stopped or in e-stop.
    TakeOver {
        name: Name,
        unfinished: Unfinished,
        since_stop: Option<Duration>,
    },
    Remove(Name),
    /// A robot's state. `returning` says whether it will be ready again without being asked.
    State {
        name: Name,
        state: State,
        returning: bool,
        /// The robot's last process ended before it could bring the device to rest.
        may_be_moving: bool,
        last_exit: Option<String>,
        restarts: u64,
        /// How long the robot's current process has run.
        uptime: Option<Duration>,
    },
    /// Comes with the robot's stdin and stdout. A far robot has no group, and its pipes lead to the relay.
    Attach {
        name: Name,
        group: Option<Group>,
        opening: Opening,
    },
    /// Closes the gate, calls the robot's `stop_tool` if `rest`, and lets go of its pipes.
    Detach {
        name: Name,
        group: Group,
        rest: bool,
    },
    /// A robot's e-stop. While it `holds`, the gate refuses actions. `count` is how many there have been.
    Latch {
        name: Name,
        count: u64,
        holds: bool,
        /// It holds only until the robot is at rest, and needs no resume.
        is_passing: bool,
        /// The result of the last e-stop, once it is known.
        halt: Option<HaltResult>,
    },
    /// Calls the robot's stop for e-stop number `count`, unless `is_stopped`, and then its `rest_check`.
    Halt {
        name: Name,
        count: u64,
        is_stopped: bool,
        timeout: Duration,
    },
    /// The robot has been brought to rest, as far as it can be.
    AtRest(Name),
    /// On a host: the lease that its hub has given it.
    Lease(Option<Lease>),
    /// On a host: comes with a socket that carries the hub's calls to one robot.
    ServeHub {
        name: Name,
        host: Name,
        session: u64,
    },
    /// Comes with the group's stderr. The proxy ends the group if the supervisor dies.
    Watch(Group),
    Unwatch(Group),
    Ping(u64),
    /// The command with this id has taken effect, and its answer is to come.
    Taken(u64),
    Answer(u64, Answer),
}

/// Where an action of `allowed_in_estop` stands.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum AllowedAction {
    Running,
    Succeeded,
    Failed,
}

/// What a proxy has begun for one robot, and the next must finish if it dies.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Unfinished {
    /// The stops that the robot has not answered.
    pub stops: Vec<StopTool>,
    /// The id of an action that is running, for `one_action_at_a_time` and `stop_on_cancel`.
    pub action: Option<u64>,
    /// On a host: the session in which the hub set the robot moving, unless a local caller has since.
    pub moved_by_hub: Option<u64>,
    /// The id of the key whose action the robot was sent last.
    pub moved_by_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Opening {
    Handshake {
        /// Whether to ask which protocol the robot speaks.
        probe: bool,
        /// Whether the robot's stop must be called before anything else, since the device may be moving.
        stop_first: bool,
    },
    /// An earlier proxy did the handshake.
    Adopt,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromProxy {
    /// What the robot said about itself. The supervisor keeps it, unread, for the next proxy.
    Profile {
        name: Name,
        profile: String,
    },
    Ready {
        name: Name,
        group: Group,
        /// Whether the robot declares that it comes to rest when its input ends.
        rests_itself: bool,
        /// False if the robot declares that it moves nothing.
        moves: bool,
        /// Whether the robot marks one of its tools as a stop, and needs it called before its input ends.
        declares_stop: bool,
        /// How long the robot says that it may take to come to rest.
        rest_timeout: Option<Duration>,
    },
    /// The process failed its handshake, stopped answering, or closed a pipe.
    Unusable {
        name: Name,
        group: Group,
        fault: Fault,
    },
    Detached {
        name: Name,
        group: Group,
        release: Detachment,
    },

    Halted {
        name: Name,
        count: u64,
        halt: HaltResult,
    },
    ActedInEstop {
        name: Name,
        count: u64,
        action: AllowedAction,
    },
    /// `stop_requested`: a caller has stopped the robot since the last of these messages.
    Unfinished {
        name: Name,
        unfinished: Unfinished,
        stop_requested: bool,
    },
    Device {
        name: Name,
        device: Device,
    },
    Approvals(Vec<Waiting>),
    Alert(Alert),
    /// The OAuth grants, for the supervisor to store.
    Grants(serde_json::Value),
    /// Formatted lines for the log of this name.
    Log {
        name: String,
        lines: String,
    },
    /// Holds a value for later proxies; the oldest are forgotten past [`MAX_KEPT`].
    Keep {
        key: String,
        value: String,
    },
    /// Replaces the warnings of `fleet status` about one subject.
    Warn {
        subject: String,
        warnings: Vec<String>,
    },
    Pong(u64),
    Ask {
        id: u64,
        caller: String,
        command: Command,
    },
}

/// How many values the supervisor keeps for proxies.
pub const MAX_KEPT: usize = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// The process may be frozen with commands that it has read, so it is killed before it can run them.
    Wedged(String),
    /// The process cannot be spoken to, but can be stopped in the ordinary way.
    Broken(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Detachment {
    /// Why the robot's `stop_tool` did not succeed.
    pub stop_failure: Option<String>,
    /// The process read the protocol probe, and ended before the handshake was done.
    pub died_on_probe: bool,
}
