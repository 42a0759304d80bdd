//! One host of a hub: whether it is in reach, and which of the robots that it reports are taken.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::{Instant, SystemTime};

use fleet_config::Name;
use fleet_ipc::command::HostStatus;
use fleet_ipc::hosts::{MAX_ROBOTS, Report, Stops};
use fleet_ipc::relay::{Contact, ToRelay};
use fleet_state::logs::PROXY;

use super::Local;
use super::far_robot::FarRobot;
use super::known::KnownHost;
use super::link::Link;
use crate::process::Context;

/// How many names a host may bring in one run of the hub. Each gets a log on the hub's disk.
const MAX_NAMES: usize = 4 * MAX_ROBOTS;
/// How many refused robots of one host `fleet status` names.
const MAX_REFUSALS: usize = 16;

pub struct Host {
    pub name: Name,
    pub link: Link,
    pub robots: BTreeMap<Name, FarRobot>,
    pub has_twin: bool,
    /// The names that were this host's while an e-stop held them. It lasts there even if another takes the name.
    held: BTreeSet<Name>,
    sent_stops: Option<Stops>,
    lost_at: Option<SystemTime>,
    version: Option<String>,
    names_used: HashSet<Name>,
    /// Why some of its robots are not taken.
    pub refusals: Vec<String>,
}

impl Host {
    /// An earlier run of the hub may have given it a lease that lasts until `lease_end`.
    pub fn new(name: Name, run: u64, lease_end: Instant) -> Self {
        let (robots, held, sent_stops, lost_at, version, names_used, refusals) = Default::default();
        let link = Link::new(name.clone(), Stops { run, ..Stops::default() }, lease_end);
        Self { name, link, robots, has_twin: false, held, sent_stops, lost_at, version, names_used, refusals }
    }

    pub fn restore(&mut self, known: &KnownHost, local: &Local<'_>) {
        self.held = known.held.iter().chain(known.robots.keys()).cloned().collect();
        for (name, robot) in known.robots.iter().filter(|(name, _)| !(local.has_name)(name.as_str())) {
            self.robots.insert(name.clone(), FarRobot::restored(name.clone(), &self.name, robot.clone()));
        }
    }

    pub fn known(&self) -> KnownHost {
        let is_away = self.link.contact.is_none();
        let robots = self.robots.values().map(|robot| (robot.name.clone(), robot.known(is_away))).collect();
        KnownHost { robots, held: self.held.clone(), estops: self.link.stops.estops.clone() }
    }

    /// Sends the host the hub's latch, less the names of other computers' robots.
    pub fn send_stops(&mut self, owners: &HashMap<String, Name>, local: &Local<'_>) {
        let is_anothers = |robot: &Name| {
            (local.has_name)(robot.as_str())
                || owners.get(&robot.as_str().to_lowercase()).is_some_and(|owner| *owner != self.name)
        };
        let is_held = |robot: &Name| !local.latch.all && local.latch.contains(robot);
        self.held.retain(is_held);
        self.held.extend(self.robots.keys().filter(|robot| is_held(robot)).cloned());
        let latched = &mut self.link.stops.latched;
        latched.all = local.latch.all;
        latched.except = local
            .latch
            .except
            .iter()
            .filter(|robot| self.held.contains(robot) || !is_anothers(robot))
            .cloned()
            .collect();
        if self.sent_stops.as_ref() != Some(&self.link.stops) {
            let stops = self.sent_stops.insert(self.link.stops.clone()).clone();
            local.context.relay.send(&ToRelay::Stops(self.name.clone(), stops));
        }
    }

    /// Returns when one of the robots next needs attention.
    pub fn sync_robots(&mut self, local: &Local<'_>) -> Option<Instant> {
        self.robots.values_mut().filter_map(|robot| robot.sync(&self.link, local.context)).min()
    }

    /// Returns whether [`Host::known`] may have changed.
    pub fn on_report(
        &mut self,
        Report { version, handled, robots }: Report,
        contact: Contact,
        owners: &mut HashMap<String, Name>,
        local: &Local<'_>,
    ) -> bool {
        let (has_returned, owed) =
            (self.link.contact.replace(contact).is_none(), self.link.stops.estops.len());
        if has_returned {
            local.context.announce(PROXY, format_args!("the host {} is connected", self.name));
        }
        self.link.stops.acknowledge(handled);
        self.version = Some(format!("{version:.32}"));
        let (mut before, mut has_changed) =
            (std::mem::take(&mut self.robots), has_returned || owed != self.link.stops.estops.len());
        before.keys().for_each(|robot| drop(owners.remove(&robot.as_str().to_lowercase())));
        let mut refusals = Vec::new();
        for report in robots {
            match self.accept(&report.name, owners, local) {
                Ok(name) => {
                    let known = before.remove(&name);
                    has_changed |= known.is_none();
                    let mut robot =
                        known.unwrap_or_else(|| FarRobot::new(name.clone(), &self.name, report.moves));
                    has_changed |= robot.on_report(report, &contact);
                    self.robots.insert(name, robot);
                }
                Err(why) if refusals.len() < MAX_REFUSALS => refusals.push(format!(
                    "the robot {:?} of {} is refused: {why}",
                    format!("{:.40}", report.name),
                    self.name
                )),
                Err(_) => {}
            }
        }
        refusals.iter().filter(|it| !self.refusals.contains(it)).for_each(|it| local.context.warn(PROXY, it));
        if refusals != self.refusals || (has_returned && !refusals.is_empty()) {
            local.context.relay.send(&ToRelay::Refusals(self.name.clone(), refusals.clone()));
        }
        self.refusals = refusals;
        has_changed |= !before.is_empty();
        before.into_values().for_each(|robot| robot.remove(local.context));
        has_changed
    }

    fn accept(
        &mut self,
        name: &str,
        owners: &mut HashMap<String, Name>,
        local: &Local<'_>,
    ) -> Result<Name, String> {
        let name = Name::try_from(format!("{name:.40}"))?;
        let key = name.as_str().to_lowercase();
        let owner = owners.get(&key).map(Name::as_str).or((local.has_name)(&key).then_some("the hub"));
        if let Some(owner) = owner {
            return Err(format!("{owner} has that name; rename it in the fleet.yaml of {}", self.name));
        } else if self.robots.len() >= MAX_ROBOTS {
            return Err(format!("a host may have {MAX_ROBOTS} robots; move some to another"));
        } else if self.names_used.len() >= MAX_NAMES && !self.names_used.contains(&name) {
            return Err(format!("the host has used {MAX_NAMES} names; restart the hub if it needs more"));
        }
        owners.insert(key, self.name.clone());
        self.names_used.insert(name.clone());
        Ok(name)
    }

    pub fn on_lost(&mut self, lease_end: Instant, context: &Context) {
        if self.link.contact.is_some() {
            self.lost_at = Some(SystemTime::now());
            context.warn(PROXY, format_args!("the host {} is out of reach", self.name));
        }
        self.link.lose(lease_end);
    }

    pub fn status(&self) -> HostStatus {
        let lost_at = self.lost_at.filter(|_| self.link.contact.is_none());
        HostStatus {
            name: self.name.clone(),
            connected: self.link.contact.is_some(),
            lost_at: lost_at.map(|time| humantime::format_rfc3339_seconds(time).to_string()),
            version: self.version.clone(),
            robots: self.robots.keys().cloned().collect(),
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let twin = self.has_twin.then(|| {
            format!(
                "a second computer uses the token of {}; it gets e-stops and no calls. Give it a token of its own with \
                 `fleet host add`, or if it is the right one, run `fleet down` on the other, or restart it once the other is gone",
                self.name
            )
        });
        let unconfirmed = self.robots.values().filter_map(FarRobot::warning);
        twin.into_iter().chain(self.refusals.iter().cloned()).chain(unconfirmed)
    }
}
