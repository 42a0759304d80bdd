//! What a hub knows of its hosts. The hosts' own supervisors run the robots; this mirrors what they report, and
//! holds the hub's e-stops for them until they have been carried out.

mod far_robot;
mod host;
mod known;
mod link;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fleet_config::{LEASES, Name};
use fleet_credentials::hosts::Roster;
use fleet_ipc::command::{Answer, HaltResult, HostStatus, MemberStatus, Refusal};
use fleet_ipc::hosts::{Estop, Order, Report, Selection};
use fleet_ipc::link::Unfinished;
use fleet_ipc::relay::{Contact, HubSetup, ToRelay};
use fleet_os::time::Uptime;
use tokio::sync::oneshot;

use crate::process::Context;
pub use far_robot::FarRobot;
use host::Host;
pub use known::{KNOWN_FILE, Known};

/// The parts of the fleet around the hub.
pub struct Local<'a> {
    pub context: &'a Context,
    pub latch: &'a Selection,
    /// Whether a robot or service of the hub's own has this name, in any case.
    pub has_name: &'a dyn Fn(&str) -> bool,
}

pub struct Hub {
    pub roster: Roster,
    pub lease: Duration,
    /// When the leases end that an earlier run has given, or this one before a reload.
    earlier_leases_end: Instant,
    /// False when [`Hub::known`] has changed.
    pub is_stored: bool,
    run: u64,
    /// Numbers e-stops and questions. It starts at random, so that no answer to an earlier run fits.
    last_id: u64,
    hosts: BTreeMap<Name, Host>,
    /// The host of each far robot, by the robot's name in lower case.
    owners: HashMap<String, Name>,
    asked: HashMap<u64, oneshot::Sender<Answer>>,
    /// No robot needs attention before this time.
    pub deadline: Option<Instant>,
}

impl Hub {
    pub fn new(roster: Roster, lease: Duration, known: &Known, local: &Local<'_>) -> Self {
        let (hosts, owners, asked, deadline) = Default::default();
        let (run, last_id) = (fastrand::u64(..), fastrand::u32(..).into());
        let earlier_leases_end = Instant::now() + lease.max(known.lease.min(*LEASES.end()));
        let mut hub = Self {
            roster: roster.clone(),
            lease,
            earlier_leases_end,
            is_stored: false,
            run,
            last_id,
            hosts,
            owners,
            asked,
            deadline,
        };
        hub.add_hosts(&roster);
        for (name, known) in &known.hosts {
            let Some(host) = hub.hosts.get_mut(name) else { continue };
            host.restore(known, local);
            hub.owners.extend(host.robots.keys().map(|robot| (robot.as_str().to_lowercase(), name.clone())));
            for estop in &known.estops {
                hub.last_id += 1;
                host.link.stops.add(Estop { number: hub.last_id, ..estop.clone() });
            }
        }
        hub.sync_all(local);
        hub
    }

    pub fn set_lease(&mut self, lease: Duration) {
        if lease != self.lease {
            self.earlier_leases_end = self.leases_end();
            (self.lease, self.is_stored) = (lease, false);
        }
    }

    /// No lease that has been given by now lasts past this time.
    fn leases_end(&self) -> Instant {
        self.earlier_leases_end.max(Instant::now() + self.lease)
    }

    fn add_hosts(&mut self, roster: &Roster) {
        let lease_end = self.leases_end();
        for host in &roster.hosts {
            self.hosts
                .entry(host.name.clone())
                .or_insert_with(|| Host::new(host.name.clone(), self.run, lease_end));
        }
    }

    /// A host that was revoked loses its robots, also if it has been added again.
    pub fn set_roster(&mut self, roster: Roster, local: &Local<'_>) {
        let secrets: HashMap<_, _> = roster.hosts.iter().map(|host| (&host.name, &host.secret)).collect();
        let revoked = self.roster.hosts.iter().filter(|host| secrets.get(&host.name) != Some(&&host.secret));
        for host in revoked.filter_map(|host| self.hosts.remove(&host.name)) {
            host.robots.into_values().for_each(|robot| robot.remove(local.context));
            self.owners.retain(|_, owner| *owner != host.name);
            self.is_stored = false;
        }
        self.add_hosts(&roster);
        self.roster = roster;
        self.sync_all(local);
    }

    pub fn close(self, context: &Context) {
        self.hosts
            .into_values()
            .flat_map(|host| host.robots.into_values())
            .for_each(|robot| robot.remove(context));
    }

    pub fn setup(&self, max_reply: usize) -> HubSetup {
        let stops = self.hosts.values().map(|host| (host.name.clone(), host.link.stops.clone())).collect();
        HubSetup { roster: self.roster.clone(), stops, max_reply }
    }

    pub fn known(&self) -> Known {
        let hosts = self.hosts.values().map(|host| (host.name.clone(), host.known())).collect();
        Known { version: 1, lease: self.leases_end() - Instant::now(), hosts }
    }

    pub fn on_profile(&mut self, robot: &Name, profile: String) {
        let Some(robot) = self.robot(robot.as_str()) else { return };
        let has_changed = robot.profile.as_ref() != Some(&profile);
        robot.profile = Some(profile);
        self.is_stored &= !has_changed;
    }

    pub fn on_unfinished(&mut self, robot: &Name, unfinished: Unfinished, stop_requested: bool) {
        let host = self.owner_of(robot.as_str()).and_then(|host| self.hosts.get(host));
        self.is_stored &= host.is_none_or(|host| host.link.contact.is_some());
        if let Some(robot) = self.robot(robot.as_str()) {
            robot.unfinished = unfinished;
            robot.stopped_at = stop_requested.then(Instant::now).or(robot.stopped_at);
        }
    }

    /// The host of the far robot that has this name, in any case.
    pub fn owner_of(&self, robot: &str) -> Option<&Name> {
        self.owners.get(&robot.to_lowercase())
    }

    pub fn robots(&self) -> impl Iterator<Item = &FarRobot> {
        self.robots_of(None)
    }

    /// The robots of one host, or with `None` of all.
    pub fn robots_of(&self, host: Option<&Name>) -> impl Iterator<Item = &FarRobot> {
        let hosts =
            host.map_or_else(|| self.hosts.range::<Name, _>(..), |host| self.hosts.range(host..=host));
        hosts.flat_map(|(_, host)| host.robots.values())
    }

    pub fn robot(&mut self, name: &str) -> Option<&mut FarRobot> {
        let host = self.hosts.get_mut(self.owners.get(&name.to_lowercase())?)?;
        host.robots.values_mut().find(|robot| robot.name.as_str() == name)
    }

    /// Whether every host that has had robots has reported.
    pub fn has_heard_all(&self) -> bool {
        self.hosts.values().all(|host| host.robots.is_empty() || host.link.contact.is_some())
    }

    /// Tells the relay and the proxy what has changed, and answers those who wait.
    pub fn sync_all(&mut self, local: &Local<'_>) {
        // The stops go out first, to all hosts.
        self.hosts.values_mut().for_each(|host| host.send_stops(&self.owners, local));
        self.deadline = self.hosts.values_mut().filter_map(|host| host.sync_robots(local)).min();
    }

    /// Changes one host, and then syncs it.
    fn change(
        &mut self,
        host: &Name,
        local: &Local<'_>,
        change: impl FnOnce(&mut Host, &mut HashMap<String, Name>),
    ) {
        let Some(host) = self.hosts.get_mut(host) else { return };
        change(host, &mut self.owners);
        host.send_stops(&self.owners, local);
        self.deadline = self.deadline.into_iter().chain(host.sync_robots(local)).min();
    }

    /// Tells a new proxy all that it needs to take over.
    pub fn sync_to_proxy(&mut self, local: &Local<'_>) {
        self.hosts.values_mut().flat_map(|host| host.robots.values_mut()).for_each(FarRobot::forget_proxy);
        self.sync_all(local);
    }

    pub fn on_report(&mut self, host: &Name, report: Report, contact: Contact, local: &Local<'_>) {
        let mut has_changed = false;
        self.change(host, local, |host, owners| has_changed = host.on_report(report, contact, owners, local));
        self.is_stored &= !has_changed;
    }

    /// Has the hosts whose robots were refused report again, since a name may have become free.
    pub fn retry_refused(&self, context: &Context) {
        let refused = self.hosts.values().filter(|host| !host.refusals.is_empty());
        refused.for_each(|host| context.relay.send(&ToRelay::Refresh(host.name.clone())));
    }

    pub fn on_lost(&mut self, host: &Name, lease_end: Instant, local: &Local<'_>) {
        self.is_stored = false;
        self.change(host, local, |host, _| host.on_lost(lease_end, local.context));
    }

    pub fn on_relay_lost(&mut self, local: &Local<'_>) {
        let lease_end = self.leases_end();
        self.is_stored = false;
        let connected = self.hosts.values_mut().filter(|host| host.link.contact.is_some());
        connected.for_each(|host| host.on_lost(lease_end, local.context));
        self.hosts.values_mut().for_each(|host| host.has_twin = false);
        self.asked.clear();
        self.sync_all(local);
    }

    pub fn lose_missions(&mut self) {
        for robot in self.hosts.values_mut().flat_map(|host| host.robots.values_mut()) {
            let (missions, holder) = (std::mem::take(&mut robot.missions), robot.claim.last());
            let lost = holder.map(|(holder, _)| holder.clone()).filter(|holder| missions.contains(holder));
            robot.lost_mission = lost.or(robot.lost_mission.take());
        }
    }

    pub fn on_twin(&mut self, host: &Name, is_heard: bool) {
        self.hosts.get_mut(host).into_iter().for_each(|host| host.has_twin = is_heard);
    }

    pub fn on_closed(&mut self, robot: &Name, stream: u64, local: &Local<'_>) {
        if let Some(host) = self.owner_of(robot.as_str()).cloned() {
            self.change(&host, local, |host, _| {
                host.robots.get_mut(robot).into_iter().for_each(|it| it.on_closed(stream))
            });
        }
    }

    /// Has the hosts stop one robot, or all of theirs. `local.latch` already holds them.
    pub fn estop(
        &mut self,
        only: Option<&Name>,
        caller: &str,
        local: &Local<'_>,
    ) -> Vec<(Name, oneshot::Receiver<Option<HaltResult>>)> {
        (self.last_id, self.is_stored) = (self.last_id + 1, false);
        let (estop, mut halts) =
            (Estop { number: self.last_id, robot: only.cloned(), caller: caller.to_owned() }, Vec::new());
        for host in
            self.hosts.values_mut().filter(|host| only.is_none_or(|name| host.robots.contains_key(name)))
        {
            host.link.stops.add(estop.clone());
            let robots =
                host.robots.values_mut().filter(|it| it.moves && only.is_none_or(|name| *name == it.name));
            halts.extend(robots.map(|robot| (robot.name.clone(), robot.estop(self.lease))));
        }
        self.sync_all(local);
        halts
    }

    /// Has the hosts lift the hub's e-stop, which `local.latch` no longer holds. Gives the robots that it held.
    pub fn resume(
        &mut self,
        only: Option<&Name>,
        caller: &str,
        local: &Local<'_>,
    ) -> Vec<(Name, oneshot::Receiver<()>)> {
        let hosts =
            self.hosts.values_mut().filter(|host| only.is_none_or(|name| host.robots.contains_key(name)));
        hosts.for_each(|host| host.link.stops.resumed_by = Some(caller.to_owned()));
        let robots = self.hosts.values_mut().flat_map(|host| host.robots.values_mut());
        let held = robots.filter(|robot| robot.is_latched() && only.is_none_or(|name| *name == robot.name));
        let resumed = held.map(|robot| (robot.name.clone(), robot.resume())).collect();
        self.sync_all(local);
        resumed
    }

    /// Passes an order on to the robot's host.
    pub fn ask(&mut self, order: Order, context: &Context) -> impl Future<Output = Answer> + use<> {
        let host = self.owner_of(order.robot.as_str()).and_then(|host| self.hosts.get(host));
        let absence = host.and_then(|host| host.link.absence()).map(|why| format!("not sent: {why}"));
        let host = host.map(|host| host.name.clone()).filter(|_| absence.is_none());
        let answer = host
            .map(|host| self.question(context, |id| ToRelay::Ask { host, id, order, asked: Uptime::now() }));
        async move { answer.ok_or_else(|| Refusal::Failed(absence.unwrap_or_default()))?.await }
    }

    /// Has every host that is in reach send its latest log lines.
    pub fn flush_logs(&mut self, context: &Context) -> Vec<impl Future<Output = Answer> + use<>> {
        let hosts: Vec<_> =
            self.hosts.values().filter(|it| it.link.absence().is_none()).map(|it| it.name.clone()).collect();
        hosts.into_iter().map(|host| self.question(context, |id| ToRelay::FlushLogs { host, id })).collect()
    }

    fn question<M: FnOnce(u64) -> ToRelay>(&mut self, context: &Context, message: M) -> Question {
        let (responder, answer) = oneshot::channel();
        self.last_id += 1;
        self.asked.retain(|_, responder| !responder.is_closed());
        self.asked.insert(self.last_id, responder);
        context.relay.send(&message(self.last_id));
        let lost = || {
            Refusal::Unknown("outcome unknown: the link to its host was lost; see `fleet status`".to_owned())
        };
        Box::pin(async move { answer.await.map_err(|_| lost())? })
    }

    pub fn on_answer(&mut self, id: u64, answer: Answer) {
        if let Some(responder) = self.asked.remove(&id) {
            let _ = responder.send(answer);
        }
    }

    pub fn status(&self) -> (Vec<HostStatus>, Vec<MemberStatus>) {
        let robots =
            self.hosts.values().flat_map(|host| host.robots.values().map(|robot| robot.status(&host.link)));
        (self.hosts.values().map(Host::status).collect(), robots.collect())
    }

    /// For the report of an e-stop, which has only the robots that are taken.
    pub fn warning_of_unlisted(&self) -> Option<String> {
        let hosts: Vec<_> =
            self.hosts.values().filter(|it| !it.refusals.is_empty()).map(|it| it.name.as_str()).collect();
        (!hosts.is_empty()).then(|| {
            format!(
                "the refused robots of {} get the e-stop too, and are not listed; run `fleet status` there",
                hosts.join(", ")
            )
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.hosts.values().flat_map(Host::warnings)
    }
}

type Question = std::pin::Pin<Box<dyn Future<Output = Answer>>>;
