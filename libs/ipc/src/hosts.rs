//! What the supervisors of a hub and of a host tell each other, through their relays.
//!
//! The two may be of different releases, and an e-stop must work between any. So [`Stops`] and [`Report`] only
//! ever gain fields that may be missing, and a part that cannot be read costs only that part.

use std::collections::BTreeSet;
use std::time::Duration;

use fleet_config::{DeniedTool, Metadata, Name, OnLinkLoss, StopTool};
use fleet_os::time::Uptime;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::claim::Claim;
use crate::command::{HaltResult, State};

/// How many robots a hub takes from one host.
pub const MAX_ROBOTS: usize = 256;

/// Some of a fleet's robots. `all` includes those that join it later.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selection {
    pub all: bool,
    /// The robots for which the opposite of `all` is true.
    pub except: BTreeSet<Name>,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn contains(&self, robot: &Name) -> bool {
        self.all != self.except.contains(robot)
    }

    /// Puts in or takes out one robot, or with `None` all.
    pub fn set(&mut self, robot: Option<&Name>, is_in: bool) {
        match robot {
            None => *self = Self { all: is_in, except: BTreeSet::new() },
            Some(robot) if is_in == self.all => _ = self.except.remove(robot),
            Some(robot) => _ = self.except.insert(robot.clone()),
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        let all = self.all || other.all;
        let is_exception = |robot: &&Name| (self.contains(robot) || other.contains(robot)) != all;
        Self { all, except: self.except.union(&other.except).filter(is_exception).cloned().collect() }
    }
}

/// The hub's e-stops, as they apply to one host. Every heartbeat repeats them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stops {
    /// Identifies one `fleet up` of the hub.
    pub run: u64,
    pub latched: Selection,
    /// The e-stops that the host has not reported on. Each is carried out, even if it was since resumed.
    pub estops: Vec<Estop>,
    /// The last caller who lifted an e-stop, for the host's audit.
    pub resumed_by: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Estop {
    /// Rises with each e-stop of the hub's run.
    pub number: u64,
    /// `None` for all.
    pub robot: Option<Name>,
    pub caller: String,
}

/// The last of the hub's e-stops that a host has begun to carry out.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Handled {
    pub run: u64,
    pub number: u64,
}

impl Stops {
    /// At the hub: adds an e-stop, in place of the earlier ones that it covers.
    pub fn add(&mut self, estop: Estop) {
        self.estops.retain(|earlier| estop.robot.is_some() && earlier.robot != estop.robot);
        self.estops.push(estop);
    }

    /// At the hub: forgets the e-stops that the host has handled.
    pub fn acknowledge(&mut self, handled: Handled) {
        self.estops.retain(|estop| handled.run != self.run || estop.number > handled.number);
    }

    /// At the host: updates its copy of the hub's latch, and gives the e-stops that are new to it. Without
    /// `may_lift` these stops may be out of date, so they can only add to the latch.
    pub fn apply(&self, may_lift: bool, latched: &mut Selection, handled: &mut Handled) -> Vec<Estop> {
        *latched = if may_lift { self.latched.clone() } else { self.latched.union(latched) };
        let mut unhandled = self.clone();
        unhandled.acknowledge(*handled);
        if let Some(number) = unhandled.estops.iter().map(|estop| estop.number).max() {
            *handled = Handled { run: self.run, number };
        }
        unhandled.estops
    }
}

/// A host's robots, as it tells its hub of them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The host's release of fleet.
    pub version: String,
    pub handled: Handled,
    pub robots: Vec<RobotReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RobotReport {
    pub name: String,
    pub moves: bool,
    /// Whether an e-stop that was set on the host holds it.
    pub has_own_estop: bool,
    pub has_hub_estop: bool,
    /// Whether it is being brought to rest. If not, `halt` is the result of the last time.
    pub is_halting: bool,
    #[serde(default, deserialize_with = "if_readable")]
    pub halt: Option<HaltResult>,
    #[serde(default, deserialize_with = "if_readable")]
    pub details: Option<Details>,
}

/// What a hub needs for all but an e-stop. Times are on the host's clock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub state: State,
    pub is_returning: bool,
    pub may_be_moving: bool,
    pub has_been_ready: bool,
    pub has_stop: bool,
    /// The stop that followed the loss of the hub is not confirmed.
    pub is_left_moving: bool,
    pub restarts: u64,
    pub started: Option<Uptime>,
    pub last_exit: Option<String>,
    pub last_stderr: Vec<String>,
    /// The holder and the end of a claim.
    pub claim: Option<(String, Uptime)>,
    /// The longest that the result of an e-stop may take.
    pub halt_timeout: Duration,
    pub rules: Rules,
    /// The command that the robot has declared for its twin.
    pub twin: Option<Vec<String>>,
}

/// The settings by which the hub must judge a call as the host will.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    pub call_timeout: Duration,
    pub allowed_tools: Option<Vec<String>>,
    pub denied_tools: Vec<DeniedTool>,
    pub read_only_tools: Vec<String>,
    pub require_approval: Vec<String>,
    pub stop_tool: Option<StopTool>,
    pub allowed_in_estop: Vec<String>,
    pub on_link_loss: OnLinkLoss,
    pub metadata: Metadata,
}

/// A command of the hub for one of a host's robots.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub robot: Name,
    /// The caller's name at the hub.
    pub caller: String,
    pub verb: Verb,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Start,
    Stop,
    Restart,
    Claim(Claim),
    Rest { cause: String },
    Release { is_admin: bool },
}

/// Reads a value that a later release may have changed beyond recognition.
pub fn if_readable<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    serde_json::Value::deserialize(deserializer).map(|value| T::deserialize(value).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_has_the_robots_of_either() {
        let names = ["a", "b", "other"].map(|name| Name::try_from(name.to_owned()).unwrap());
        let selection = |bits: usize| Selection {
            all: bits & 4 != 0,
            except: (0..2).filter(|bit| bits & (1 << bit) != 0).map(|bit| names[bit].clone()).collect(),
        };
        for (left, right) in (0..64).map(|pair| (selection(pair / 8), selection(pair % 8))) {
            for name in &names {
                assert_eq!(left.union(&right).contains(name), left.contains(name) || right.contains(name));
            }
        }
    }
}
