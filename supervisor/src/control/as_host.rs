//! What the supervisor of a host does for its hub: it follows the hub's e-stops, keeps the lease, and stops what
//! the hub set moving when that lease ends. None of this needs the relay to be alive.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant, SystemTime};

use fleet_config::Name;
use fleet_credentials::hosts::Membership;
use fleet_credentials::keys::builtin::AT_HUB;
use fleet_ipc::claim::Claim;
use fleet_ipc::command::{Answer, Command, HubStatus, Refusal, Reply};
use fleet_ipc::hosts::{Details, Handled, Order, Report, RobotReport, Rules, Stops, Verb};
use fleet_ipc::link::ToProxy;
use fleet_ipc::relay::{Denial, FromRelay, HostSetup, Lease, Setup, ToRelay};
use fleet_os::time::Uptime;
use fleet_state::audit::Act;
use fleet_state::logs::PROXY;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::commands::caught_up;
use super::estop::gather;
use super::fleet::{FLEET, Fleet};
use crate::process::member::Member;

/// How long a claim of a hub's caller outlasts the link, and so keeps the host's own users out.
const CLAIM_GRACE: Duration = Duration::from_secs(60);

pub struct Joined {
    pub membership: Membership,
    pub lease: Option<Lease>,
    /// Why the hub does not take some of the robots.
    pub refusals: Vec<String>,
    run: u64,
    /// While there is no lease: when the claims of the hub's callers end.
    claims_end: Option<Instant>,
    hubs_run: Option<u64>,
    denial: Option<Denial>,
    handled: Handled,
    /// The last report, and whether it still waits to be sent.
    report: Option<Report>,
    is_reporting: bool,
    /// Answers to the hub, which follow the report that shows their effect.
    answers: Vec<(u64, Answer)>,
    logs_since: Option<SystemTime>,
    /// One moment on both clocks. Times that are converted by it come out the same in every report.
    clocks: (Instant, Uptime),
}

impl Joined {
    fn new(membership: Membership, started: Instant) -> Self {
        Self {
            membership,
            lease: None,
            run: fastrand::u64(..),
            refusals: Vec::new(),
            claims_end: None,
            hubs_run: None,
            denial: None,
            handled: Handled::default(),
            report: None,
            is_reporting: false,
            answers: Vec::new(),
            logs_since: SystemTime::now().checked_sub(started.elapsed()),
            clocks: (Instant::now(), Uptime::now()),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.lease.map(|lease| lease.until.to_instant()).or(self.claims_end)
    }

    /// Whether the hub has given a lease, or has said why not.
    pub fn is_answered(&self) -> bool {
        self.lease.is_some() || self.denial.is_some()
    }

    pub fn is_revoked(&self) -> bool {
        self.denial == Some(Denial::Revoked)
    }

    fn uptime_of(&self, time: Instant) -> Uptime {
        self.clocks.1 + (time - self.clocks.0) - (self.clocks.0 - time)
    }
}

impl Fleet {
    pub fn follow_membership(&mut self, membership: Option<Membership>) {
        let is_same = |joined: &Joined| {
            membership.as_ref().is_some_and(|it| it.to_token() == joined.membership.to_token())
        };
        if let Some(left) = self.joined.take_if(|joined| !is_same(joined)) {
            // The hub then knows that the robots are gone, and not just out of reach.
            self.context
                .relay
                .send(&ToRelay::Report(Report { robots: Vec::new(), ..left.report.unwrap_or_default() }));
            self.context.proxy.send(&ToProxy::Lease(None));
            self.end_hubs_claims();
            // Closing its link ends the relay. If the fleet has a new token, the next relay gets that.
            self.context.relay = Default::default();
        }
        let hub_id = membership.as_ref().map(|membership| membership.hub.clone());
        if std::mem::replace(&mut self.latch.hub_id, hub_id) != self.latch.hub_id
            && !self.latch.hub.is_empty()
        {
            self.latch.inherit();
            drop(self.store_latch());
        }
        if self.joined.is_none() {
            self.joined = membership.map(|membership| Joined::new(membership, self.started));
        }
    }

    pub fn host_setup(&mut self) -> Option<Setup> {
        let joined = self.joined.as_mut()?;
        joined.report = None;
        Some(Setup::Host(HostSetup {
            membership: joined.membership.clone(),
            run: joined.run,
            logs: self.storage.state.logs().into(),
            logs_since: joined.logs_since.take().unwrap_or_else(SystemTime::now),
        }))
    }

    pub fn on_message_for_host(&mut self, message: FromRelay, descriptor: Option<OwnedFd>) {
        let Some(joined) = &mut self.joined else { return };
        match message {
            FromRelay::Stops { stops, may_lift } => {
                let has_restarted =
                    may_lift && joined.hubs_run.replace(stops.run).is_some_and(|run| run != stops.run);
                self.follow_hubs_stops(&stops, may_lift);
                if has_restarted {
                    self.end_hubs_claims();
                }
            }
            FromRelay::HubLeft => self.end_hubs_claims(),
            FromRelay::Refusals(refusals) => joined.refusals = refusals,
            FromRelay::Lease(lease) => self.set_lease(lease),
            FromRelay::Denied(denial) => {
                joined.denial = denial;
                if joined.is_revoked() {
                    self.context.warn(PROXY, "the hub has revoked this host");
                    self.set_lease(None);
                    self.end_hubs_claims();
                }
            }
            FromRelay::Open { robot, session } => {
                let message =
                    ToProxy::ServeHub { name: robot, host: joined.membership.name.clone(), session };
                descriptor
                    .into_iter()
                    .for_each(|socket| self.context.proxy.send_with(&message, vec![socket]));
            }
            FromRelay::Ask { id, order, expires } => {
                let (responder, answer) = oneshot::channel();
                self.obey(order, expires, responder);
                self.answer_hub(id, async { answer.await.ok() });
            }
            FromRelay::FlushLogs(id) => {
                let flushed = self.flush_logs();
                self.answer_hub(id, async { Some(flushed.await) });
            }
            _ => {}
        }
    }

    fn end_hubs_claims(&mut self) {
        let is_hubs =
            |member: &&mut Member| member.claim.last().is_some_and(|(holder, _)| holder.ends_with(AT_HUB));
        self.members.iter_mut().filter(is_hubs).for_each(|member| member.set_claim(None, &self.context));
    }

    pub fn on_host_relay_lost(&mut self) {
        self.set_lease(None);
    }

    pub fn check_lease(&mut self, now: Instant) {
        let Some(joined) = &mut self.joined else { return };
        match joined.lease {
            Some(lease) if lease.until <= Uptime::now() => self.set_lease(None),
            None if joined.claims_end.take_if(|end| *end <= now).is_some() => self.end_hubs_claims(),
            _ => {}
        }
    }

    fn set_lease(&mut self, lease: Option<Lease>) {
        let Some(joined) = &mut self.joined else { return };
        self.context.proxy.send(&ToProxy::Lease(lease));
        match (std::mem::replace(&mut joined.lease, lease), lease) {
            (None, Some(_)) => self.context.announce(PROXY, "connected to the hub"),
            (Some(_), None) => {
                joined.claims_end = Some(Instant::now() + CLAIM_GRACE);
                joined.refusals.clear();
                self.context.warn(PROXY, "the hub's lease has ended");
            }
            _ => {}
        }
    }

    /// The dead-man's switch.
    pub fn rest_what_the_hub_left_moving(&mut self) {
        let joined = self.joined.as_ref();
        let (session, host) = (
            joined.and_then(|it| it.lease).map(|it| it.session),
            joined.map(|it| it.membership.name.clone()),
        );
        for index in 0..self.members.len() {
            if self.members[index].is_due_to_rest(session, &self.context) {
                let cause = "the link to the hub that set it moving is lost";
                let act = Act::new(
                    FLEET,
                    "rest",
                    Some(self.members[index].name().as_str()),
                    json!({"cause": cause}),
                );
                let rest = self.rest(index, cause);
                self.audit(act.on_host(host.as_ref()), async { Some(rest.await) });
                self.context.proxy.demand_pong();
            }
        }
    }

    fn follow_hubs_stops(&mut self, stops: &Stops, may_lift: bool) {
        let Some(joined) = &mut self.joined else { return };
        let (before, host) = (self.latch.hub.clone(), joined.membership.name.clone());
        let estops = stops.apply(may_lift, &mut self.latch.hub, &mut joined.handled);
        let mut asked: Vec<_> = estops.into_iter().map(|estop| (estop.robot, estop.caller)).collect();
        // A latch can come with no e-stop: to a host that has just joined, or from a hub that has restarted.
        for member in self.members.iter().filter(|member| member.moves()) {
            // After a restart of the host, the hub would have no result for it.
            let (name, is_new) = (member.name(), !before.contains(member.name()) || member.estop.count == 0);
            let is_asked = asked.iter().any(|(robot, _)| robot.as_ref().is_none_or(|robot| robot == name));
            if self.latch.hub.contains(name) && is_new && !is_asked {
                asked.push((Some(name.clone()), FLEET.to_owned()));
            }
        }
        for (robot, caller) in asked {
            let act = Act::new(&at_hub(&caller), "estop", robot.as_ref().map(Name::as_str), json!({}));
            let halts = self.halt_members(robot.as_ref());
            self.audit(act.on_host(Some(&host)), async {
                Some(Ok(Reply::Halted { robots: gather(halts).await, warning: None }))
            });
            self.context.proxy.demand_pong();
        }
        if self.latch.hub != before {
            let warned = self
                .after(self.store_latch(), |fleet, warning| warning.map(|it| fleet.context.warn(PROXY, it)));
            spawn_local(warned);
            let resumed = self.resume_members();
            if !resumed.is_empty() {
                let act = Act::new(
                    &at_hub(stops.resumed_by.as_deref().unwrap_or(FLEET)),
                    "resume",
                    None,
                    json!({}),
                )
                .on_host(Some(&host));
                self.context.log.audit(act.ended(Ok(&format!("resumed {}", resumed.join(", ")))));
            }
        }
    }

    fn obey(
        &mut self,
        Order { robot, caller, verb }: Order,
        expires: Uptime,
        responder: oneshot::Sender<Answer>,
    ) {
        let member = self.members.iter().find(|member| member.is_robot() && *member.name() == robot);
        let is_hubs_claim =
            member.and_then(|it| it.claim.last()).is_some_and(|(holder, _)| holder.ends_with(AT_HUB));
        let refusal = match member {
            None => Some(format!("its host has no robot named {robot} any more")),
            Some(_) if !matches!(verb, Verb::Stop | Verb::Rest { .. }) && expires <= Uptime::now() => {
                Some("not sent: it was held up on its way to the host; it is safe to repeat".to_owned())
            }
            Some(_) => None,
        };
        if let Some(why) = refusal {
            return drop(responder.send(Err(Refusal::Failed(why))));
        }
        let (robot, caller) = (robot.to_string(), at_hub(&caller));
        let command = match verb {
            Verb::Start => Command::Start(robot),
            Verb::Stop => Command::Stop(robot),
            Verb::Restart => Command::Restart(robot),
            Verb::Rest { cause } => Command::Rest { robot, cause },
            Verb::Claim(claim) => Command::Claim {
                robot,
                claim: Claim {
                    holder: at_hub(&claim.holder),
                    remaining: claim.remaining.min(Claim::LONGEST),
                },
            },
            // A claim that was made on the host is the host's own rule.
            Verb::Release { is_admin } => {
                Command::Release { robot, caller: caller.clone(), is_admin: is_admin && is_hubs_claim }
            }
        };
        self.execute_and_audit(command, &caller, responder);
    }

    fn answer_hub(&self, id: u64, answer: impl Future<Output = Option<Answer>> + 'static) {
        spawn_local(self.after(answer, move |fleet, answer| {
            fleet
                .joined
                .iter_mut()
                .zip(answer)
                .for_each(|(joined, answer)| joined.answers.push((id, answer)));
        }));
    }

    /// Tells the hub of a change once the proxy knows of it too, so that the hub's next call finds it made.
    pub fn report_to_hub(&mut self) {
        let Some(joined) = self.joined.as_mut().filter(|joined| !joined.is_reporting) else { return };
        let robots = self.members.iter().filter_map(|member| {
            let (has_own_estop, has_hub_estop) =
                (self.latch.own.contains(member.name()), self.latch.hub.contains(member.name()));
            Some(RobotReport {
                name: member.name().to_string(),
                moves: member.moves(),
                has_own_estop: has_own_estop && member.moves(),
                has_hub_estop: has_hub_estop && member.moves(),
                is_halting: member.estop.pending.is_some(),
                halt: member.estop.result(),
                details: Some(details_of(member, joined)?),
            })
        });
        let report = Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            handled: joined.handled,
            robots: robots.collect(),
        };
        let news = (joined.report.as_ref() != Some(&report)).then(|| joined.report.insert(report).clone());
        if news.is_none() && joined.answers.is_empty() {
            return;
        }
        let (answers, run) = (std::mem::take(&mut joined.answers), joined.run);
        joined.is_reporting = true;
        let pong = caught_up(self.context.proxy.ping());
        spawn_local(self.after(pong, move |fleet, ()| {
            let Some(joined) = fleet.joined.as_mut().filter(|joined| joined.run == run) else { return };
            joined.is_reporting = false;
            let answers = answers.into_iter().map(|(id, answer)| ToRelay::Answer(id, answer));
            news.map(ToRelay::Report).into_iter().chain(answers).for_each(|it| fleet.context.relay.send(&it));
        }));
    }

    pub fn hub_status(&self) -> Option<HubStatus> {
        let joined = self.joined.as_ref()?;
        let detail = match (joined.denial, self.context.relay.trouble()) {
            (Some(Denial::Revoked), _) => {
                "the hub does not take this host's token; run `fleet leave`, or join with a new one".into()
            }
            (Some(Denial::Twin), _) => {
                "another computer has joined with the same token; make one for this with `fleet host add`, or restart this fleet if the other is gone"
                    .into()
            }
            (Some(Denial::Protocol), _) => {
                "the hub runs a release of fleet that can only e-stop this one; upgrade the older".into()
            }
            (None, Some(trouble)) => format!(
                "its NATS server at {} cannot be used ({trouble}); check that the hub is up, and the network", joined.membership.addresses()
            ),
            // Only the hub's own server refuses a revoked host.
            (None, None) if joined.membership.certificate.is_none() => "the hub does not answer; check that it is up, and has not revoked this host".to_owned(),
            (None, None) => "the hub does not answer; check that it is up".to_owned(),
        };
        let held =
            self.members.iter().filter(|member| member.moves() && self.latch.hub.contains(member.name()));
        Some(HubStatus {
            host: joined.membership.name.clone(),
            connected: joined.lease.is_some(),
            detail: joined.lease.is_none().then_some(detail),
            estop: held.map(|member| member.name().clone()).collect(),
        })
    }
}

fn at_hub(caller: &str) -> String {
    format!("{caller:.80}{AT_HUB}")
}

/// `None` for a service.
fn details_of(member: &Member, joined: &Joined) -> Option<Details> {
    let robot = member.config.robot.clone()?;
    Some(Details {
        state: member.life.state(),
        is_returning: member.life.is_returning(),
        may_be_moving: member.life.may_be_moving(),
        has_been_ready: member.profile.is_some(),
        has_stop: member.life.had_stop() != Some(false),
        is_left_moving: member.estop.is_left_moving(),
        restarts: member.life.restarts,
        started: member.child.as_ref().map(|child| joined.uptime_of(child.started)),
        last_exit: member.last_exit.clone(),
        last_stderr: member.last_stderr.clone(),
        claim: member.claim.last().map(|(holder, end)| (holder.clone(), joined.uptime_of(*end))),
        halt_timeout: member.halt_timeout(),
        twin: member.child.as_ref().and_then(|child| child.twin.clone()),
        rules: Rules {
            require_approval: robot.require_approval,
            call_timeout: robot.call_timeout,
            allowed_tools: robot.allowed_tools,
            denied_tools: robot.denied_tools,
            read_only_tools: robot.read_only_tools,
            stop_tool: robot.stop_tool,
            allowed_in_estop: robot.allowed_in_estop,
            on_link_loss: robot.on_link_loss,
            metadata: robot.metadata,
        },
    })
}
