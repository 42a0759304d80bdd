//! On a host: whether it is the hub that a robot may be moving for, so that the loss of the hub must stop it.
//!
//! Fleet cannot know which of a robot's tools set it moving. So a local action takes the robot over only where it
//! plainly replaces the hub's: after a stop, under a claim, or as a call of the same tool.

use std::collections::BTreeSet;
use std::time::Instant;

use fleet_config::OnLinkLoss;
use fleet_mcp::Delivery;

use super::{Call, Dispatcher, Stage};
use crate::bridge::mailbox::Mail;
use crate::record::Verdict;

pub struct HubMotion {
    /// The session of the hub's last action, and when the robot was sent that.
    session: u64,
    sent: Instant,
    /// The tools whose effect may last. `None` stands for any that is not known by name.
    tools: BTreeSet<Option<String>>,
}

impl Dispatcher {
    /// The hub's session, if the robot may be moving for it. A local action that would take the robot over does
    /// so already while it runs.
    pub(super) fn moved_by_hub(&self) -> Option<u64> {
        let running = || self.calls.values().filter(|call| call.is_action() && call.stage.is_under_way());
        running().find_map(Call::hub_session).or_else(|| {
            let motion = self.hub_motion.as_ref()?;
            (!running().any(|call| self.takes_over(call, motion))).then_some(motion.session)
        })
    }

    fn takes_over(&self, local: &Call, motion: &HubMotion) -> bool {
        let Stage::Sent(sent) = local.stage else { return false };
        let has_claim =
            self.claim.at(sent).is_some_and(|it| it.holder == local.request.client.caller.claimant());
        motion.sent < sent
            && (has_claim || motion.tools.iter().all(|tool| tool.is_some() && *tool == local.request.tool))
    }

    pub(super) fn note_hubs_action(&mut self, session: u64, tool: Option<String>, sent: Instant) {
        let motion = self.hub_motion.get_or_insert(HubMotion { session, sent, tools: BTreeSet::new() });
        if motion.sent <= sent {
            (motion.session, motion.sent) = (session, sent);
        }
        motion.tools.insert(tool);
    }

    /// Takes note of an action or a stop that has ended in this way.
    pub(super) fn note_commander(&mut self, call: &Call, mail: &Mail, now: Instant) {
        let (sent, (delivery, has_succeeded)) = match (call.stage, mail) {
            (Stage::Sent(sent), mail) => (sent, ending_of(mail)),
            (Stage::Asking, mail) => (now, ending_of(mail)),
            _ => return,
        };
        if let Some(session) = call.hub_session().filter(|_| call.is_action()) {
            if delivery != Some(Delivery::NotSent) {
                let tool = call.request.tool.clone().filter(|_| self.is_known(&call.request));
                self.note_hubs_action(session, tool, sent);
            }
        } else if has_succeeded
            && call.is_action()
            && self.hub_motion.as_ref().is_some_and(|it| self.takes_over(call, it))
        {
            self.hub_motion = None;
        } else if let Some(motion) = self.hub_motion.as_mut().filter(|it| has_succeeded && it.sent < sent) {
            // The mark itself stays, since a drone that a stop has left hovering must still land.
            motion.tools.retain(|tool| !call.is_stop() && (tool.is_none() || *tool != call.request.tool));
        }
    }

    /// Whether the supervisor must hear of this action, before it is written to the robot and after its end.
    pub(super) fn concerns_hub(&self, call: &Call) -> bool {
        call.is_action() && (self.hub_motion.is_some() || call.hub_session().is_some())
    }

    pub fn note_rest(&mut self) {
        self.hub_motion = None;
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

/// What is known of a call's delivery, and whether it has succeeded.
fn ending_of(mail: &Mail) -> (Option<Delivery>, bool) {
    match mail {
        Mail::Reply(reply) => (reply.outcome.delivery(), Verdict::of_answer(&reply.outcome) == Verdict::Ok),
        Mail::Failed(failure) => (Some(failure.delivery), false),
        Mail::Interim(_) => (None, false),
    }
}

impl Call {
    fn hub_session(&self) -> Option<u64> {
        Some(self.request.client.caller.from_hub.as_ref()?.session)
    }
}
