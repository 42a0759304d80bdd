//! At a hub: the times that a far robot's calls carry, and what its host tells of their refusal or approval.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_credentials::name_at_hub;
use fleet_mcp::far::{Approval, Approvals, Approved, Sent};
use fleet_mcp::wire::{Object, Outcome};
use fleet_mcp::{Cause, Failure};
use fleet_os::time::Uptime;

use super::approval::MAX_WAITING;
use super::{ClientRequest, Dispatcher};
use crate::policy::Class;
use crate::record::Verdict;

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

    /// The verdict on an answer, and its reason. A failure on the host is recorded here as it is there.
    pub(super) fn judge_answer(&self, outcome: &Outcome) -> (Verdict, String) {
        let (verdict, complaint) = (Verdict::of_answer(outcome), outcome.complaint().unwrap_or_default());
        let is_failure = self.robot.far.is_some() && matches!(verdict, Verdict::NotSent | Verdict::Unknown);
        match is_failure.then(|| Failure::of_text(&complaint)).flatten() {
            // The text is the same for a rule as for a robot that is down.
            Some(Failure { why, cause: Cause::Rule, .. }) if self.is_returning() => (Verdict::Refused, why),
            Some(Failure { why, .. }) => (verdict, why),
            None => (verdict, complaint),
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

    pub(super) fn on_far_approved(&mut self, params: &Object) -> Option<()> {
        let Approved { request, approver } = params.to_json().read()?;
        let (approver, ticket) =
            (name_at_hub(&approver, &self.robot.far.as_ref()?.host), self.sent_as(request)?);
        let call = self.calls.get_mut(&ticket).filter(|call| call.approver.is_none())?;
        self.call_log.approvers.borrow_mut().insert(ticket, approver.clone());
        let (request, detail) =
            (Rc::clone(&call.request), format!("approved by {}", call.approver.insert(approver)));
        self.record(ticket, &request, Verdict::Begun, &detail, Duration::ZERO);
        Some(())
    }

    pub(super) fn far_approvals(&self, now: Instant) -> impl Iterator<Item = Approval> {
        self.far_approvals.iter().flat_map(move |(approvals, told)| {
            let left = move |call: &Approval| call.seconds_left.saturating_sub((now - *told).as_secs());
            approvals.calls.iter().map(move |call| Approval { seconds_left: left(call), ..call.clone() })
        })
    }
}
