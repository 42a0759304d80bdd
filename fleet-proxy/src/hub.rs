//! `/mcp`: every tool on one URL. A robot's tool is named `NAME_` and its own name less the prefix that
//! the robot declares; the fleet's own keep theirs. A name that two tools would have belongs to neither.

use std::collections::BTreeMap;
use std::rc::Rc;

use fleet_config::{Robot, did_you_mean};
use fleet_mcp::{Failure, Revision};
use futures_util::future::join_all;
use serde_json::json;

use crate::bridge::Bridge;
use crate::gate::{Caller, Gate};
use crate::names::{FLEET, HUB, is_own};
use crate::profile::{List, Profile, Tool};
use crate::proxy::Proxy;
use crate::wire::{Json, Object};

/// In the `_meta` of a list: the names that are left out, each with the tools that would have it.
const CLASHES: &str = "fleet/clashes";

pub fn mount(proxy: &Proxy, kept: &[(String, String)]) {
    let instructions = "Each robot's tools start with its name. fleet_estop stops every robot at once.";
    let description =
        json!({"capabilities": {"tools": {}}, "serverInfo": crate::identity(), "instructions": instructions});
    let (hub, changes) = (proxy.add(HUB, Robot::default()), Rc::clone(&proxy.tools_changed));
    hub.restore(None, kept);
    hub.board().profile = Some(Rc::new(Profile::new(Revision::NEWEST, &Object::of(&description), HUB)));
    tokio::task::spawn_local(async move {
        loop {
            changes.notified().await;
            hub.board().announce_change(List::Tools);
        }
    });
}

/// A tool of one robot.
pub struct Offer {
    pub bridge: Rc<Bridge>,
    pub tool: Tool,
    is_shown: bool,
}

/// By their names at `/mcp`.
pub struct Offers(BTreeMap<String, Vec<Offer>>);

impl Offers {
    pub async fn all(proxy: &Proxy, caller: &Caller) -> Self {
        Self::of(proxy.robots_of(caller).chain(proxy.bridge(FLEET)).collect(), caller, None).await
    }

    /// Waits a little for robots that have yet to say what they offer.
    async fn of(bridges: Vec<Rc<Bridge>>, caller: &Caller, only: Option<&str>) -> Self {
        let profiles = join_all(bridges.iter().map(|bridge| bridge.profile_soon())).await;
        let mut offers = BTreeMap::<_, Vec<_>>::new();
        for (bridge, profile) in bridges.iter().zip(profiles) {
            let Ok(profile) = profile else { continue };
            let gate = Gate { robot: &bridge.robot(), profile: &profile, caller };
            let start = if bridge.name == FLEET { String::new() } else { format!("{}_", bridge.name) };
            for tool in profile.tools() {
                let rest = profile.without_prefix(&tool.name);
                if only.is_none_or(|name| name.strip_prefix(&start) == Some(rest)) {
                    let offer = Offer {
                        bridge: Rc::clone(bridge),
                        tool: tool.clone(),
                        is_shown: gate.shows(&tool.name),
                    };
                    offers.entry(format!("{start}{rest}")).or_default().push(offer);
                }
            }
        }
        Self(offers)
    }

    /// All that the caller may see, even under a name that clashes.
    pub fn shown(&self) -> impl Iterator<Item = &Offer> {
        self.0.values().flatten().filter(|offer| offer.is_shown)
    }

    /// As the result of `tools/list`.
    pub fn listed(&self) -> Object {
        let (mut tools, mut clashes) = (Vec::new(), BTreeMap::new());
        for (name, offers) in self.0.iter().filter(|(_, offers)| offers.iter().any(|offer| offer.is_shown)) {
            match &offers[..] {
                [only] => tools.extend(
                    only.tool.definition.object().map(|it| it.with("name", Json::of(name)).to_json()),
                ),
                several => drop(clashes.insert(name, origins(several))),
            }
        }
        let list = Object::default().with("tools", Json::of(&tools));
        if clashes.is_empty() { list } else { list.with("_meta", Json::of(&json!({CLASHES: clashes}))) }
    }
}

/// The inner `Err` is for a name that no tool has.
pub async fn resolve(proxy: &Proxy, caller: &Caller, name: &str) -> Result<Result<Offer, String>, Failure> {
    let name = &name[..name.floor_char_boundary(256)];
    let robots = name.match_indices('_').map(|(at, _)| &name[..at]).filter(|robot| !is_own(robot));
    let robots: Vec<_> =
        robots.filter(|robot| caller.reaches(robot)).filter_map(|robot| proxy.bridge(robot)).collect();
    let named = async |bridges: Vec<_>| {
        Offers::of(bridges, caller, Some(name)).await.0.remove(name).unwrap_or_default()
    };
    // A call for a robot that is ready, which may be a stop, does not wait for one that is not.
    let (known, starting): (Vec<_>, Vec<_>) =
        robots.iter().cloned().partition(|robot| robot.profile().is_some());
    let mut offers = named(known.into_iter().chain(proxy.bridge(FLEET)).collect()).await;
    if offers.is_empty() {
        offers = named(starting).await;
    }
    if offers.len() > 1 {
        let origins = origins(&offers).join(" and ");
        return Err(Failure::refused(format!(
            "{name:?} could mean {origins}; use fleet_call, or rename a robot"
        )));
    } else if let Some(offer) = offers.pop() {
        return Ok(Ok(offer));
    } else if let Some(absent) = robots.iter().find(|robot| robot.profile().is_none()) {
        return Err(absent.board().absence());
    }
    let ready =
        proxy.robots_of(caller).chain(proxy.bridge(FLEET)).filter(|bridge| bridge.profile().is_some());
    let all = Offers::of(ready.collect(), caller, None).await.0;
    let known: Vec<_> =
        all.iter().filter(|(_, offers)| offers.iter().any(|it| it.is_shown)).map(|(name, _)| name).collect();
    Ok(Err(format!("no tool is named {name:?}; {}", did_you_mean(name, &known))))
}

fn origins(offers: &[Offer]) -> Vec<String> {
    offers.iter().map(|offer| format!("{} of {}", offer.tool.name, offer.bridge.name)).collect()
}
