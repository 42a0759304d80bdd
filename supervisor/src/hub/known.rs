//! What a hub stores of its hosts. After a restart, a host that is away still has its names, its robots still take
//! stops, and the stops that it has not had are still owed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fleet_config::{Name, OnLinkLoss, StopTool};
use fleet_ipc::hosts::Estop;
use serde::{Deserialize, Serialize};

pub const KNOWN_FILE: &str = "far-robots.json";
/// A longer profile is not stored.
pub const MAX_PROFILE: usize = 128 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Known {
    pub(super) version: i64,
    /// No host has a lease that is longer.
    pub(super) lease: Duration,
    pub(super) hosts: BTreeMap<Name, KnownHost>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownHost {
    pub robots: BTreeMap<Name, KnownRobot>,
    pub held: BTreeSet<Name>,
    /// The e-stops that it has not reported on.
    pub estops: Vec<Estop>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownRobot {
    pub moves: bool,
    pub has_stop: bool,
    pub on_link_loss: OnLinkLoss,
    pub stop_tool: Option<StopTool>,
    pub profile: Option<String>,
    /// The stops that are kept for it.
    pub stops: Vec<StopTool>,
}
