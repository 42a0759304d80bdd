//! The end of a call: it is recorded, its caller is answered, and the next call gets its turn.

use std::time::{Duration, Instant};

use fleet_ipc::link::AllowedAction;
use fleet_mcp::wire::Outcome;
use fleet_mcp::{Delivery, Failure, is_known_to_read};

use super::{Call, Dispatcher, Stage, Ticket};
use crate::bridge::call_log::CallUpdate;
use crate::bridge::mailbox::Mail;
use crate::bridge::request::ClientRequest;
use crate::record::{LineNumber, Verdict};

impl Dispatcher {
    pub(super) fn fail(&mut self, ticket: Ticket, failure: Failure, now: Instant) {
        let Some(call) = self.calls.remove(&ticket) else { return };
        if call.is_kept {
            self.call_log.warn(&format!("a stop that was kept is given up: {}", failure.why));
        } else {
            self.record(
                ticket,
                &call.request,
                Verdict::of_failure(&failure),
                &failure.why,
                now - call.arrived,
            );
        }
        self.finish(ticket, call, Mail::Failed(failure), now);
    }

    /// Records a call that is refused before it is submitted.
    pub fn record_refusal(&mut self, request: &ClientRequest, failure: &Failure) {
        self.record_ending(request, Verdict::of_failure(failure), &failure.why, Duration::ZERO);
    }

    /// Records a call that fleet answers itself.
    pub fn record_ending(&mut self, request: &ClientRequest, verdict: Verdict, detail: &str, took: Duration) {
        self.record(self.ids.next(), request, verdict, detail, took);
    }

    pub fn record(
        &mut self,
        id: Ticket,
        request: &ClientRequest,
        verdict: Verdict,
        detail: &str,
        took: Duration,
    ) -> LineNumber {
        let is_known = self.is_known(request);
        self.call_log.call(request, CallUpdate { id, verdict, detail, answer: None, took, is_known })
    }

    pub(super) fn is_known(&self, request: &ClientRequest) -> bool {
        match &request.tool {
            Some(tool) => self.profile.as_ref().is_some_and(|profile| profile.tool(tool).is_some()),
            None => is_known_to_read(&request.message.method),
        }
    }

    pub(super) fn finish(&mut self, ticket: Ticket, call: Call, mail: Mail, now: Instant) {
        self.drop_questions(&call);
        let reply = if let Mail::Reply(reply) = &mail { Some(&reply.outcome) } else { None };
        if call.is_stop() {
            self.link.iter_mut().filter(|_| reply.is_some()).for_each(|link| link.stop_answered = Some(now));
            self.finish_joined(ticket, &mail, now);
        } else if call.is_action() && call.stage.is_under_way() {
            self.action_events += u64::from(reply.is_some());
            let is_turned_down = match &mail {
                Mail::Reply(reply) => match reply.outcome.delivery() {
                    // An error of the protocol may come from an action that has begun, so it only restores a key.
                    None => {
                        !matches!(reply.outcome, Outcome::Result(_))
                            && matches!(self.earlier_mover, Some((_, Some(_))))
                    }
                    Some(delivery) => delivery == Delivery::NotSent,
                },
                Mail::Failed(failure) => failure.delivery == Delivery::NotSent,
                Mail::Interim(_) => false,
            };
            self.settle_mover(ticket, !is_turned_down);
            let has_succeeded =
                reply.is_some_and(|reply| self.is_latched() && Verdict::of_answer(reply) == Verdict::Ok);
            self.note_allowed_action(if has_succeeded {
                AllowedAction::Succeeded
            } else {
                AllowedAction::Failed
            });
        }
        let concerns_hub = self.concerns_hub(&call);
        if concerns_hub || (call.is_stop() && self.hub_motion.is_some()) {
            self.note_commander(&call, &mail, now);
        }
        if call.is_stop() || concerns_hub || (call.is_action() && self.watches_actions()) {
            self.wakers.unfinished.notify_one();
        }
        if matches!(call.stage, Stage::Unapproved { .. }) {
            self.wakers.approvals.send_replace(());
        }
        if !call.is_kept {
            call.mailbox.post(mail);
        }
        if call.stage.is_under_way() && (self.takes_turns() || self.robot.one_action_at_a_time) {
            self.dispatch_waiting(now);
        }
    }
}
