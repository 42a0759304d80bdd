//! `/mcp`: every tool on one URL. A robot's tool is named `NAME_` and its own name less the prefix that
//! the robot declares; the fleet's own keep theirs. A name that two tools would have belongs to neither.

use std::collections::BTreeMap;
use std::rc::Rc;

use fleet_config::{Robot, did_you_mean};
use fleet_credentials::Caller;
use fleet_mcp::Revision;
use fleet_mcp::endpoint::{COMBINED, FLEET, is_own};
use fleet_mcp::wire::{Json, Object};
use futures_util::future::join_all;
use serde_json::json;

use super::offer::Offer;
use super::{Bridge, Robots};
use crate::wire::{List, Profile};

/// In the `_meta` of a list: the names that are left out, each with the tools that would have it.
const CLASHES: &str = "fleet/clashes";
const INSTRUCTIONS: &str = "These tools move real robots. Each robot's tools start with its name.
To stop one robot, call its own stop. In danger or doubt call fleet_estop: it stops all, and only a person can resume. \
A stop always passes, even while another call runs.
\"Outcome unknown\" means that the action may have happened. Do not repeat it: read the robot's state first. \
\"Not sent\" means that nothing happened.
Others may use the robots too. Before a series of actions call fleet_claim_robot, and afterwards fleet_release_robot. \
If someone else holds the claim, wait or ask; you can still read and stop.";

pub fn mount(robots: &Robots, kept: &[(String, String)], on_change: impl Fn() + 'static) {
    let description = json!({"capabilities": {"tools": {}}, "serverInfo": fleet_mcp::identity(), "instructions": INSTRUCTIONS});
    let (endpoint, changes) = (robots.add(COMBINED, Robot::default()), Rc::clone(&robots.tools_changed));
    endpoint.restore(None, kept);
    endpoint.dispatcher().profile =
        Some(Rc::new(Profile::new(Revision::NEWEST, &Object::of(&description), COMBINED)));

    tokio::task::spawn_local(async move {
        loop {
            changes.notified().await;
            endpoint.dispatcher().announce_change(List::Tools);
            on_change();
        }
    });
}

/// The tools on offer, by their names at `/mcp`. Several under one name are a clash.
pub struct Offers(BTreeMap<String, Vec<Offer>>);

impl Offers {
    /// The tools of every robot that the caller reaches. Waits a little for robots that have no profile yet.
    pub async fn all(robots: &Robots, caller: &Caller) -> Self {
        let bridges: Vec<_> = robots.reached_by(caller).chain(robots.get(FLEET)).collect();
        join_all(bridges.iter().map(|bridge| bridge.profile_soon())).await;
        Self::of(&bridges, caller, None)
    }

    fn of(bridges: &[Rc<Bridge>], caller: &Caller, only: Option<&str>) -> Self {
        let mut offers = BTreeMap::<_, Vec<_>>::new();
        for bridge in bridges {
            for offer in Offer::all_of(bridge, caller, only) {
                offers.entry(offer.combined_name()).or_default().push(offer);
            }
        }
        // A host cannot take a name from a tool of the hub's own.
        for clash in offers.values_mut().filter(|clash| clash.iter().any(|offer| !offer.bridge.is_far())) {
            clash.retain(|offer| !offer.bridge.is_far());
        }
        Self(offers)
    }

    /// Every tool that the caller may see, even under a name that clashes.
    pub fn shown(&self) -> impl Iterator<Item = &Offer> {
        self.0.values().flatten().filter(|offer| offer.is_shown)
    }

    /// The result of `tools/list` at `/mcp`.
    pub async fn listed(&self) -> Object {
        let (mut tools, mut clashes) = (Vec::new(), BTreeMap::new());
        for (name, offers) in self.0.iter().filter(|(_, offers)| offers.iter().any(|offer| offer.is_shown)) {
            match &offers[..] {
                [only] => tools.push(only.combined_definition().await),
                several => drop(clashes.insert(name, origins(several))),
            }
        }
        let list = Object::default().with("tools", Json::of(&tools));
        if clashes.is_empty() { list } else { list.with("_meta", Json::of(&json!({CLASHES: clashes}))) }
    }
}

/// What a name at `/mcp` stands for.
pub enum Resolved {
    /// The robot, and the tool's own name there.
    Tool(Rc<Bridge>, String),
    /// The name may be a tool of one of these robots, which have no profile yet.
    Starting(Rc<Bridge>, Vec<Rc<Bridge>>),
    Ambiguous(String),
    Unknown(String),
}

pub fn resolve(robots: &Robots, caller: &Caller, name: &str) -> Resolved {
    let name = &name[..name.floor_char_boundary(256)];
    let named = name
        .match_indices('_')
        .map(|(at, _)| &name[..at])
        .filter(|robot| !is_own(robot) && caller.reaches(robot));
    let bridges: Vec<_> = named.chain([FLEET]).filter_map(|robot| robots.get(robot)).collect();
    let mut offers: Vec<_> = Offers::of(&bridges, caller, Some(name)).0.into_values().flatten().collect();
    let mut starting = bridges.into_iter().filter(|bridge| bridge.profile().is_none());
    if offers.len() > 1 {
        let origins = origins(&offers).join(" and ");
        return Resolved::Ambiguous(format!(
            "{name:?} could mean {origins}; use fleet_call, or rename a robot"
        ));
    } else if let Some(offer) = offers.pop() {
        // A call for a robot that is ready, which may be a stop, does not wait for one that is not.
        return Resolved::Tool(Rc::clone(&offer.bridge), offer.tool().name.clone());
    } else if let Some(first) = starting.next() {
        return Resolved::Starting(first, starting.collect());
    }
    let all =
        Offers::of(&robots.reached_by(caller).chain(robots.get(FLEET)).collect::<Vec<_>>(), caller, None).0;
    let known: Vec<_> =
        all.iter().filter(|(_, offers)| offers.iter().any(|it| it.is_shown)).map(|(name, _)| name).collect();
    Resolved::Unknown(format!("no tool is named {name:?}; {}", did_you_mean(name, &known)))
}

fn origins(offers: &[Offer]) -> Vec<String> {
    offers.iter().map(|offer| format!("{} of {}", offer.tool().name, offer.bridge.name)).collect()
}
