//! What the supervisor of a hub does for its hosts.

use std::time::Duration;

use fleet_config::{Config, Name};
use fleet_credentials::hosts::Roster;
use fleet_ipc::command::{Command, Refusal, Reply};
use fleet_ipc::hosts::{Order, Verb};
use fleet_ipc::relay::{FromRelay, ToRelay};
use nix::sys::signal::Signal;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::claims::{judge_claim, judge_release};
use super::commands::{Later, caught_up};
use super::estop::{Halts, Resumed};
use super::fleet::Fleet;
use crate::hub::{FarRobot, Hub, Known, Local};

/// How long a command waits for the relay, or for the hosts' log lines.
const RELAY_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

impl Fleet {
    /// Does nothing in a fleet that is no hub.
    pub fn with_hub<T>(&mut self, act: impl FnOnce(&mut Hub, &Local<'_>) -> T) -> Option<T> {
        self.with_local(|hub, local| hub.as_mut().map(|hub| act(hub, local)))
    }

    fn with_local<T>(&mut self, act: impl FnOnce(&mut Option<Hub>, &Local<'_>) -> T) -> T {
        let Self { hub, members, context, latch, .. } = self;
        let has_name =
            |name: &str| members.iter().any(|member| member.name().as_str().eq_ignore_ascii_case(name));
        act(hub, &Local { context, latch: &latch.own, has_name: &has_name })
    }

    pub fn follow_roster(&mut self, stored: Option<(Roster, Known)>) {
        let lease = self.config.hosts.as_ref().map(|hosts| hosts.lease);
        self.with_local(|hub, local| match (hub.as_mut(), stored.zip(lease)) {
            (Some(hub), Some(((roster, _), lease))) => {
                hub.set_lease(lease);
                hub.set_roster(roster, local);
            }
            (None, Some(((roster, known), lease))) => *hub = Some(Hub::new(roster, lease, &known, local)),
            (_, None) => hub.take().into_iter().for_each(|hub| hub.close(local.context)),
        });
    }

    /// Refuses settings that would give the hub a robot or service with a far robot's name.
    pub fn check_far_names(&self, config: &Config) -> Result<(), String> {
        let Some(hub) = self.hub.as_ref().filter(|_| config.hosts.is_some()) else { return Ok(()) };
        match config
            .members
            .iter()
            .find_map(|member| Some((&member.name, hub.owner_of(member.name.as_str())?)))
        {
            Some((name, host)) => Err(format!(
                "the host {host} has a robot named {name}; choose another name\nnothing was changed"
            )),
            None => Ok(()),
        }
    }

    /// Gives the relay the roster. The server is told after it, so that a revoked host still hears of that.
    pub fn configure_hub_relay(&mut self) -> impl Future<Output = ()> + use<> {
        let (waiter, configured) = oneshot::channel();
        if let Some(hub) = self.hub.as_ref().filter(|_| self.context.relay.running.is_some()) {
            self.context.relay.send(&ToRelay::Configure(hub.setup(self.config.gateway.limits.max_reply)));
            self.awaiting_relay.push_back(waiter);
        }
        let configured = timeout(RELAY_ANSWER_TIMEOUT, configured);
        let told = self.after(configured, |fleet, _| fleet.signal(&Name::nats(), Signal::SIGHUP));
        async { _ = told.await }
    }

    pub fn on_message_for_hub(&mut self, message: FromRelay) {
        match message {
            FromRelay::Configured => drop(self.awaiting_relay.pop_front()),
            FromRelay::Report { host, report, contact } => {
                self.with_hub(|hub, local| hub.on_report(&host, report, contact, local));
                self.end_orphaned_far_claims(Some(&host));
            }
            FromRelay::Answer(id, answer) => {
                // The proxy has then heard of all that the host reported before its answer.
                let pong = caught_up(self.context.proxy.ping());
                tokio::task::spawn_local(
                    self.after(pong, move |fleet, ()| fleet.with_hub(|hub, _| hub.on_answer(id, answer))),
                );
            }
            message => drop(self.with_hub(|hub, local| match message {
                FromRelay::Lost { host, lease_end } => hub.on_lost(&host, lease_end.to_instant(), local),
                FromRelay::Twin { host, is_heard } => hub.on_twin(&host, is_heard),
                FromRelay::Closed { robot, stream } => hub.on_closed(&robot, stream, local),
                FromRelay::Log { host, robot, lines }
                    if hub.robot(robot.as_str()).is_some_and(|it| it.host() == Some(&host)) =>
                {
                    local.context.log.append(robot.as_str(), lines)
                }
                _ => {}
            })),
        }
    }

    /// Has the hosts, or one of them, end the claims of the hub's keys and missions that are gone.
    pub fn end_orphaned_far_claims(&mut self, host: Option<&Name>) {
        let Some(hub) = &self.hub else { return };
        let mut orders = Vec::new();
        for robot in hub.robots_of(host) {
            let Some(claim) = robot.claim.at(std::time::Instant::now()) else { continue };
            let order = |verb| Order { robot: robot.name.clone(), caller: claim.holder.clone(), verb };
            let is_own_mission = claim.is_missions() && !claim.holder.contains('@');
            if robot.lost_mission.as_ref() == Some(&claim.holder) {
                orders.push(order(Verb::Rest { cause: format!("its {} was cut off", claim.holder) }));
            }
            if self.has_lost_key(&claim.holder, &robot.name)
                || (is_own_mission && !robot.missions.contains(&claim.holder))
            {
                orders.push(order(Verb::Release { is_admin: false }));
            }
        }
        for order in orders {
            self.with_hub(|hub, local| drop(hub.ask(order, local.context)));
        }
    }

    /// Passes a command for a far robot on to its host. `None` if it is no such command.
    pub fn forward(&mut self, command: &Command, caller: &str) -> Option<Later> {
        let (robot, caller, verb) = match command {
            Command::Start(robot) => (robot, caller, Verb::Start),
            Command::Stop(robot) => (robot, caller, Verb::Stop),
            Command::Restart(robot) => (robot, caller, Verb::Restart),
            Command::Rest { robot, cause } => (robot, caller, Verb::Rest { cause: cause.clone() }),
            Command::Claim { robot, claim } => (robot, caller, Verb::Claim(claim.clone())),
            Command::Release { robot, caller, is_admin } => {
                (robot, caller.as_str(), Verb::Release { is_admin: *is_admin })
            }
            _ => return None,
        };
        let hub = self.hub.as_mut()?;
        let robot = hub.robot(robot)?;
        match &verb {
            Verb::Claim(claim) if claim.is_missions() => drop(robot.missions.insert(claim.holder.clone())),
            Verb::Release { .. } => drop(robot.missions.remove(caller)),
            _ => {}
        }
        let expected = in_hubs_words(command, caller, robot);
        let order = Order { robot: robot.name.clone(), caller: caller.to_owned(), verb };
        let answer = hub.ask(order, &self.context);
        Some(Box::pin(async move {
            match (answer.await, expected) {
                (Ok(_), Some(Ok(done))) => Ok(Reply::Done(done)),
                (Err(Refusal::Failed(_)), Some(Err(why))) => Err(Refusal::Failed(why)),
                (answer, _) => answer,
            }
        }))
    }

    pub fn flush_far_logs(&mut self) -> impl Future<Output = ()> + use<> {
        let answers = self.with_hub(|hub, local| hub.flush_logs(local.context)).unwrap_or_default();
        let all = async {
            for answer in answers {
                let _ = answer.await;
            }
        };
        async { _ = timeout(RELAY_ANSWER_TIMEOUT, all).await }
    }

    pub fn estop_far(&mut self, only: Option<&Name>, caller: &str) -> Halts {
        let Some(halts) = self.with_hub(|hub, local| hub.estop(only, caller, local)) else {
            return Vec::new();
        };
        // A service that a signal has suspended would hold the e-stop up.
        [Name::relay(), Name::nats()].iter().for_each(|service| self.signal(service, Signal::SIGCONT));
        halts
    }

    /// Lifts the hub's e-stop on its hosts. Gives the robots that were held, and what is left to say or to do.
    pub fn resume_far(&mut self, only: Option<&Name>, caller: &str) -> impl Future<Output = Resumed> + use<> {
        let (waiting, lease) =
            self.with_hub(|hub, local| (hub.resume(only, caller, local), hub.lease)).unwrap_or_default();
        let is_meant = |name: &Name| only.is_none_or(|only| only == name);
        let held = self
            .hub
            .iter()
            .flat_map(Hub::robots)
            .filter(|robot| robot.has_own_estop() && is_meant(&robot.name));
        let held = held.filter_map(|robot| {
            let (name, host) = (&robot.name, robot.host()?);
            Some(format!(
                "{name} is held by an e-stop that was set on its host {host}; run `fleet resume` there"
            ))
        });
        let mut resumed = Resumed { held: held.collect(), ..Resumed::default() };
        let deadline = tokio::time::Instant::now() + lease;
        async move {
            for (name, lifted) in waiting {
                if !matches!(tokio::time::timeout_at(deadline, lifted).await, Ok(Ok(()))) {
                    resumed.notes.push(format!(
                        "the host of {name} has not confirmed it, and learns of it when it returns"
                    ));
                }
                resumed.robots.push(name.to_string());
            }
            resumed
        }
    }
}

/// The answer to expect to a claim or a release. The host's own has its names for the callers, and its time of day.
fn in_hubs_words(command: &Command, caller: &str, robot: &FarRobot) -> Option<Result<String, String>> {
    let held = robot.claim.at(std::time::Instant::now());
    let is_hosts = held.as_ref().is_some_and(|held| held.holder.contains('@'));
    match command {
        Command::Claim { claim, .. } => Some(judge_claim(&robot.name, held, claim, caller)),
        Command::Release { caller, .. } if is_hosts => {
            let host = robot.host()?;
            Some(
                judge_release(&robot.name, held, caller, false)
                    .map_err(|why| format!("{why}, on its host {host}")),
            )
        }
        Command::Release { caller, is_admin, .. } => {
            Some(judge_release(&robot.name, held, caller, *is_admin))
        }
        _ => None,
    }
}
