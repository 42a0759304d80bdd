//! Calls that wait for a person. No answer within `call_timeout` means not sent.

use std::rc::Rc;
use std::time::{Duration, Instant};

use fleet_config::Far;
use fleet_mcp::far::{self, Approval, Approved};
use fleet_mcp::wire::{Json, Object, Request};
use fleet_mcp::{Failure, key};
use fleet_os::random::new_id;
use serde_json::{Value, json};

use super::{Call, ClientRequest, Dispatcher, Stage, Ticket};
use crate::policy::Class;
use crate::record::Verdict;

/// How often a waiting call reports progress, which makes clients restart their timeouts.
const REMINDER: Duration = Duration::from_secs(2);
/// A person must be able to read all that they approve.
const MAX_ARGUMENTS: usize = 64 << 10;
pub(super) const MAX_WAITING: usize = 64;

impl Dispatcher {
    pub fn approvals(&self, now: Instant) -> Vec<Value> {
        self.waiting_calls(now)
            .into_iter()
            .chain(self.far_approvals(now))
            .map(|call| self.describe(call))
            .collect()
    }

    pub fn waiting_calls(&self, now: Instant) -> Vec<Approval> {
        let waiting = self.calls.values().filter(|call| matches!(call.stage, Stage::Unapproved { .. }));
        waiting.map(|call| call.as_approval(now)).collect()
    }

    pub fn approval_ids(&self) -> impl Iterator<Item = &str> {
        let waiting = self.calls.values().filter(|call| matches!(call.stage, Stage::Unapproved { .. }));
        let far = self.far_approvals.iter().flat_map(|(approvals, _)| &approvals.calls);
        waiting.map(|call| call.approval_id.as_str()).chain(far.map(|call| call.id.as_str()))
    }

    /// Approves or denies a call. Returns it as [`Dispatcher::approvals`] showed it, or `None` if no call
    /// waits under this id.
    pub fn decide(&mut self, id: &str, is_approved: bool, admin: &str, now: Instant) -> Option<Value> {
        self.expire(now);
        let is_meant = |call: &Call| matches!(call.stage, Stage::Unapproved { .. }) && call.approval_id == id;
        let ticket = self.tickets(is_meant).pop()?;
        let described = self.describe(self.calls.get(&ticket)?.as_approval(now));
        self.wakers.approvals.send_replace(());
        if is_approved {
            let call = self.calls.get_mut(&ticket)?;
            (call.stage, call.approver) = (Stage::Waiting, Some(admin.to_owned()));
            self.call_log.approvers.borrow_mut().insert(ticket, admin.to_owned());
            (call.queued, call.deadline) = (now, now + self.robot.call_timeout);
            if let Some(request) = call.request.id_at_hub() {
                let approved = Object::of(&Approved { request, approver: admin.to_owned() });
                call.offer(&Request::new(None, far::APPROVED, approved), usize::MAX);
            }
            self.dispatch_waiting(now);
        } else {
            self.fail(
                ticket,
                Failure::denied(format!("{admin} denied it; ask them before you try again")),
                now,
            );
        }
        Some(described)
    }

    pub(super) fn needs_approval(&self, request: &ClientRequest) -> bool {
        request.class != Class::Stop && self.is_named_in(&self.robot.require_approval, request)
    }

    /// Whether the call would wait for approval, here or on the robot's host.
    pub fn would_wait_for_approval(&self, request: &ClientRequest) -> bool {
        let is_named_there =
            |far: &Far| request.class != Class::Stop && self.is_named_in(&far.require_approval, request);
        self.needs_approval(request) || self.robot.far.as_ref().is_some_and(is_named_there)
    }

    pub(super) fn hold_for_approval(&mut self, ticket: Ticket, now: Instant) {
        let waiting = self.tickets(|call| matches!(call.stage, Stage::Unapproved { .. })).len();
        let Some(request) = self.calls.get(&ticket).map(|call| Rc::clone(&call.request)) else { return };
        let failure = if !self.is_open() && !self.is_returning() {
            self.absence()
        } else if request.arguments().as_bytes().len() > MAX_ARGUMENTS {
            Failure::denied("a call that needs approval may have 64 KiB of arguments; send less")
        } else if waiting >= MAX_WAITING {
            Failure::denied(format!("{MAX_WAITING} calls already wait for approval; wait for some"))
        } else {
            let Some(call) = self.calls.get_mut(&ticket) else { return };
            // Random, so that an id that was read a while ago cannot name another call.
            (call.stage, call.approval_id) = (Stage::Unapproved { remind_at: now }, new_id().to_lowercase());
            let detail = format!("waits for `fleet approve {}`", call.approval_id);
            self.record(ticket, &request, Verdict::Waiting, &detail, Duration::ZERO);
            self.wakers.approvals.send_replace(());
            return self.remind(now);
        };
        self.fail(ticket, failure, now);
    }

    /// Fails the calls that wait for approval, since the robot's next process may drive another device.
    pub(super) fn drop_unapproved(&mut self, failure: &Failure, now: Instant) {
        for ticket in self.tickets(|call| matches!(call.stage, Stage::Unapproved { .. })) {
            self.fail(ticket, failure.clone(), now);
        }
    }

    pub(super) fn remind(&mut self, now: Instant) {
        for call in self.calls.values_mut() {
            let (Stage::Unapproved { remind_at }, Some(token)) = (call.stage, call.request.progress_token())
            else {
                continue;
            };
            if remind_at <= now {
                call.stage = Stage::Unapproved { remind_at: now + REMINDER };
                // Progress must rise, and the robot's own will start at zero.
                let countdown = -(call.deadline - now).as_secs_f64().ceil().max(1.0);
                let message = format!("waiting for a person to run `fleet approve {}`", call.approval_id);
                let params = Object::of(&json!({"progress": countdown, "message": message}));
                let progress = Request::new(
                    None,
                    "notifications/progress",
                    params.with(key::PROGRESS_TOKEN, token.clone()),
                );
                call.offer(&progress, self.limits.max_queue);
            }
        }
    }

    fn describe(&self, call: Approval) -> Value {
        json!({
            "id": call.id,
            "robot": self.name,
            "tool": call.tool,
            "caller": call.caller,
            "arguments": serde_json::from_str::<Json>(&call.arguments).map(|it| it.tree()).unwrap_or_default(),
            // Also as text, since parsing loses repeated keys and long numbers.
            "arguments_text": call.arguments,
            "seconds_left": call.seconds_left,
        })
    }
}

impl Call {
    fn as_approval(&self, now: Instant) -> Approval {
        let ClientRequest { client, tool, .. } = &*self.request;
        Approval {
            id: self.approval_id.clone(),
            tool: tool.clone(),
            caller: client.caller.name.clone(),
            arguments: self.request.arguments().to_string(),
            seconds_left: (self.deadline - now).as_secs(),
            request: self.request.id_at_hub(),
        }
    }
}
