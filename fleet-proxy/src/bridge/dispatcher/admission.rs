//! Whether a call may go ahead now: the gate, the e-stop, the claim, the limits and the rate. A stop
//! passes all of them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::Robot;
use fleet_credentials::Caller;
use fleet_ipc::claim::{Claim, Lease};
use fleet_mcp::far::Interrupter;
use fleet_mcp::wire::Object;
use fleet_mcp::{Cause, Failure};

use super::stops::overtaken;
use super::{Call, ClientRequest, Dispatcher, Stage, Ticket};
use crate::bridge::Session;
use crate::bridge::dialect::{self, Envelope};
use crate::bridge::mailbox::{self, Receiver};
use crate::policy::{Class, Gate};
use crate::record::Verdict;
use crate::wire::List;

impl Dispatcher {
    pub fn submit(&mut self, request: Rc<ClientRequest>, now: Instant) -> (Ticket, Receiver) {
        let (ticket, (mailbox, receiver)) = (self.ids.next(), mailbox::open());
        let admitted = self.judge(&request, now).and_then(|()| self.make_room(&request, now));
        self.calls
            .insert(ticket, Call::new(ticket, Rc::clone(&request), mailbox, now, self.robot.call_timeout));
        if !std::mem::replace(&mut self.is_ticking, true) {
            self.wakers.tick.notify_one();
        }
        let may_wait = !self.is_open() || self.takes_turns() || self.robot.one_action_at_a_time;
        match admitted {
            Err(failure) => self.fail(ticket, failure, now),
            Ok(()) if request.class == Class::Stop => self.submit_stop(&request, now),
            Ok(()) if self.needs_approval(&request) && request.approver().is_none() => {
                self.hold_for_approval(ticket, now)
            }
            Ok(()) if may_wait => self.dispatch_waiting(now),
            Ok(()) => self.dispatch(ticket, now),
        }
        (ticket, receiver)
    }

    /// Passes on a client's notification, which is judged as an action.
    pub fn notify(&mut self, request: &ClientRequest, now: Instant) {
        let robot = self.link.as_ref().and_then(|link| link.open).ok_or_else(|| self.absence());
        match self
            .judge(request, now)
            .and(robot)
            .and_then(|robot| request.client.caller.spend(now).map(|()| robot))
        {
            Ok(robot) => {
                let envelope = Envelope {
                    id: None,
                    robot,
                    stamp: None,
                    sent: self.sent(Some(request)),
                    continuation: &Object::default(),
                };
                let id = self.ids.next();
                if self.moved_by_key.is_none() {
                    self.note_mover(id, &request.client.caller);
                }
                self.record(id, request, Verdict::Ok, "", Duration::ZERO);
                if let Some(from_hub) = &request.client.caller.from_hub {
                    self.note_hubs_action(from_hub.session, None, now);
                    self.must_report = true;
                }
                self.tell_robot(dialect::for_robot(request, &envelope));
            }
            Err(failure) => self.record_refusal(request, &failure),
        }
    }

    pub fn configure(&mut self, robot: Robot, now: Instant) {
        let old = std::mem::replace(&mut self.robot, Rc::new(robot));
        if old.allowed_tools != self.robot.allowed_tools
            || old.denied_tools != self.robot.denied_tools
            || old.argument_limits != self.robot.argument_limits
        {
            self.announce_change(List::Tools);
        }
        self.judge_again(now);
        self.dispatch_waiting(now);
        self.wakers.tick.notify_one();
    }

    /// Replaces the claim. An action that another caller has already begun runs to its end.
    pub fn set_claim(&mut self, claim: Option<Claim>, now: Instant) {
        let mission = claim.as_ref().filter(|claim| claim.is_missions()).map(|claim| claim.holder.clone());
        if mission != self.mission(now) {
            self.interrupt_mission(
                Interrupter::LostClaim,
                |robot| format!("its claim on {robot} was broken"),
                now,
            );
            self.wakers.interrupted.send_if_modified(|known| {
                known.take_if(|it| Some(&it.mission) == mission.as_ref()).is_some()
            });
        }
        self.claim = Lease::new(claim, now);
        self.judge_again(now);
    }

    /// Ends the calls of those whose credential is withdrawn. Their stops go on.
    pub fn drop_revoked(&mut self, now: Instant) {
        // The stream of a hub's caller ends its calls itself.
        let is_revoked = |caller: &Caller| caller.is_revoked() && caller.from_hub.is_none();
        self.give_up_all(|call| is_revoked(&call.request.client.caller), &Failure::denied(REVOKED), now);
    }

    /// The supervisor must know this before the action is written, in case this proxy dies after it.
    pub(super) fn note_mover(&mut self, ticket: Ticket, caller: &Caller) {
        let key = caller.key.as_ref().map(|_| &*caller.id);
        if self.moved_by_key.as_deref() != key {
            let earlier = std::mem::replace(&mut self.moved_by_key, key.map(String::from));
            (self.earlier_mover, self.must_report) = (Some((ticket, earlier)), true);
        }
    }

    /// An action that the robot has turned down takes it from nobody.
    pub(super) fn settle_mover(&mut self, ticket: Ticket, has_acted: bool) {
        if has_acted {
            self.earlier_mover.take_if(|(since, _)| *since <= ticket);
        } else if let Some((_, earlier)) = self.earlier_mover.take_if(|(since, _)| *since == ticket) {
            self.moved_by_key = earlier;
            self.wakers.unfinished.notify_one();
        }
    }

    /// Ends the calls of a session whose client is gone for good. Its stops go on.
    pub fn abandon(&mut self, session: &Rc<Session>, now: Instant) {
        self.give_up_all(
            |call| call.request.client.is_in(session),
            &Failure::not_sent("its caller left"),
            now,
        );
        self.subscribers.end_stream_of(session);
    }

    /// Whether a list in `fleet.yaml` names this call's tool, by its own name or by its name at `/mcp`.
    pub(super) fn is_named_in(&self, list: &[String], request: &ClientRequest) -> bool {
        let is_named = |tool: &String| {
            let is_combined =
                |name| self.profile.as_ref().is_some_and(|it| it.is_combined_name(&self.name, tool, name));
            list.iter().any(|name| name == tool || is_combined(name))
        };
        !list.is_empty() && request.tool.as_ref().is_some_and(is_named)
    }

    /// Applies the rules that are checked again whenever they change while a call waits.
    pub fn judge(&self, request: &ClientRequest, now: Instant) -> Result<(), Failure> {
        self.judge_rights(request, now).and_then(|()| self.judge_arguments(request))
    }

    pub fn judge_arguments(&self, request: &ClientRequest) -> Result<(), Failure> {
        let (Some(profile), Some(tool)) = (&self.profile, &request.tool) else { return Ok(()) };
        let gate = Gate { name: &self.name, robot: &self.robot, profile, caller: &request.client.caller };
        gate.judge_arguments(request.class, tool, request.arguments())
    }

    pub fn judge_rights(&self, request: &ClientRequest, now: Instant) -> Result<(), Failure> {
        let (name, caller) = (&self.name, &*request.client.caller);
        if let Some(profile) = &self.profile {
            let gate = Gate { name, robot: &self.robot, profile, caller };
            gate.judge(request.class, request.tool.as_deref())?;
        }
        if request.class == Class::Action {
            caller.check_time()?;
            self.judge_mission(request)?;
        }
        let why = match (request.class, self.claim.against(&caller.claimant(), now)) {
            (Class::Stop, _) => return Ok(()),
            _ if caller.is_revoked() => REVOKED.to_owned(),
            (Class::Action, _)
                if self.is_latched() && !self.is_named_in(&self.robot.allowed_in_estop, request) =>
            {
                if !self.needs_resume() {
                    let why = format!("{name} is being brought to rest, and takes actions again when it is");
                    return Err(Failure::not_sent(why).caused_by(Cause::Stop));
                }
                format!("{name} is in e-stop and takes no action until a person runs `fleet resume`")
            }
            (Class::Action, Some(claim)) => format!(
                "{name} is {claim}; you can still read and stop it, and an admin can break the claim with fleet_release_robot"
            ),
            (Class::Action, None) if self.is_overtaken(request.asked.earliest) => return Err(overtaken()),
            _ => return Ok(()),
        };
        Err(Failure::denied(why))
    }

    fn judge_again(&mut self, now: Instant) {
        for ticket in self.tickets(|call| !call.stage.is_under_way()) {
            let Some(call) = self.calls.get(&ticket) else { continue };
            let awaits_nobody = call.stage == Stage::Waiting && call.approver.is_none();
            match self.judge(&call.request, now) {
                Err(failure) => self.fail(ticket, failure, now),
                Ok(()) if awaits_nobody && self.needs_approval(&call.request) => {
                    self.hold_for_approval(ticket, now)
                }
                Ok(()) => {}
            }
        }
    }

    /// Applies `max_open_calls` and the key's rate. Stops are exempt from both, and lists from the rate.
    fn make_room(&self, request: &ClientRequest, now: Instant) -> Result<(), Failure> {
        let most = self.limits.max_open_calls;
        if request.class == Class::Stop {
            Ok(())
        } else if self.calls.len() >= most {
            let why =
                format!("{} already has {most} open calls (limits.max_open_calls); wait for some", self.name);
            Err(Failure::not_sent(why))
        } else if request.is_list() {
            Ok(())
        } else {
            request.client.caller.spend(now)
        }
    }
}

const REVOKED: &str = "its caller's credential was revoked; ask an admin for a key";
