//! What the dispatchers at the two ends of a far robot's calls keep beyond the calls themselves: at the hub, who waits
//! for approval on the host; on the host, whether it was the hub that set the robot moving.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::OnLinkLoss;
use fleet_credentials::name_at_hub;
use fleet_mcp::far::{Approval, Approvals, Sent};
use fleet_mcp::wire::{Object, Outcome};
use fleet_mcp::{Cause, Delivery, Failure};
use fleet_os::time::Uptime;

use super::approval::MAX_WAITING;
use super::{Call, ClientRequest, Dispatcher, Stage, Ticket};
use crate::bridge::mailbox::Mail;
use crate::policy::Class;
use crate::record::Verdict;

/// At the hub.
impl Dispatcher {
    /// The times for a request to a far robot; `None` stands for one of the bridge's own.
    pub(super) fn sent(&self, request: Option<&ClientRequest>) -> Option<Sent> {
        self.robot.far.as_ref()?;
        let at = Uptime::now().0;
        Some(match request.map(|request| (request.class, request.asked)) {
            None => Sent { asked: at, at, is_action: false },
            Some((Class::Stop, asked)) => Sent { asked: Uptime::of(asked.latest).0, at, is_action: false },
            Some((class, asked)) => {
                Sent { asked: Uptime::of(asked.earliest).0, at, is_action: class == Class::Action }
            }
        })
    }

    /// A call that the host's rules refuse is refused in the hub's record too.
    pub(super) fn verdict_of(&self, outcome: &Outcome) -> Verdict {
        let failure = || Failure::of_text(&outcome.complaint()?);
        match Verdict::of_answer(outcome) {
            Verdict::NotSent
                if self.robot.far.is_some() && failure().is_some_and(|it| it.cause == Cause::Rule) =>
            {
                Verdict::Refused
            }
            verdict => verdict,
        }
    }

    pub(super) fn on_far_approvals(&mut self, params: &Object, now: Instant) {
        let (Some(mut approvals), Some(far)) = (params.to_json().read::<Approvals>(), &self.robot.far) else {
            return;
        };
        if self.far_approvals.as_ref().is_some_and(|(known, _)| known.number >= approvals.number) {
            return;
        }
        approvals
            .calls
            .retain(|call| call.id.len() <= 64 && call.id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        approvals.calls.truncate(MAX_WAITING);
        approvals.calls.iter_mut().for_each(|call| call.caller = name_at_hub(&call.caller, &far.host));
        for Approval { id, request, .. } in &approvals.calls {
            let Some(ticket) = request.and_then(|id| self.sent_as(id)) else { continue };
            let Some(call) = self.calls.get_mut(&ticket).filter(|call| call.approval_id.is_empty()) else {
                continue;
            };
            call.approval_id.clone_from(id);
            let (request, detail) = (Rc::clone(&call.request), format!("waits for `fleet approve {id}`"));
            self.record(ticket, &request, Verdict::Waiting, &detail, Duration::ZERO);
        }
        self.far_approvals = Some((approvals, now));
    }

    pub(super) fn far_approvals(&self, now: Instant) -> impl Iterator<Item = Approval> {
        self.far_approvals.iter().flat_map(move |(approvals, told)| {
            let left = move |call: &Approval| call.seconds_left.saturating_sub((now - *told).as_secs());
            approvals.calls.iter().map(move |call| Approval { seconds_left: left(call), ..call.clone() })
        })
    }
}

/// On the host.
impl Dispatcher {
    /// The hub's session, if the hub is the one that the robot may be moving for. A local action takes the robot over
    /// while it runs, and for good if it succeeds.
    pub(super) fn moved_by_hub(&self) -> Option<u64> {
        let running = || self.calls.iter().filter(|(_, call)| call.is_action() && call.stage.is_under_way());
        let of_hub = running().find_map(|(_, call)| call.hub_session());
        of_hub.or_else(|| {
            let (ticket, session) = self.hub_action?;
            running().all(|(local, _)| *local < ticket).then_some(session)
        })
    }

    /// Takes note of an action that the robot was sent, and that has ended in this way.
    pub(super) fn note_commander(&mut self, ticket: Ticket, call: &Call, mail: &Mail) {
        let (delivery, has_succeeded) = match mail {
            Mail::Reply(reply) => {
                (reply.outcome.delivery(), Verdict::of_answer(&reply.outcome) == Verdict::Ok)
            }
            Mail::Failed(failure) => (Some(failure.delivery), false),
            Mail::Interim(_) => return,
        };
        match call.hub_session() {
            Some(session) if delivery != Some(Delivery::NotSent) => {
                self.hub_action = self.hub_action.max(Some((ticket, session)))
            }
            Some(_) => {}
            None => _ = self.hub_action.take_if(|(of_hub, _)| has_succeeded && *of_hub < ticket),
        }
    }

    /// Whether the supervisor must hear of this action, before it is written to the robot and after its end.
    pub(super) fn concerns_hub(&self, call: &Call) -> bool {
        call.is_action() && (self.hub_action.is_some() || call.hub_session().is_some())
    }

    pub fn note_rest(&mut self) {
        self.hub_action = None;
        self.wakers.unfinished.notify_one();
    }

    /// For when the supervisor has not brought the robot to rest at the end of a lease.
    pub fn stop_if_moved_by_hub(&mut self, session: u64, now: Instant) {
        if self.moved_by_hub() == Some(session)
            && self.robot.on_link_loss == OnLinkLoss::Stop
            && !self.is_latched()
        {
            self.send_own_stop(now);
        }
    }

    /// Whether the call goes on although its hub is gone.
    pub(super) fn outlasts_link(&self, call: &Call) -> bool {
        self.robot.on_link_loss == OnLinkLoss::Continue
            && call.hub_session().is_some()
            && call.request.client.caller.is_revoked()
            && matches!(call.stage, Stage::Sent(_))
    }
}

impl Call {
    fn hub_session(&self) -> Option<u64> {
        Some(self.request.client.caller.from_hub.as_ref()?.session)
    }
}
